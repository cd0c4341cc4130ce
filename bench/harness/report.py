"""Turns samples into medians and ratios, and those into Markdown or JSON."""

import re
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from harness.machine import Limits
from harness.rows import Measured, Refusal, Row, Sample, Side


@dataclass
class Figure:
    label: str
    median: float
    runs: list[float]
    notes: dict[str, float]


@dataclass
class Result:
    name: str
    work: str
    unit: str
    digits: int
    ours: Figure | None = None
    installed: Figure | None = None
    best: Figure | None = None
    ratio: float | None = None
    ratio_to_best: float | None = None
    target: float | None = None
    is_met: bool | None = None
    limit: str | None = None
    share: float | None = None
    refusal: str | None = None
    failure: str | None = None


def figure_of(row: Row, side: Side | None, measured: Measured) -> Figure | None:
    if not side or not (samples := measured.samples.get(side)):
        return None
    runs = [row.figure(sample) for sample in samples]
    return Figure(side.label, statistics.median(runs), runs, samples[-1].notes)


def ratio(row: Row, ours: Figure, theirs: Figure) -> float:
    return (
        ours.median / theirs.median if row.is_quotient else row.speed(ours.median) / row.speed(theirs.median)
    )


def share_of_limit(samples: list[Sample], limits: Limits) -> tuple[str | None, float | None]:
    if flops := statistics.median(sample.flops for sample in samples):
        return "FMA peak", flops / limits.flops
    if traffic := statistics.median(sample.traffic for sample in samples):
        return "bandwidth", traffic / limits.bandwidth
    return None, None


def result_of(row: Row, measured: Measured, limits: Limits | None) -> Result:
    result = Result(row.name, row.work, row.unit, row.digits, target=row.target)
    failures = []
    for side, failure in measured.failures.items():
        last_line = str(failure).splitlines()[-1]
        if side in row.sides and isinstance(failure, Refusal):
            result.refusal = last_line
        elif side in row.sides:
            failures.append(f"{side.label}: {last_line}")
    ours, installed, *tuned = (figure_of(row, side, measured) for side in (row.ours, row.theirs, *row.tuned))
    result.ours, result.installed = ours, installed
    if row.ours and ours and limits and row.unit != "MB":
        result.limit, result.share = share_of_limit(measured.samples[row.ours], limits)
    if row.ours and row.theirs and ours and installed:
        result.ratio = ratio(row, ours, installed)
        if tuned:
            result.best = max(filter(None, [installed, *tuned]), key=lambda each: row.speed(each.median))
            result.ratio_to_best = ratio(row, ours, result.best)
        if row.target:
            reached = result.ratio_to_best or result.ratio
            result.is_met = reached <= row.target if row.is_quotient else reached >= row.target
        if fault := row.fault(measured.samples[row.ours][-1], measured.samples[row.theirs][-1]):
            failures.append(fault)
    result.failure = "; ".join(failures) or None
    return result


def number(value: float, digits: int = 3) -> str:
    return f"{value:,.0f}" if value >= 10 ** (digits - 1) else f"{value:#.{digits}g}".rstrip(".")


def other_figures(figures: list[Figure]) -> list[str]:
    """Several under one name are in the order of the columns."""
    names = dict.fromkeys(name for figure in figures for name in figure.notes)
    return [
        f"{name} {', '.join(f'{each.notes[name]:.5g}' for each in figures if name in each.notes)}"
        for name in names
    ]


def troubles(result: Result) -> list[str]:
    found = {"refused": result.refusal, "**failed**": result.failure}
    return [f"{kind}: {text}".replace("|", "/") for kind, text in found.items() if text]


def notes(result: Result, runs: int) -> str:
    figures = [figure for figure in (result.ours, result.installed, result.best) if figure]
    parts = [f"best: {result.best.label}"] if result.best and result.best is not result.installed else []
    parts += other_figures(figures)
    if len({len(figure.runs) for figure in figures}) > 1:
        parts.append(f"runs {', '.join(str(len(figure.runs)) for figure in figures)} of {runs}")
    return "; ".join(parts + troubles(result))


def median(result: Result, figure: Figure | None) -> str:
    return f"{number(figure.median, result.digits)} {result.unit}".strip() if figure else ""


def cells(result: Result, runs: int) -> dict[str, str]:
    return {
        "Row": f"`{result.name}`",
        "Work": result.work,
        "qtool": median(result, result.ours),
        "Beside": result.installed.label if result.installed else "",
        "As installed": median(result, result.installed),
        "At its best": median(result, result.best),
        "Ratio": number(result.ratio, result.digits) if result.ratio else "",
        "To its best": number(result.ratio_to_best) if result.ratio_to_best else "",
        "Of the limit": f"{result.share:.0%} of {result.limit}" if result.share else "",
        "Notes": notes(result, runs),
    }


def target_cells(result: Result) -> dict[str, str]:
    """Of the main table, as docs/performance.md has it. Only a peer's best setting is shown."""
    theirs, reached = result.best or result.installed, result.ratio_to_best or result.ratio
    figures = [figure for figure in (result.ours, theirs) if figure]
    return {
        "Work": result.work,
        "qtool": median(result, result.ours),
        "Beside": theirs.label if theirs else "",
        "Its figure": median(result, theirs),
        "Ratio": f"{reached:.2f}" if reached else "",
        "Target": f"{result.target:g}" + {True: ", met", False: ", **missed**", None: ""}[result.is_met],
        "Notes": "; ".join(other_figures(figures) + troubles(result)),
    }


def markdown(rows: list[dict[str, str]]) -> str:
    """Empty columns are left out."""
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    table = [headings, ["---"] * len(headings), *([row[each] for each in headings] for row in rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in table)


@dataclass
class Table:
    processor: str
    threads: int
    runs: int
    limits: dict[int, Limits] = field(default_factory=dict)
    rows: list[Result] = field(default_factory=list)

    def add(self, rows: list[Row], measured: Measured) -> None:
        self.rows += [result_of(row, measured, self.limits.get(self.threads)) for row in rows]

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    def write_main_table(self, page: Path) -> None:
        """In place of the page's first table."""
        table = markdown([target_cells(row) for row in self.rows if row.target]) + "\n"
        page.write_text(re.sub(r"(^\|.*\n)+", lambda _: table, page.read_text(), count=1, flags=re.M))

    def as_markdown(self) -> str:
        lines = [f"{self.processor}. Threads: {self.threads}. Runs for each median: {self.runs}."]
        lines += [
            f"On {threads} thread{'s' if threads > 1 else ''}, float32 FMA with {limits.instructions} peaks "
            f"at {limits.flops / 1e9:.0f} GFLOP/s, and memory is read at {limits.bandwidth / 1e9:.1f} GB/s."
            for threads, limits in self.limits.items()
        ]
        main = [target_cells(row) for row in self.rows if row.target]
        others = [cells(row, self.runs) for row in self.rows if not row.target]
        return "\n\n".join(["\n".join(lines), *(markdown(rows) for rows in (main, others) if rows)])
