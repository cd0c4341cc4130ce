"""Training: the reference model beside fairseq, and XLNet and BERT beside transformers."""

import dataclasses
import functools
import shutil
import tempfile
import time
from collections.abc import Generator
from pathlib import Path

import pretrained_speed
import train_speed

from speed import machine
from speed.processes import Command, Variables, run, started
from speed.rows import Row, Sample, Samples, Side
from speed.setup import KEEP_MEMORY, Setup, cached, peer

REFERENCE_FLOPS = 32.7e6  # for each target token
REFERENCE_UPDATES = 2
TOKENS, BATCH, LAYERS, WIDTH = 384, 1, 12, 768
MOST_STEPS = 200
TUNED = "malloc keeping its memory"


def updates(
    command: Command, variables: Variables, warm_up: int, count: int
) -> Generator[tuple[float, float], None, None]:
    """The tokens and seconds of each `count` updates of one run, which is paused between its turns."""
    with started(command, variables) as process:

        def next_update() -> float:
            while not (tokens := train_speed.update_tokens(process.read_line())):
                pass
            return tokens

        for _ in range(warm_up):
            next_update()
        while True:
            start = time.perf_counter()
            tokens = sum(next_update() for _ in range(count))
            with process.paused():
                yield tokens, time.perf_counter() - start


def data_bin(setup: Setup) -> Path:
    def make(path: Path) -> None:
        shutil.move(train_speed.binarize(setup.data, path.parent, peer("fairseq").parent), path)

    return cached("multi30k-bin", make)


def reference_updates(setup: Setup, command: Command, variables: Variables) -> Samples:
    with tempfile.TemporaryDirectory() as folder:
        command = [*command, data_bin(setup), *train_speed.FLAGS, f"--save-dir={folder}"]
        for tokens, seconds in updates(command, variables, train_speed.WARM_UP, REFERENCE_UPDATES):
            yield Sample(tokens / seconds, flops=tokens * REFERENCE_FLOPS / seconds)


def reference_rows(setup: Setup) -> list[Row]:
    def qtool(label: str, threads: int, *flags: str) -> Side:
        command = dataclasses.replace(setup, threads=threads).command("train", *flags)
        return Side(label, lambda: reference_updates(setup, command, {}))

    def fairseq(label: str, more: Variables) -> Side:
        def start() -> Samples:
            yield from reference_updates(
                setup, [peer("fairseq", "fairseq-train"), "--cpu"], setup.variables(more)
            )

        return Side(label, start, is_peer=True)

    work, unit = "Training the reference model", "tokens/s"
    ours = qtool("qtool float32", setup.threads)
    two_threads = ours if setup.threads == 2 else qtool("two threads", 2)
    has_bf16 = machine.has("avx512_bf16", "amx_bf16", "bf16")
    return [
        Row(
            "train-f32",
            f"{work}, float32",
            unit,
            ours,
            fairseq("fairseq-train", {}),
            [fairseq(TUNED, KEEP_MEMORY)],
            at_least=3 if machine.has("avx512f") else 1.8,
            bar_as_installed=True,
        ),
        Row(
            "train-bf16",
            f"{work}, `--bf16`, {'with' if has_bf16 else 'without'} bf16 hardware",
            unit,
            qtool("qtool --bf16", setup.threads, "--bf16"),
            ours,
            at_least=1.5 if has_bf16 else 1,
        ),
        Row(
            "threads-train",
            f"{work} on two threads",
            unit,
            two_threads,
            qtool("one thread", 1),
            at_least=1.85,
        ),
    ]


def step_flops(family: str) -> float:
    """For each token. XLNet also projects 2 x TOKENS positions, which need no gradient, and scores them."""
    forward = 24 * WIDTH * WIDTH + (6 if family == "xlnet" else 4) * TOKENS * WIDTH
    positions = 2 * 2 * WIDTH * WIDTH / BATCH if family == "xlnet" else 0
    return LAYERS * (3 * forward + 2 * positions)


def pretrained_rows(setup: Setup, family: str, title: str, bar: float) -> list[Row]:
    def script(role: str, folder: Path) -> Command:
        flags = [f"--only={family}", f"--tokens={TOKENS}", f"--batch={BATCH}", f"--steps={MOST_STEPS}"]
        return [peer("formats"), pretrained_speed.__file__, f"--role={role}", f"--folder={folder}", *flags]

    def model() -> Path:
        return cached(f"{family}-base", lambda folder: run(script("make", folder)))

    def steps(command: Command, variables: Variables) -> Samples:
        for _, seconds in updates(command, variables, warm_up=1, count=1):
            yield Sample(seconds, flops=BATCH * TOKENS * step_flops(family) / seconds)

    def qtool() -> Samples:
        table = cached(
            "pairs.tsv", lambda path: pretrained_speed.write_table(path, TOKENS, BATCH * MOST_STEPS)
        )
        command = setup.command(*pretrained_speed.qtool_words(table, model(), TOKENS, BATCH))
        yield from steps(command, {})

    def transformers(more: Variables) -> Samples:
        yield from steps(script("train", model()), setup.variables(more))

    return [
        Row(
            f"step-{family}",
            f"A training step of {title} at base size, {BATCH} x {TOKENS} tokens",
            "s",
            Side(f"qtool {title}", qtool),
            Side("transformers", functools.partial(transformers, {}), is_peer=True),
            [Side(TUNED, functools.partial(transformers, KEEP_MEMORY), is_peer=True, is_long=True)],
            at_least=bar,
        )
    ]


def xlnet_rows(setup: Setup) -> list[Row]:
    return pretrained_rows(setup, "xlnet", "XLNet", 1.5)


def bert_rows(setup: Setup) -> list[Row]:
    return pretrained_rows(setup, "bert", "BERT", 1.2)
