"""Trains the reference model for a few updates in qtool and in fairseq-train, in turn, on the same cores.

Run it with a Python that has fairseq. Both read one data-bin folder. Speed is target tokens a second
between log lines, by this script's clock, so start-up is left out. Memory is the peak resident size.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import reference

FAIRSEQ = Path(sys.executable).parent
WARM_UP = 2
FLAGS = [*reference.MODEL, *reference.OPTIMIZER, *reference.SCHEDULE]
FLAGS += ["--log-interval=1", "--log-format=json", "--no-save", "--disable-validation"]


@dataclass
class Result:
    tokens_per_second: float
    megabytes: float


def binarize(data: Path, folder: Path, programs: Path = FAIRSEQ) -> Path:
    for language in ("de", "en"):
        for split in ("train", "valid"):
            (folder / f"{split}.{language}").write_bytes(reference.read_data(data / f"{split}.{language}"))
    files = ["--trainpref", "train", "--validpref", "valid", "--destdir", "bin"]
    command = [str(programs / "fairseq-preprocess"), *reference.VOCABULARY, *files]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder / "bin"


def update_tokens(line: str) -> float:
    """The target tokens of the update that a line of either program reports, or 0."""
    fields = json.loads(line[line.index('{"e') :]) if '{"e' in line else {}
    return float(fields["tokens"] if fields.get("event") == "update" else fields.get("wpb", 0))


def measure(command: list[str], threads: int) -> Result:
    environment = {**os.environ, "OMP_NUM_THREADS": str(threads), "PYTHONUNBUFFERED": "1"}
    process = subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert process.stdout is not None
    updates: list[tuple[float, float]] = []
    output = []
    for line in process.stdout:
        output.append(line)
        if tokens := update_tokens(line):
            updates.append((time.perf_counter(), tokens))
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0 or len(updates) <= WARM_UP:
        sys.exit(f"{command[0]} failed:\n{''.join(output[-20:])}")
    seconds = updates[-1][0] - updates[WARM_UP - 1][0]
    return Result(sum(tokens for _, tokens in updates[WARM_UP:]) / seconds, usage.ru_maxrss * 1024 / 1e6)


def main() -> None:
    parser = reference.argument_parser(__doc__)
    parser.add_argument("--updates", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    flags = [*FLAGS, f"--max-update={args.updates + WARM_UP}"]
    results: dict[str, list[Result]] = {"qtool": [], "fairseq": []}
    with tempfile.TemporaryDirectory() as folder:
        flags += [str(binarize(args.data, Path(folder))), "--save-dir", f"{folder}/run"]
        for _ in range(args.rounds):
            results["qtool"].append(measure([str(args.qtool), "train", *flags], args.threads))
            fairseq = [str(FAIRSEQ / "fairseq-train"), "--cpu", *flags]
            results["fairseq"].append(measure(fairseq, args.threads))

    print(f"{reference.processor()}, {args.threads} threads; {args.rounds} rounds of {args.updates} updates")
    speed = {name: statistics.median(run.tokens_per_second for run in runs) for name, runs in results.items()}
    memory = {name: max(run.megabytes for run in runs) for name, runs in results.items()}
    for name, runs in results.items():
        each = ", ".join(f"{run.tokens_per_second:.0f}" for run in runs)
        print(f"{name:8} {speed[name]:6.0f} tokens/s ({each})  {memory[name]:5.0f} MB")
    print(
        f"qtool is {speed['qtool'] / speed['fairseq']:.2f} times as fast, "
        f"in {memory['qtool'] / memory['fairseq']:.0%} of the memory"
    )


if __name__ == "__main__":
    main()
