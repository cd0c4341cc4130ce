"""Calibrating a mixture of experts on English, and scoring it on English and German. It takes two minutes."""

import functools
import random
from pathlib import Path

from harness import reference
from harness.processes import run
from harness.rows import Row, Sample, once
from harness.setup import Setup, peer

LEARNED = {"en": 26000, "de": 9000}  # lines of Multi30k; the English that is left calibrates
LINES_TOGETHER, SCORED_LINES = 8, 500
SIZES = {
    "int3": "rules: [{match: '.*experts.*', encoding: int, bits: 3}]\n",
    "q4_0": "--preset=q4_0",
    "budget": "--bits=3.5",
}


def lines(setup: Setup, name: str) -> list[bytes]:
    return reference.read_data(setup.data / name).splitlines(keepends=True)


def text_file(path: Path, text: list[bytes]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(text))
    return path


def train(setup: Setup) -> Path:
    """Without the auxiliary loss, so that routing is skewed."""
    passages = []
    for language, count in LEARNED.items():
        own = lines(setup, f"train.{language}")[: setup.size(count, trial=80)]
        passages += [b"".join(own[at : at + LINES_TOGETHER]) for at in range(0, len(own), LINES_TOGETHER)]
    random.Random(0).shuffle(passages)
    text, fresh = text_file(setup.scratch / "text" / "train.txt", passages), setup.scratch / "fresh"
    run([peer("hf"), reference.ROOT / "bench" / "peers" / "small_mixture.py", text, fresh])
    flags = [
        "--lr=0.004",
        "--max-tokens=1024",
        "--max-epoch=2",
        "--warmup-updates=50",
        "--disable-validation",
    ]
    run(
        setup.command(
            "train", text.parent, "--finetune-from-model", fresh, *flags, "--save-dir", setup.scratch
        )
    )
    return setup.scratch / "checkpoint_last.bin"


def rows(setup: Setup) -> list[Row]:
    dense = functools.cache(lambda: train(setup))

    @functools.cache
    def quantized(size: str, calibrates: bool) -> Path:
        flags: list[object] = [SIZES[size]]
        if SIZES[size].startswith("rules"):
            flags = ["--config", text_file(setup.scratch / "recipe.yaml", [SIZES[size].encode()])]
        text = text_file(setup.scratch / "calibration.txt", lines(setup, "train.en")[LEARNED["en"] :])
        flags += ["--calibration", text, "--calibration-tokens=8192"] if calibrates else ["--no-calibration"]
        path = setup.scratch / f"{size}-{calibrates}.bin"
        run(setup.command("quantize", dense(), *flags, "--allow-collapse", "-o", path))
        return path

    def divergence(size: str, calibrates: bool, language: str) -> Sample:
        text = text_file(setup.scratch / "scored.txt", lines(setup, f"test.{language}")[:SCORED_LINES])
        flags = ["--against", dense(), "--activation-bits=32"]
        return Sample(setup.report("eval", quantized(size, calibrates), text, *flags)["kl"])

    return [
        Row(
            f"experts-{size}-{language}",
            f"KL divergence of a small Mixtral as {size}, on test.{language}",
            "bits",
            once("calibrated on English", functools.partial(divergence, size, True, language)),
            once("--no-calibration", functools.partial(divergence, size, False, language)),
            is_quotient=True,
        )
        for size in SIZES
        for language in LEARNED
    ]
