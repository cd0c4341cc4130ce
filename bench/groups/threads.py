"""What a second thread gains, and what is left of the speed on a machine that is shared."""

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from groups import language_model, training, translation
from harness.processes import started
from harness.rows import Row, Sample, Samples, Side
from harness.setup import Setup

SENTENCES = 128
BUSY = [sys.executable, "-c", "input(); print()\nwhile True: pass"]

Work = Callable[[Setup], Samples]


def generate(setup: Setup) -> Samples:
    return language_model.on_smollm2(setup, "int4", language_model.Work(0, 64)).start()


def translate(setup: Setup) -> Samples:
    lines = translation.test_lines(setup)[:SENTENCES]
    command = setup.command("generate", translation.model(setup, "int8"), f"--beam={translation.BEAM}")
    with started(command) as process:
        process.ask(lines[:1])
        while True:
            yield Sample(len(lines) / process.ask(lines)[1])


def train(setup: Setup) -> Samples:
    command = [*setup.command("train"), *training.reference_flags(setup)]
    for tokens, seconds in training.updates(command, {}, warm_up=1, count=1):
        yield Sample(tokens / seconds)


def beside_a_busy_process(work: Work, setup: Setup) -> Samples:
    with started(BUSY) as busy, contextlib.closing(work(setup)) as samples:
        busy.ask([""])
        while True:
            sample = next(samples)
            busy.pause()
            yield sample
            busy.resume()


def two_at_once(work: Work, setup: Setup) -> Samples:
    """Both start the same work together, and the slower counts."""
    with (
        contextlib.closing(work(setup)) as first,
        contextlib.closing(work(setup)) as second,
        ThreadPoolExecutor(2) as threads,
    ):
        while True:
            yield min(threads.map(next, (first, second)), key=lambda sample: sample.value)


def rows_of(setup: Setup, name: str, title: str, unit: str, work: Work) -> list[Row]:
    def on(label: str, threads: int) -> Side:
        return Side(label, functools.partial(work, dataclasses.replace(setup, threads=threads)))

    one, two = on("one thread", 1), on("two threads", 2)
    alone = two if setup.threads == 2 else on("alone", setup.threads)
    beside = Side("beside a busy process", functools.partial(beside_a_busy_process, work, setup))
    both = Side("two at once", functools.partial(two_at_once, work, setup))
    return [
        Row(f"threads-{name}", f"{title} on two threads", unit, two, one, target=1.8),
        Row(f"busy-{name}", f"{title} beside a busy process", unit, beside, one, target=0.9),
        Row(f"twice-{name}", f"{title}, two at once", unit, both, alone, target=0.45),
    ]


def rows(setup: Setup) -> list[Row]:
    return [
        *rows_of(setup, "generate", "SmolLM2 generating from `int4`", "tokens/s", generate),
        *rows_of(setup, "translate", "Translating from `int8`", "sentences/s", translate),
        *rows_of(setup, "train", "Training the reference model", "tokens/s", train),
    ]
