"""The work of scripts/check-docs, which starts it in the root of the source tree."""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from commands import Outcome, Reader
from links import broken_references
from pages import Page, read_page

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
# Only the links of these pages are checked.
NOT_FOLLOWED = {
    "installing.md": "scripts/check-packages covers it",
}
# These pages need another Python than that of `formats`, which has transformers 4.
OWN_PEERS = {"transformers.md": ["hf"]}


def environment_for(qtool: Path, peers: Path, page: str = "") -> dict[str, str]:
    names = OWN_PEERS.get(page, ["formats", "fairseq", "llama.cpp"])
    folders = [HERE, *(peers / name / "bin" for name in names)]
    return {
        **os.environ,
        "PATH": os.pathsep.join([*map(str, folders), os.environ["PATH"]]),
        "QTOOL": str(qtool),
        "QTOOL_LIBRARY": os.environ.get("QTOOL_LIBRARY") or str(qtool.with_name("libqtool.so")),
        "PYTHONPATH": os.pathsep.join([str(ROOT / "python"), str(HERE)]),
        "OMP_NUM_THREADS": "1",  # the pages run side by side
        "CUDA_VISIBLE_DEVICES": "-1",
        "HF_HUB_OFFLINE": "1",
        "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1",
    }


def follow(pages: list[Page], options: argparse.Namespace) -> list[Outcome]:
    if not os.access(options.qtool, os.X_OK):
        sys.exit(f"check-docs: {options.qtool} is missing; run scripts/build, or set QTOOL")
    python = options.peers / "formats" / "bin" / "python"
    if not python.exists():
        return [Outcome(skipped=["every command: formats is not installed; run scripts/peers formats"])]
    lacking = {page for page, names in OWN_PEERS.items() if not (options.peers / names[0]).exists()}
    skipped = [
        Outcome(skipped=[f"{page.path}: run scripts/peers {OWN_PEERS[page.path.name][0]}"])
        for page in pages
        if page.path.name in lacking
    ]
    pages = [page for page in pages if page.path.name not in lacking]
    environment = environment_for(options.qtool, options.peers)
    with tempfile.TemporaryDirectory(prefix="qtool-docs-") as work, ThreadPoolExecutor(options.jobs) as pool:
        stand_ins = Path(work, "stand-ins")
        stand_ins.mkdir()
        made = subprocess.run(
            [python, HERE / "stand_ins.py"], cwd=stand_ins, env=environment, capture_output=True, text=True
        )
        if made.returncode:
            return [Outcome(failures=[f"the stand-ins could not be made:\n{made.stderr}"])]
        readers = [
            Reader(
                page,
                ROOT,
                stand_ins,
                Path(work, str(index)),
                environment_for(options.qtool, options.peers, page.path.name),
            )
            for index, page in enumerate(pages)
        ]
        return skipped + list(pool.map(Reader.follow, readers))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/check-docs")
    parser.add_argument("pages", nargs="*", type=Path)
    parser.add_argument("--links", action="store_true")
    parser.add_argument("-v", dest="verbose", action="store_true")
    parser.add_argument("--qtool", type=Path, required=True)
    parser.add_argument("--peers", type=Path, required=True)
    parser.add_argument("--jobs", type=int, required=True)
    options = parser.parse_args()
    for path in options.pages:
        if not path.is_file():
            parser.error(f"{path} is no file; name pages from the root of the source tree")
    return options


def main() -> int:
    options = parse_options()
    paths = options.pages or sorted([*Path().glob("*.md"), *Path("docs").glob("*.md")])
    pages = [read_page(path) for path in paths]
    failures = [fault for page in pages for fault in broken_references(page, ROOT)]
    outcomes = []
    if not options.links:
        for path in paths:
            if path.name in NOT_FOLLOWED:
                print(f"not run: {path}, since {NOT_FOLLOWED[path.name]}")
        outcomes = follow([page for page in pages if page.path.name not in NOT_FOLLOWED], options)

    skipped = [reason for outcome in outcomes for reason in outcome.skipped]
    failures += [failure for outcome in outcomes for failure in outcome.failures]
    if os.environ.get("CI") == "true" or os.environ.get("QTOOL_REQUIRE_PEERS") == "1":
        failures, skipped = failures + skipped, []
    if options.verbose:
        print(*(entry for outcome in outcomes for entry in outcome.transcript), sep="\n")
    if not_run := sorted({program for outcome in outcomes for program in outcome.not_run}):
        print(f"not run, since they install, build, measure or need a GPU: {', '.join(not_run)}")
    for reason in skipped:
        print(f"skipped {reason}")
    for failure in failures:
        print(f"FAILED {failure}")
    ran = sum(outcome.ran for outcome in outcomes)
    print(f"{len(pages)} pages, {ran} commands run, {len(failures)} failed, {len(skipped)} skipped")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
