"""Measures qtool and its peers in turn, on the same work and threads, and prints a table of medians.

Without a ROW it measures the main table, which has the rows with a target. The others take up to hours, and
run only when they are named. Peers are installed by scripts/peers, and inputs are made on first use and kept
beside them, in bench/. The exit status is 1 if a row fails.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
from fnmatch import fnmatchcase
from pathlib import Path

from groups import (
    batches,
    budgets,
    clustering,
    converting,
    costs,
    devices,
    embedders,
    experts,
    families,
    language_model,
    llama_cpp,
    onnx_graphs,
    other_models,
    pretrained,
    products,
    quant_noise,
    quantizing,
    recurrent,
    repacking,
    rules,
    runtimes,
    scaling,
    threads,
    through_pytorch,
    training,
    translation,
)
from harness import chart, machine, report
from harness.reference import ROOT
from harness.rows import Row, measure
from harness.setup import Setup

MAIN_TABLE = "main"

# The rows of a group are measured together, so that a side which several have runs only once a round.
GROUPS = [
    language_model.generation_rows,
    language_model.prompt_rows,
    language_model.billion_rows,
    language_model.context_rows,
    translation.rows,
    training.reference_rows,
    products.rows,
    clustering.rows,
    threads.rows,
    training.xlnet_rows,
    training.bert_rows,
    recurrent.brevitas_rows,
    scaling.rows,
    families.rows,
    training.memory_rows,
    clustering.fairseq_rows,
    recurrent.speed_rows,
    recurrent.quality_rows,
    devices.rank_rows,
    devices.gpu_rows,
    quantizing.layer_rows,
    quantizing.rank_rows,
    rules.rows,
    converting.speed_rows,
    repacking.rows,
    converting.size_rows,
    batches.rows,
    embedders.rows,
    pretrained.score_rows,
    pretrained.tokenizer_rows,
    budgets.rows,
    budgets.noise_rows,
    experts.rows,
    costs.ranking_rows,
    costs.sweep_rows,
    quant_noise.rows,
    llama_cpp.agreement_rows,
    llama_cpp.quality_rows,
    llama_cpp.mix_rows,
    runtimes.quality_rows,
    onnx_graphs.rows,
    other_models.preset_rows,
    other_models.statistics_rows,
    through_pytorch.speed_rows,
    through_pytorch.quality_rows,
]


def parse_arguments() -> argparse.Namespace:
    shared = Path(os.environ.get("QTOOL_SHARED", ROOT.parent / "shared"))
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    option = parser.add_argument
    option("rows", nargs="*", metavar="ROW", help=f"a name, its first words, a glob or {MAIN_TABLE}")
    option("--list", action="store_true", help="only name the rows")
    option("--qtool", type=Path, help="the program (default: build/qtool, which is built first)")
    option("--threads", type=int, default=len(os.sched_getaffinity(0)))
    option("--runs", type=int, default=3, help="measurements of each time (default: 3)")
    option("--no-peers", action="store_true", help="measure only qtool")
    option("--json", action="store_true", help="print JSON, with every measurement")
    option("--chart", action="store_true", help="also draw the rows budget-multi30k and llama, in docs/")
    option("--page", action="store_true", help="also write the main table into docs/performance.md")
    option("--trial", action="store_true", help="cut long work short, only to see that the rows run")
    option("--model", type=Path, action="append", help="a model's folder, for the rows gguf and tokenizer")
    option(
        "--data",
        type=Path,
        default=shared / "data" / "multi30k",
        help="Multi30k, tokenized and in lower case, as {train,valid,test}.{de,en}[.gz], beside the rest",
    )
    option(
        "--work",
        type=Path,
        default=ROOT / "build" / "bench",
        help="for temporary files, and for models and scores that take long. What it holds is not made again",
    )
    args = parser.parse_args()
    if args.runs < 1 or args.threads < 1:
        parser.error("--runs and --threads must be at least 1")
    if args.page and args.rows and MAIN_TABLE not in args.rows:
        parser.error(f"--page needs the whole main table; name the row {MAIN_TABLE} too")
    if args.qtool and not args.qtool.is_file():
        parser.error(f"--qtool: {args.qtool} is not a file")
    return args


def is_named(row: Row, pattern: str) -> bool:
    if pattern == MAIN_TABLE:
        return row.target is not None
    return fnmatchcase(row.name, pattern) or fnmatchcase(row.name, f"{pattern}-*")


def choose(groups: list[list[Row]], patterns: list[str]) -> list[list[Row]]:
    for pattern in patterns:
        if not any(is_named(row, pattern) for group in groups for row in group):
            sys.exit(f"no row is named {pattern}; see --list")
    chosen = ([row for row in group if any(is_named(row, each) for each in patterns)] for group in groups)
    return [group for group in chosen if group]


def main() -> int:
    args = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # or the paused peers would stay for ever
    setup = Setup(
        qtool=(args.qtool or ROOT / "build" / "qtool").resolve(),
        data=args.data.resolve(),
        work=(args.work / "trial" if args.trial else args.work).resolve(),
        threads=args.threads,
        is_trial=args.trial,
        models=tuple(folder.resolve() for folder in args.model or []),
    )
    groups = choose([rows(setup) for rows in GROUPS], args.rows or ["*" if args.list else MAIN_TABLE])
    if args.list:
        print("\n".join(f"{row.name:36} {row.work}" for group in groups for row in group))
        return 0
    if not args.qtool:
        subprocess.run([ROOT / "scripts" / "build", "--bench"], check=True, stdout=sys.stderr)
    table = report.Table(machine.processor(), setup.threads, args.runs)
    for group in groups:
        setup.scratch.mkdir(parents=True)
        try:
            measured = measure(group, args.runs, with_peers=not args.no_peers)
        finally:
            shutil.rmtree(setup.scratch)
        if measured.has_limit() and not table.limits:
            table.limits = machine.limits(setup)
        table.add(group, measured)
    print(json.dumps(table.as_json()) if args.json else table.as_markdown())
    if args.page:
        table.write_main_table(ROOT / "docs" / "performance.md")
    if args.chart:
        chart.draw(table.rows, ROOT / "docs" / "size-and-quality.svg")
    return int(any(result.failure for result in table.rows))


if __name__ == "__main__":
    sys.exit(main())
