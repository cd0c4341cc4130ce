"""Models that run in transformers from qtool's codes, beside the same models in float32."""

import functools
import os
from pathlib import Path
from typing import Any

from groups.language_model import UNIT, smollm2
from harness.processes import run
from harness.reference import ROOT
from harness.rows import Row, Sample, Samples, Side, once
from harness.setup import KEEP_MEMORY, Setup, made, peer, pretrained

# The kind of data, and how many samples calibrate and score it.
SCORED = {"whisper": ("speech", 18, 30), "vit": ("images", 24, 60)}


def speed_rows(setup: Setup) -> list[Row]:
    def side(encoding: str | None) -> Side:
        def start() -> Samples:
            model = smollm2(setup, encoding) if encoding else pretrained("smollm2")
            return setup.calls("hf", "from_codes.generate", model, setup.size(16, trial=4), more=KEEP_MEMORY)

        return Side(
            f"from_pretrained, {encoding}" if encoding else "transformers, float32", start, not encoding
        )

    dense = side(None)
    return [
        Row(
            f"pytorch-generate-{each}",
            f"SmolLM2 generating in transformers, `{each}`",
            UNIT,
            side(each),
            dense,
        )
        for each in ("int4", "trellis")
    ]


def model_rows(setup: Setup, name: str) -> list[Row]:
    kind, calibrating, scoring = SCORED.get(name, ("", 0, 0))

    def quantize(path: Path) -> None:
        data = path.with_name("data") if kind else setup.unpacked("multi30k/valid.en")
        if kind:
            setup.call("hf", f"from_codes.write_{kind}", setup.data, setup.size(calibrating, trial=8), data)
        flags = [setup.data, "--source-lang=en", "--target-lang=de"] if name == "t5-small" else [data]
        command = setup.command("quantize", pretrained(name), "--bits=4.25", "--data", *flags, "-o", path)
        run(command, {"QTOOL_PYTHON": os.fspath(peer("hf")), "PYTHONPATH": os.fspath(ROOT / "python")})

    def small() -> Path:
        return made(setup.work / f"pytorch-{name}.bin", quantize)

    @functools.cache
    def memory() -> Any:
        return setup.call("hf", "from_codes.memory", small())

    @functools.cache
    def scored(model: Path) -> Any:
        return setup.call("hf", f"from_codes.score_{kind}", model, setup.data, setup.size(scoring, trial=5))

    def score() -> Sample:
        ours, theirs = scored(small()), scored(pretrained(name))
        same = [a == b for a, b in zip(ours["answers"], theirs["answers"], strict=True)]
        return Sample(ours["score"], {"% the same answers": round(100 * sum(same) / len(same))})

    sizes = once("from_pretrained", lambda: Sample(memory()[0])), once("float32", lambda: Sample(memory()[1]))
    scores = once("4.25 bits", score), once("dense", lambda: Sample(scored(pretrained(name))["score"]))
    rows = [Row(f"pytorch-memory-{name}", f"{name} at 4.25 bits: memory", "MB", *sizes, is_quotient=True)]
    if kind:
        rows.append(Row(f"pytorch-score-{name}", f"{name}: accuracy", "%", *scores, is_quotient=True))
    return rows


def quality_rows(setup: Setup) -> list[Row]:
    """Those of speech need espeak-ng."""
    return [row for name in (*SCORED, "t5-small", "minilm") for row in model_rows(setup, name)]
