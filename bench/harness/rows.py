"""What a row of the table is, and how its sides take turns."""

import contextlib
import sys
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field

from harness.processes import Failure

OUTRUN = 0.8  # of the best setting's speed; a slower one takes no more turns


class Refusal(Failure):
    """qtool declined the work, as it may. That is the row's result, and no fault."""


@dataclass
class Sample:
    value: float  # in the row's unit
    notes: dict[str, float] = field(default_factory=dict)  # other figures, by name
    flops: float = 0  # useful work in a second, if that limits it
    traffic: float = 0  # likewise, bytes read in a second
    megabytes: float = 0  # the peak resident size


Samples = Generator[Sample, None, None]


@dataclass(frozen=True, eq=False)
class Side:
    """A program with its settings. Between two samples it leaves the processor alone."""

    label: str
    start: Callable[[], Samples]
    is_peer: bool = False
    every: int = 1  # a slow side takes only every so many turns


def timed(label: str, sample: Callable[[], Sample], is_peer: bool = False, every: int = 1) -> Side:
    """A side that keeps nothing from one sample to the next."""

    def start() -> Samples:
        while True:
            yield sample()

    return Side(label, start, is_peer, every)


def once(label: str, sample: Callable[[], Sample], is_peer: bool = False) -> Side:
    """For a figure that would come out the same again, such as a score."""
    return timed(label, sample, is_peer, every=sys.maxsize)


@dataclass(frozen=True)
class Row:
    name: str
    work: str
    unit: str  # more is better in one that ends in /s
    ours: Side | None
    theirs: Side | None = None  # as installed
    tuned: Sequence[Side] = ()  # other settings; the best of all counts
    is_quotient: bool = False  # the ratio is ours / theirs, and not how many times as fast qtool is
    target: float | None = None  # for the ratio to the best: the least, or the most of a quotient
    digits: int = 3
    figure: Callable[[Sample], float] = lambda sample: sample.value
    fault: Callable[[Sample, Sample], str | None] = lambda ours, theirs: None

    @property
    def sides(self) -> list[Side]:
        return [side for side in (self.ours, self.theirs, *self.tuned) if side]

    def speed(self, figure: float) -> float:
        return figure if self.unit.endswith("/s") else 1 / figure


@dataclass
class Measured:
    samples: dict[Side, list[Sample]] = field(default_factory=dict)
    failures: dict[Side, Exception] = field(default_factory=dict)

    def has_limit(self) -> bool:
        return any(samples[0].flops or samples[0].traffic for samples in self.samples.values())


def is_outrun(side: Side, rows: Sequence[Row], measured: Measured) -> bool:
    """Whether it is one of a peer's settings, of which only the best is shown, and far behind another."""

    def speed(row: Row, each: Side | None) -> float:
        samples = measured.samples.get(each, []) if each else []
        return max((row.speed(row.figure(sample)) for sample in samples), default=0)

    return side in measured.samples and all(
        row.target
        and row.tuned
        and side is not row.ours
        and speed(row, side) < OUTRUN * max(speed(row, each) for each in (row.theirs, *row.tuned))
        for row in rows
        if side in row.sides
    )


def measure(rows: Sequence[Row], runs: int, with_peers: bool) -> Measured:
    sides = [side for row in rows for side in row.sides]
    sides = [side for side in dict.fromkeys(sides) if with_peers or not side.is_peer]
    measured = Measured()
    with contextlib.ExitStack() as stack:
        running = {side: stack.enter_context(contextlib.closing(side.start())) for side in sides}
        for turn, side in ((turn, side) for turn in range(runs) for side in sides):
            if side in measured.failures or turn % side.every or is_outrun(side, rows, measured):
                continue
            try:
                sample = next(running[side])
                measured.samples.setdefault(side, []).append(sample)
                print(f"{turn + 1}/{runs} {side.label}: {sample.value:.4g}", file=sys.stderr)
            except (Failure, OSError) as failure:
                measured.failures[side] = failure
                print(f"{side.label}: {failure}", file=sys.stderr)
    return measured
