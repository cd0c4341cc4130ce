"""Four models quantized to budgets, with and without tuning, in about two hours on two cores."""

import functools
import resource
import shutil
from pathlib import Path

from harness import reference
from harness.rows import Row, Sample, Side, once
from harness.setup import Setup, cached, pretrained

# Bits, sizes or "dense": without tuning, then with it.
BUDGETS = {
    "multi30k": (["dense", "3", "2", "1.0MB"], ["dense", "1.6MB", "1.0MB"]),
    "smollm2": (["dense", "4.25", "3.25", "2.5"], ["2.5"]),
    "distilgpt2": (["dense", "4.25", "3.25", "2.5"], ["2.5"]),
    "sst2": (["dense", "3", "2", "14MB"], ["dense", "14MB"]),
}
TUNING = {
    "multi30k": ["--finetune-epochs=3", "--lr=5e-4", *reference.OPTIMIZER],
    "smollm2": ["--finetune-updates=20", "--batch-size=1"],
    "distilgpt2": ["--finetune-updates=20", "--batch-size=1"],
    "sst2": ["--finetune-updates=300"],
}
# A language model is tuned to copy the dense one, which would leave the dense one as it is.
DENSE_TUNING = {
    "multi30k": ["--max-epoch=3", "--lr=5e-4", "--lr-scheduler=polynomial_decay", *reference.OPTIMIZER],
    "sst2": ["--max-update=300"],
}
NOISES = {
    "none": [],
    "drop": ["--quant-noise-pq=0.1", "--quant-noise-kind=drop"],
    "imitate": ["--quant-noise-pq=0.5", "--quant-noise-kind=imitate"],
}


def source(setup: Setup, model: str) -> Path:
    return setup.reference_model if model == "multi30k" else pretrained(model)


def training_data(setup: Setup, model: str) -> list[object]:
    """Never the text that is scored."""
    if model == "multi30k":
        return [setup.data, "-s", "de", "-t", "en"]
    return [setup.data_set("sst2/train.tsv.gz" if model == "sst2" else "wikitext2/valid.txt.gz")]


def quantize(setup: Setup, model: str, output: Path, *flags: object) -> None:
    """Each model's layers are measured once, for all its budgets."""
    data = ["--data", *training_data(setup, model), "--measurements", setup.work / f"{model}.measurements"]
    setup.report("quantize", source(setup, model), *data, *flags, "--force", "-o", output)


def name_of(model: str, budget: str, tuned: bool) -> str:
    return f"{model}-{budget}-tuned" if tuned else f"{model}-{budget}"


def make(setup: Setup, model: str, budget: str, tuned: bool) -> Path:
    name = name_of(model, budget, tuned)
    if budget == "dense" and not tuned:
        return source(setup, model)
    if budget == "dense":
        flags = ["--finetune-from-model", source(setup, model), *DENSE_TUNING[model]]
        setup.report("train", *training_data(setup, model), *flags, "--save-dir", setup.work / name)
        return setup.work / name / "checkpoint_last.bin"
    output = setup.work / f"{name}.bin"
    if not output.exists():
        limit = ["--target-size" if budget.endswith("MB") else "--bits", budget, "--allow-collapse"]
        tuning = TUNING[model] if tuned else []
        quantize(setup, model, output, *limit, *tuning, "--report", output.with_suffix(".html"))
    return output


def for_timing(setup: Setup, model: str, bits: str) -> Path:
    """The very file whose quality the budget's row scores."""
    return cached(f"{model}-{bits}.bin", lambda path: shutil.copy(make(setup, model, bits, False), path))


def perplexity(setup: Setup, path: Path) -> float:
    """Of a translator, on the validation text."""
    return float(setup.report("eval", path, *training_data(setup, "multi30k"), "--no-bleu")["perplexity"])


def bleu(setup: Setup, path: Path, *search: str) -> float:
    return float(
        setup.report("eval", path, *training_data(setup, "multi30k"), "--split=test", *search)["bleu"]
    )


def score(setup: Setup, model: str, path: Path) -> Sample:
    if model == "multi30k":
        return Sample(perplexity(setup, path), {"BLEU": bleu(setup, path)})
    if model == "sst2":
        return Sample(setup.report("eval", path, setup.data_set("sst2/valid.tsv.gz"))["accuracy"])
    flags = [f"--first-tokens={setup.size(32768, trial=64)}", "--context=1024"]
    return Sample(setup.report("eval", path, setup.data_set("wikitext2/test.txt.gz"), *flags)["perplexity"])


def megabytes(setup: Setup, path: Path, is_dense: bool) -> float:
    """Of the whole file; but of the weights alone for a dense one, which may hold an optimizer's state."""
    facts = setup.report("inspect", path)
    return float(sum(each["bytes"] for each in facts["tensors"]) if is_dense else facts["file_bytes"]) / 1e6


def core_minutes() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (usage.ru_utime + usage.ru_stime) / 60


def rows(setup: Setup) -> list[Row]:
    @functools.cache
    def side(model: str, budget: str, tuned: bool) -> Side:
        def measure() -> Sample:
            start = core_minutes()
            path = make(setup, model, budget, tuned)
            minutes = round(core_minutes() - start)
            sample = score(setup, model, path)
            sample.notes |= {"MB": megabytes(setup, path, budget == "dense"), "core-minutes": minutes}
            return sample

        name = name_of(model, budget, tuned)
        return once(name, lambda: setup.kept(f"budget-{name}", measure))

    def row(model: str, budget: str, tuned: bool) -> Row:
        name = name_of(model, budget, tuned)
        work = f"{'Accuracy' if model == 'sst2' else 'Perplexity'} of {name}"
        sides = side(model, budget, tuned), side(model, "dense", False)
        return Row(f"budget-{name}", work, "", *sides, is_quotient=True, digits=4)

    table = []
    for model, (untuned, tuned) in BUDGETS.items():
        table += [row(model, budget, False) for budget in untuned]
        table += [row(model, budget, True) for budget in tuned]
    return table


def noise_rows(setup: Setup) -> list[Row]:
    def row(size: str, kind: str) -> Row:
        def measure() -> Sample:
            tuning = ["--finetune-updates=60", "--lr=3e-4", "--disable-validation", *reference.OPTIMIZER]
            output = setup.scratch / "noise.bin"
            quantize(setup, "multi30k", output, "--target-size", size, *NOISES[kind], *tuning)
            return Sample(perplexity(setup, output))

        work = f"Perplexity of the reference model at {size}, tuned for 60 updates with noise: {kind}"
        return Row(f"noise-{size}-{kind}", work, "", once(f"{size}, {kind}", measure), digits=4)

    return [row(size, kind) for size in ("1.0MB", "1.6MB") for kind in NOISES]
