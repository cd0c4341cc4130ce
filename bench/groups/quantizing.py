"""What quantizing takes at default settings: layers of an 8B model, and SmolLM2 on one rank and on two."""

import functools
import json
import os
from pathlib import Path

from harness import machine
from harness.processes import run
from harness.rows import Row, Sample, once
from harness.setup import Setup, cached, pretrained

LAYER = {"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8}
TRIAL_LAYER = {
    "hidden_size": 128,
    "intermediate_size": 448,
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
}
CONTEXT, PROBED, JUDGED = 1024, 8192, 4096  # tokens


def operations(layer: dict[str, int], tokens: float) -> float:
    """Of the products that a model of one layer needs. What is computed twice to save memory counts once."""
    d, f = layer["hidden_size"], layer["intermediate_size"]
    keys = d * layer["num_key_value_heads"] // layer["num_attention_heads"]
    of_inputs, down = d * (d + 2 * keys) + 2 * d * f, d * f
    forward = 2 * (of_inputs + d * d + down) + 2 * CONTEXT * d
    hessians = 3 * d * d + f * f
    drift = 2 * 2 * d * d + 4 * (d * d + down)
    passes = tokens * (3 * forward - 2 * down + 2 * hessians + drift) + 2 * (PROBED + JUDGED) * forward
    factors = 2 * (3 * d**3 + f**3) / 3
    solves = 5 * of_inputs * d + 3 * (d**3 + down * f)
    return passes + factors + solves


def quantize(setup: Setup, model: Path, *flags: object, ranks: int = 1, threads: int = 0) -> Sample:
    launch = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", ranks]
    data = ["--data", setup.data_set("wikitext2/valid.txt.gz")]
    words = [
        "quantize",
        model,
        "--preset=balanced",
        *data,
        *flags,
        "-o",
        setup.scratch / "out.bin",
        "--force",
    ]
    command = [*setup.command(*words, "--json"), f"--threads={threads or setup.threads}"]
    done = run(launch + command if ranks > 1 else command)
    report = json.loads(done.output.splitlines()[-1])
    notes = {
        "tokens": report["calibration"]["tokens"],
        "KL": report["check"]["kl"],
        "estimated s": report["estimate"]["seconds"] or 0,
        "estimated MB": report["estimate"]["memory_bytes"] / 1e6,
    }
    return Sample(done.seconds, notes, megabytes=done.megabytes)


def layer_rows(setup: Setup) -> list[Row]:
    layer = setup.size(LAYER, trial=TRIAL_LAYER)

    def model(layers: int) -> Path:
        sizes = layer | {"num_hidden_layers": layers}
        write = functools.partial(setup.call, "formats", "wide_llama.write", sizes)
        return cached(f"llama-{layer['hidden_size']}-{layers}", write)

    def one_layer() -> Sample:
        sample = quantize(setup, model(1))
        sample.flops = operations(layer, sample.notes["tokens"]) / sample.value
        return sample

    one = once("one layer", one_layer)
    # Activations that do not fit lie on disk, so their number has no bearing on the peak.
    three = once("three layers", lambda: quantize(setup, model(3), "--calibration-tokens=2048"))
    peak = machine.limit_side(setup, "the processor's peak in float32")
    return [
        Row(
            "quantize-layer",
            "Quantizing one layer of an 8B model",
            "GFLOP/s",
            one,
            peak,
            figure=lambda each: each.flops / 1e9,
        ),
        Row(
            "quantize-memory",
            "Peak memory of quantizing such layers",
            "MB",
            three,
            one,
            is_quotient=True,
            figure=lambda each: each.megabytes,
        ),
    ]


def rank_rows(setup: Setup) -> list[Row]:
    threads = max(1, min(setup.threads, len(os.sched_getaffinity(0)) // 2))
    flags = setup.size([], trial=["--calibration-tokens=2048"])

    def on(ranks: int) -> Sample:
        return quantize(setup, pretrained("smollm2"), *flags, ranks=ranks, threads=threads)

    two, one = once("two ranks", lambda: on(2)), once("one rank", lambda: on(1))
    return [Row("quantize-ranks", "Quantizing SmolLM2 with `balanced`", "s", two, one)]
