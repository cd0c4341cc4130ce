"""Training: the reference model beside fairseq, and XLNet and BERT beside transformers."""

import functools
import json
import random
import time
from collections.abc import Generator
from pathlib import Path

from harness import machine, reference
from harness.processes import Command, Variables, run, started
from harness.rows import Row, Sample, Samples, Side, once
from harness.setup import KEEP_MEMORY, Setup, cached, peer

REFERENCE_FLOPS = 32.7e6  # for each target token
REFERENCE_UPDATES, WARM_UP = 2, 2
UNSAVED = ["--log-interval=1", "--no-save", "--disable-validation"]
TOKENS, BATCH, LAYERS, WIDTH, WORDS = 384, 1, 12, 768, 30_000
MOST_STEPS = 200
TITLES = {"xlnet": "XLNet", "bert": "BERT"}
BASE_SIZES = {"xlnet": {"d_model": 768, "n_layer": 12, "n_head": 12, "d_inner": 3072}, "bert": {}}
TUNED = "malloc keeping its memory"


def update_tokens(line: str) -> float:
    """The target tokens of the update that a line of qtool's or of fairseq's reports, or 0."""
    fields = json.loads(line[line.index('{"e') :]) if '{"e' in line else {}
    return float(fields["tokens"] if fields.get("event") == "update" else fields.get("wpb", 0))


def updates(
    command: Command, variables: Variables, warm_up: int, count: int
) -> Generator[tuple[float, float], None, None]:
    """The tokens and seconds of each `count` updates of one run, which is paused between its turns."""
    with started(command, variables) as process:

        def next_update() -> float:
            while not (tokens := update_tokens(process.read_line())):
                pass
            return tokens

        for _ in range(warm_up):
            next_update()
        while True:
            start = time.perf_counter()
            tokens = sum(next_update() for _ in range(count))
            process.pause()
            yield tokens, time.perf_counter() - start
            process.resume()


def reference_flags(setup: Setup) -> list[object]:
    """For either program. Both read one data-bin folder."""

    def binarize(path: Path) -> None:
        for name in ("train.de", "train.en", "valid.de", "valid.en"):
            path.with_name(name).write_bytes(reference.read_data(setup.data / name))
        files = ["--trainpref", path.with_name("train"), "--validpref", path.with_name("valid")]
        run([peer("fairseq", "fairseq-preprocess"), *reference.VOCABULARY, *files, "--destdir", path])

    flags = [*reference.MODEL, *reference.OPTIMIZER, *reference.SCHEDULE, *UNSAVED, "--log-format=json"]
    return [cached("multi30k-bin", binarize), *flags, f"--save-dir={setup.scratch / 'unsaved'}"]


def fairseq_train() -> Command:
    return [peer("fairseq", "fairseq-train"), "--cpu"]


def reference_rows(setup: Setup) -> list[Row]:
    def samples(program: Command, variables: Variables) -> Samples:
        command = [*program, *reference_flags(setup)]
        for tokens, seconds in updates(command, variables, WARM_UP, REFERENCE_UPDATES):
            yield Sample(tokens / seconds, flops=tokens * REFERENCE_FLOPS / seconds)

    def qtool(label: str, *flags: str) -> Side:
        command = setup.command("train", *flags)
        return Side(label, lambda: samples(command, {}))

    def fairseq(label: str, more: Variables) -> Side:
        def start() -> Samples:
            yield from samples(fairseq_train(), setup.variables(more))

        return Side(label, start, is_peer=True)

    work, unit = "Training the reference model", "tokens/s"
    ours = qtool("qtool float32")
    halves = qtool("qtool --bf16", "--bf16")
    hardware = "with" if machine.has_bf16() else "without"
    best = fairseq(f"fairseq-train, {TUNED}", KEEP_MEMORY)
    peak = machine.limit_side(setup, "the processor's peak")
    return [
        Row("train-f32", f"{work}, float32", unit, ours, best, target=machine.target(2.4, 1.6)),
        Row(
            "train-peak",
            f"{work}, float32",
            "GFLOP/s",
            ours,
            peak,
            target=0.8,
            figure=lambda each: each.flops / 1e9,
        ),
        Row("train-installed", f"{work}, float32", unit, ours, fairseq("fairseq-train", {})),
        Row("train-bf16", f"{work}, `--bf16`, {hardware} bf16 hardware", unit, halves, ours),
    ]


def base_classifier(setup: Setup, family: str) -> Path:
    """A random one, which both programs train with dropout, clipping and AdamW."""
    arguments = family, BASE_SIZES[family], WORDS
    return cached(f"{family}-base", lambda path: setup.call("formats", "classifiers.make", *arguments, path))


def classifier_flags(model: Path, batch: int, steps: int) -> list[object]:
    """For qtool, on pairs of texts that fill TOKENS exactly, so that neither side pads."""

    def text() -> str:
        return " ".join(f"w{random.randrange(WORDS)}" for _ in range(TOKENS))

    def write(path: Path) -> None:
        rows = (f"{text()}\t{text()}\t{row % 2}\n" for row in range(batch * steps))
        path.write_text("sentence1\tsentence2\tlabel\n" + "".join(rows))

    flags = [f"--context={TOKENS}", f"--batch-size={batch}", "--update-freq=1", "--max-epoch=1", *UNSAVED]
    return [cached(f"pairs-{batch * steps}.tsv", write), "--finetune-from-model", model, *flags]


def step_flops(family: str) -> float:
    """For each token. XLNet also projects 2 x TOKENS positions, which need no gradient, and scores them."""
    forward = 24 * WIDTH * WIDTH + (6 if family == "xlnet" else 4) * TOKENS * WIDTH
    positions = 2 * 2 * WIDTH * WIDTH / BATCH if family == "xlnet" else 0
    return LAYERS * (3 * forward + 2 * positions)


def step_rows(setup: Setup, family: str) -> list[Row]:
    def qtool() -> Samples:
        flags = classifier_flags(base_classifier(setup, family), BATCH, MOST_STEPS)
        for _, seconds in updates(setup.command("train", *flags, "--json"), {}, warm_up=1, count=1):
            yield Sample(seconds, flops=BATCH * TOKENS * step_flops(family) / seconds)

    def transformers(more: Variables) -> Samples:
        model = base_classifier(setup, family)
        steps = setup.calls("formats", "classifiers.step", model, BATCH, TOKENS, more=more)
        next(steps)  # to warm up
        yield from steps

    return [
        Row(
            f"step-{family}",
            f"A training step of {TITLES[family]} at base size, {BATCH} x {TOKENS} tokens",
            "s",
            Side(f"qtool {TITLES[family]}", qtool),
            Side("transformers", functools.partial(transformers, {}), is_peer=True),
            [Side(TUNED, functools.partial(transformers, KEEP_MEMORY), is_peer=True, every=3)],
        )
    ]


def xlnet_rows(setup: Setup) -> list[Row]:
    return step_rows(setup, "xlnet")


def bert_rows(setup: Setup) -> list[Row]:
    return step_rows(setup, "bert")


def memory_rows(setup: Setup) -> list[Row]:
    batch, steps = setup.size((4, 5), trial=(1, 1))

    def reference_peak(program: Command, variables: Variables) -> Sample:
        until = f"--max-update={setup.size(14, trial=1)}"
        return Sample(run([*program, *reference_flags(setup), until], variables).megabytes)

    def classifier_row(family: str) -> Row:
        def qtool() -> Sample:
            flags = classifier_flags(base_classifier(setup, family), batch, steps)
            return Sample(run(setup.command("train", *flags)).megabytes)

        def transformers() -> Sample:
            model = base_classifier(setup, family)
            with setup.worker("formats", "classifiers") as worker:
                for _ in range(steps):
                    worker.call("step", model, batch, TOKENS)
                return Sample(worker.process.peak_megabytes())

        work = f"Peak memory of training {TITLES[family]} at base size, {batch} x {TOKENS} tokens"
        theirs = once("transformers", transformers, is_peer=True)
        return Row(f"memory-{family}", work, "MB", once("qtool", qtool), theirs, is_quotient=True)

    ours = once("qtool", lambda: reference_peak(setup.command("train"), {}))
    theirs = once("fairseq-train", lambda: reference_peak(fairseq_train(), setup.variables()), is_peer=True)
    work = "Peak memory of training the reference model"
    return [Row("memory-train", work, "MB", ours, theirs, is_quotient=True), *map(classifier_row, TITLES)]
