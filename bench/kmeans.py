"""Times qtool's k-means beside fairseq's on one Student-t(8) matrix, on the same cores.

Run it with a Python that has fairseq. The full size takes fairseq some minutes. qtool is timed as a whole
process, from reading the matrix to the synced file, and judged on what that file decodes to; fairseq is timed
on its k-means alone.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file

FAIRSEQ_ITERATIONS = 15  # what its trainer uses
QTOOL_RUNS = 5


@dataclass
class Result:
    seconds: float
    error: float


def relative_error(exact: torch.Tensor, decoded: torch.Tensor) -> float:
    return float((exact.double() - decoded.double()).square().sum() / exact.double().square().sum())


def run_qtool(matrix: torch.Tensor, args: argparse.Namespace, runs: int = QTOOL_RUNS) -> Result:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        save_file({"fc.weight": matrix}, folder / "dense.safetensors")
        (folder / "pq.yaml").write_text(
            "input: dense.safetensors\noutput: pq.bin\nrules:\n"
            f"  - {{match: fc, encoding: pq, block_size: {args.block_size}, centroids: {args.centroids}}}\n"
        )

        def qtool(*words: str) -> float:
            start = time.perf_counter()
            subprocess.run(
                [args.qtool.resolve(), *words, "-q"], cwd=folder, check=True, stdout=subprocess.DEVNULL
            )
            return time.perf_counter() - start

        flags = ["--config", "pq.yaml", "--force", f"--threads={args.threads}", f"--seed={args.seed}"]
        seconds = statistics.median(qtool("quantize", *flags) for _ in range(runs))
        qtool("convert", "pq.bin", "-o", "decoded.safetensors")
        return Result(seconds, relative_error(matrix, load_file(folder / "decoded.safetensors")["fc.weight"]))


def run_fairseq(matrix: torch.Tensor, args: argparse.Namespace) -> Result:
    from fairseq.modules.quantization.pq.pq import PQ

    torch.set_num_threads(args.threads)
    torch.manual_seed(args.seed)
    quantizer = PQ(
        matrix,
        args.block_size,
        n_centroids=args.centroids,
        n_iter=FAIRSEQ_ITERATIONS,
        max_tentatives=100,
        verbose=False,
    )
    start = time.perf_counter()
    quantizer.encode()
    return Result(time.perf_counter() - start, relative_error(matrix, quantizer.decode()))


def make_matrix(args: argparse.Namespace) -> torch.Tensor:
    values = np.random.default_rng(args.seed).standard_t(8, (args.rows, args.columns))
    return torch.from_numpy(values.astype(np.float32))


def argument_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--qtool", type=Path, default=Path(__file__).parent.parent / "build" / "qtool")
    parser.add_argument("--rows", type=int, default=768)
    parser.add_argument("--columns", type=int, default=3072)
    parser.add_argument("--block-size", type=int, default=8)
    parser.add_argument("--centroids", type=int, default=256)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--at-least", type=float, help="fail unless this many times as fast, with no more error"
    )
    return parser


def main() -> int:
    args = argument_parser().parse_args()
    matrix = make_matrix(args)
    print(
        f"{args.rows}x{args.columns}, blocks of {args.block_size}, {args.centroids} centroids, "
        f"{args.threads} threads"
    )
    ours = run_qtool(matrix, args)
    print(
        f"qtool    {ours.seconds:8.3f} s  error {ours.error:.4f}  (median of {QTOOL_RUNS} runs)", flush=True
    )
    theirs = run_fairseq(matrix, args)
    print(f"fairseq  {theirs.seconds:8.3f} s  error {theirs.error:.4f}")
    ratio = theirs.seconds / ours.seconds
    print(f"qtool is {ratio:.0f} times as fast, with {ours.error / theirs.error:.3f} times the error")
    return int(args.at_least is not None and (ratio < args.at_least or ours.error > theirs.error))


if __name__ == "__main__":
    sys.exit(main())
