"""What a row of the table is, and how its sides take turns."""

import contextlib
import sys
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field

from speed.processes import Failure


@dataclass
class Sample:
    value: float  # in the row's unit
    flops: float = 0  # useful work in a second, if that limits it
    traffic: float = 0  # likewise, bytes read in a second
    megabytes: float = 0  # the peak resident size
    bleu: float | None = None
    error: float | None = None  # qtool's may not exceed the peer's


Samples = Generator[Sample, None, None]


@dataclass(frozen=True, eq=False)
class Side:
    """A program with its settings. Between two samples it leaves the processor alone."""

    label: str
    start: Callable[[], Samples]
    is_peer: bool = False
    is_long: bool = False  # then it takes only every third turn


def repeat(sample: Callable[[], Sample]) -> Samples:
    while True:
        yield sample()


@dataclass(frozen=True)
class Row:
    name: str
    work: str
    unit: str  # more is better in one that ends in /s
    ours: Side
    theirs: Side  # as installed
    tuned: Sequence[Side] = ()  # other settings; the best of all counts
    at_least: float | None = None  # times as fast
    at_most: float | None = None  # times the cost
    bar_as_installed: bool = False
    figure: Callable[[Sample], float] = lambda sample: sample.value


@dataclass
class Measured:
    samples: dict[Side, list[Sample]] = field(default_factory=dict)
    failures: dict[Side, str] = field(default_factory=dict)


def measure(rows: Sequence[Row], runs: int, with_peers: bool) -> Measured:
    sides = [side for row in rows for side in (row.ours, row.theirs, *row.tuned)]
    sides = [side for side in dict.fromkeys(sides) if with_peers or not side.is_peer]
    measured = Measured()
    with contextlib.ExitStack() as stack:
        running = {side: stack.enter_context(contextlib.closing(side.start())) for side in sides}
        for turn, side in ((turn, side) for turn in range(runs) for side in sides):
            if side in measured.failures or (side.is_long and turn % 3):
                continue
            try:
                sample = next(running[side])
                measured.samples.setdefault(side, []).append(sample)
                print(f"{turn + 1}/{runs} {side.label}: {sample.value:.4g}", file=sys.stderr)
            except (Failure, OSError) as failure:
                measured.failures[side] = f"{side.label}: {str(failure).splitlines()[-1]}"
                print(f"{side.label}: {failure}", file=sys.stderr)
    return measured
