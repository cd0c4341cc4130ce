"""Turns samples into medians, ratios and verdicts, and those into Markdown or JSON."""

import statistics
from dataclasses import asdict, dataclass
from typing import Any

from speed.machine import Limits
from speed.rows import Measured, Row, Sample, Side

HEADINGS = ["Row", "Work", "qtool", "Beside", "As installed", "At its best", "Ratio", "To its best", "Bar"]
HEADINGS += ["Verdict", "Of the limit", "Notes"]


@dataclass
class Figure:
    label: str
    median: float
    runs: list[float]
    bleu: float | None
    error: float | None


@dataclass
class Result:
    name: str
    work: str
    unit: str
    at_least: float | None
    at_most: float | None
    ours: Figure | None = None
    installed: Figure | None = None
    best: Figure | None = None
    ratio: float | None = None
    ratio_to_best: float | None = None
    short: bool | None = None
    limit: str | None = None
    share: float | None = None
    failure: str | None = None


def figure_of(row: Row, side: Side, measured: Measured) -> Figure | None:
    if not (samples := measured.samples.get(side)):
        return None
    runs = [row.figure(sample) for sample in samples]
    return Figure(side.label, statistics.median(runs), runs, samples[-1].bleu, samples[-1].error)


def speed(row: Row, figure: Figure) -> float:
    return figure.median if row.unit.endswith("/s") else 1 / figure.median


def ratio(row: Row, ours: Figure, theirs: Figure) -> float:
    times_as_fast = speed(row, ours) / speed(row, theirs)
    return 1 / times_as_fast if row.at_most else times_as_fast


def falls_short(row: Row, ours: Figure, theirs: Figure) -> bool | None:
    if row.at_most:
        return ratio(row, ours, theirs) > row.at_most
    if row.at_least:
        return ratio(row, ours, theirs) < row.at_least or (ours.error or 0) > (theirs.error or 0)
    return None


def share_of_limit(samples: list[Sample], limits: Limits) -> tuple[str | None, float | None]:
    if flops := statistics.median(sample.flops for sample in samples):
        return "FMA peak", flops / limits.flops
    if traffic := statistics.median(sample.traffic for sample in samples):
        return "bandwidth", traffic / limits.bandwidth
    return None, None


def judge(row: Row, measured: Measured, limits: Limits) -> Result:
    result = Result(row.name, row.work, row.unit, row.at_least, row.at_most)
    sides = [row.ours, row.theirs, *row.tuned]
    result.failure = "; ".join(measured.failures[side] for side in sides if side in measured.failures) or None
    ours, installed, *tuned = (figure_of(row, side, measured) for side in sides)
    result.ours, result.installed = ours, installed
    if ours and row.unit != "MB":
        result.limit, result.share = share_of_limit(measured.samples[row.ours], limits)
    if ours and installed:
        best = max(filter(None, [installed, *tuned]), key=lambda figure: speed(row, figure))
        result.ratio = ratio(row, ours, installed)
        result.short = falls_short(row, ours, installed if row.bar_as_installed else best)
        if tuned:
            result.best, result.ratio_to_best = best, ratio(row, ours, best)
    return result


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def notes(result: Result, runs: int) -> str:
    figures = [figure for figure in (result.ours, result.installed, result.best) if figure]
    parts = []
    if result.best and result.best is not result.installed:
        parts.append(f"best: {result.best.label}")
    if scores := [f"{figure.bleu:.1f}" for figure in figures if figure.bleu is not None]:
        parts.append(f"BLEU {', '.join(scores)}")
    if errors := [f"{figure.error:.4f}" for figure in figures if figure.error is not None]:
        parts.append(f"error {', '.join(errors)}")
    if not result.failure and any(len(figure.runs) < runs for figure in figures):
        parts.append(f"runs {', '.join(str(len(figure.runs)) for figure in figures)}")
    return "; ".join([*parts, *filter(None, [result.failure])]).replace("|", "/")


def cells(result: Result, runs: int) -> list[str]:
    def median(figure: Figure | None) -> str:
        return f"{number(figure.median)} {result.unit}" if figure else ""

    bar = f"≥ {result.at_least:g}" if result.at_least else f"≤ {result.at_most:g}" if result.at_most else ""
    return [
        f"`{result.name}`",
        result.work,
        median(result.ours),
        result.installed.label if result.installed else "",
        median(result.installed),
        median(result.best),
        *(number(value) if value else "" for value in (result.ratio, result.ratio_to_best)),
        bar,
        "**failed**" if result.failure else {True: "**short**", False: "met", None: ""}[result.short],
        f"{result.share:.0%} of {result.limit}" if result.share else "",
        notes(result, runs),
    ]


@dataclass
class Table:
    processor: str
    threads: int
    runs: int
    limits: dict[int, Limits]
    rows: list[Result]

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    def as_markdown(self) -> str:
        lines = [f"{self.processor}. Threads: {self.threads}. Runs for each median: {self.runs}."]
        lines += [
            f"On {threads} thread{'s' * (threads > 1)}, float32 FMA with {limits.instructions} peaks at "
            f"{limits.flops / 1e9:.0f} GFLOP/s, and memory is read at {limits.bandwidth / 1e9:.1f} GB/s."
            for threads, limits in self.limits.items()
        ]
        table = [HEADINGS, ["---"] * len(HEADINGS), *(cells(row, self.runs) for row in self.rows)]
        return "\n".join([*lines, "", *(f"| {' | '.join(row)} |" for row in table)])
