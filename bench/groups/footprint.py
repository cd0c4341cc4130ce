"""The memory and the start-up time of `generate`, for any model."""

from collections.abc import Callable
from pathlib import Path

from harness.processes import run
from harness.rows import Row, Sample, Side, timed
from harness.setup import Setup, peer

SPARE_MEGABYTES = 30
CACHED_VALUE_BYTES = 2


def allowance(model: Callable[[], Path], cached_values: Callable[[], int]) -> Side:
    def sample() -> Sample:
        megabytes = (model().stat().st_size + CACHED_VALUE_BYTES * cached_values()) / 1e6 + SPARE_MEGABYTES
        return Sample(megabytes, megabytes=megabytes)

    return timed(f"file + caches + {SPARE_MEGABYTES} MB", sample)


def memory_row(name: str, work: str, ours: Side, allowed: Side) -> Row:
    return Row(
        f"memory-{name}",
        f"{work}: peak memory",
        "MB",
        ours,
        allowed,
        is_quotient=True,
        target=1,
        figure=lambda sample: sample.megabytes,
    )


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
        timed("qtool's start-up", first_token),
        timed("`import torch`", import_torch, is_peer=True),
        is_quotient=True,
    )
