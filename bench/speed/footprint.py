"""The memory and the start-up time of `generate`, for any model."""

from collections.abc import Callable
from pathlib import Path

from speed.processes import run
from speed.rows import Row, Sample, Side, repeat
from speed.setup import Setup, peer

SPARE_MEGABYTES = 30


def allowance(model: Callable[[], Path], cache_bytes: Callable[[], int]) -> Side:
    def sample() -> Sample:
        megabytes = (model().stat().st_size + cache_bytes()) / 1e6 + SPARE_MEGABYTES
        return Sample(megabytes, megabytes=megabytes)

    return Side(f"file + caches + {SPARE_MEGABYTES} MB", lambda: repeat(sample))


def memory_row(name: str, work: str, ours: Side, allowed: Side) -> Row:
    work = f"Peak memory of {work}"
    return Row(f"memory-{name}", work, "MB", ours, allowed, at_most=1, figure=lambda sample: sample.megabytes)


def start_up_row(setup: Setup, name: str, work: str, model: Callable[[], Path]) -> Row:
    def first_token() -> Sample:
        command = setup.command("generate", model(), "--prompt=ein", "--max-new-tokens=1")
        return Sample(1000 * run(command).seconds)

    def import_torch() -> Sample:
        return Sample(1000 * run([peer("fairseq"), "-c", "import os, torch; os._exit(0)"]).seconds)

    return Row(
        f"startup-{name}",
        f"A process that generates one token: {work}",
        "ms",
        Side("qtool's start-up", lambda: repeat(first_token)),
        Side("`import torch`", lambda: repeat(import_torch), is_peer=True),
        at_most=0.1,
    )
