"""Times `convert` against cp and `inspect` against torch.load, and checks memory and large sizes.

Run it with a Python that has PyTorch and safetensors, on the disk to be measured. Inputs are written by
PyTorch and stay in the page cache if they fit. qtool is timed as a whole process, torch.load without Python's
start. Each time is a median.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors import safe_open

MB = 1_000_000
SUFFIXES = [".bin", ".safetensors", ".pt", ".npz"]


class Bench:
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.args = args
        self.folder = folder
        self.misses = 0

    def judge(self, text: str, met: bool) -> None:
        print(f"{'ok  ' if met else 'MISS'}  {text}", flush=True)
        self.misses += not met

    def command(self, *words: str | Path) -> list[str]:
        return [str(word) for word in (self.args.qtool.resolve(), *words)]

    def qtool(self, *words: str | Path) -> None:
        subprocess.run(self.command(*words, "-q"), check=True, stdout=subprocess.DEVNULL)

    def seconds(self, work: Callable[[], object], output: Path | None = None) -> float:
        times = []
        for _ in range(self.args.runs):
            start = time.perf_counter()
            result = work()
            times.append(time.perf_counter() - start)
            del result
            if output:
                output.unlink()
                os.sync()
        return statistics.median(times)

    def convert_seconds(self, source: Path, output: Path) -> float:
        return self.seconds(lambda: self.qtool("convert", source, "-o", output), output)

    def peak_bytes(self, source: Path, output: Path) -> int:
        """Through GNU time, as a direct child would inherit this process's own peak."""
        report = self.folder / "peak"
        measured = self.command("convert", source, "-o", output, "-q")
        subprocess.run(
            ["time", "-f", "%M", "-o", str(report), *measured], check=True, stdout=subprocess.DEVNULL
        )
        output.unlink()
        return int(report.read_text()) * 1024

    def save(self, count: int, elements: int) -> Path:
        path = self.folder / "input.pt"
        torch.save({f"layers.{i}.weight": torch.rand(elements) for i in range(count)}, path)
        os.sync()
        return path

    def speed(self) -> None:
        tensor_bytes = int(self.args.megabytes * MB) // self.args.tensors
        source, copy = self.save(self.args.tensors, tensor_bytes // 4), self.folder / "copy"
        print(f"{source.stat().st_size / MB:.0f} MB in {self.args.tensors} tensors")
        script = ["sh", "-c", 'cp --reflink=never "$0" "$1" && sync "$1"', str(source), str(copy)]
        floor = self.seconds(lambda: subprocess.run(script, check=True), copy)
        room = 64 * MB + 2 * tensor_bytes
        for suffix in self.args.to:
            output = self.folder / f"output{suffix}"
            ours, peak = self.convert_seconds(source, output), self.peak_bytes(source, output)
            text = f"to {suffix}: {ours:.2f} s, {ours / floor:.2f} times cp and sync ({floor:.2f} s)"
            self.judge(text, ours <= 1.3 * floor)
            self.judge(f"to {suffix}: {peak / MB:.0f} MB resident, of {room / MB:.0f} allowed", peak < room)
        ours = self.seconds(lambda: self.qtool("inspect", source))
        theirs = self.seconds(lambda: torch.load(source, weights_only=True))
        text = (
            f"inspect: {ours * 1000:.1f} ms, {theirs / ours:.0f} times as fast as torch.load ({theirs:.2f} s)"
        )
        self.judge(text, theirs >= 100 * ours)

    def scaling(self) -> None:
        times: dict[str, list[float]] = {suffix: [] for suffix in SUFFIXES}
        for count in (self.args.many // 10, self.args.many):
            source = self.save(count, 16)
            for suffix in SUFFIXES:
                middle = self.folder / f"middle{suffix}"
                self.qtool("convert", source, "-o", middle, "--force")
                times[suffix].append(self.convert_seconds(middle, self.folder / f"output{suffix}"))
        for suffix, (few, many) in times.items():
            text = f"{self.args.many} tensors in {suffix}: {many:.2f} s, {many / few:.1f} times a tenth"
            self.judge(text, many <= 15 * few)

    def large_tensor(self) -> None:
        """Through every format in turn, with a small tensor behind it, whose offset is large too."""
        path = self.folder / "input.pt"
        tensors = {
            "large": torch.empty(int(self.args.large_megabytes * MB) // 8, dtype=torch.int64).random_(),
            "after": torch.arange(5),
        }
        expected = {name: zlib.crc32(tensor.numpy()) for name, tensor in tensors.items()}
        torch.save(tensors, path)
        del tensors
        for suffix in [".npz", ".bin", ".safetensors", ".pt"]:
            previous, path = path, self.folder / f"large{suffix}"
            self.qtool("convert", previous, "-o", path)
            previous.unlink()
            if suffix == ".safetensors":
                with safe_open(path, "pt") as file:
                    found = {name: zlib.crc32(file.get_tensor(name).numpy()) for name in expected}
                self.judge(
                    f"a tensor of {self.args.large_megabytes:g} MB reaches safetensors", found == expected
                )
        found = {name: zlib.crc32(t.numpy()) for name, t in torch.load(path, weights_only=True).items()}
        self.judge(f"a tensor of {self.args.large_megabytes:g} MB returns to PyTorch", found == expected)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--qtool", type=Path, default=Path(__file__).parent.parent / "build" / "qtool")
    parser.add_argument("--folder", type=Path, default=Path(), help="where the temporary files go")
    parser.add_argument("--megabytes", type=float, default=2000, help="of the timed checkpoint; 0 skips")
    parser.add_argument("--tensors", type=int, default=128, help="in the timed checkpoint")
    parser.add_argument("--many", type=int, default=100_000, help="tensors, timed against a tenth; 0 skips")
    parser.add_argument(
        "--large-megabytes", type=float, default=4400, help="of the one large tensor; 0 skips"
    )
    parser.add_argument(
        "--to", nargs="*", choices=SUFFIXES, default=SUFFIXES, help="the outputs that are timed"
    )
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()

    torch.manual_seed(1)
    with tempfile.TemporaryDirectory(dir=args.folder) as name:
        bench = Bench(args, Path(name))
        if args.megabytes:
            bench.speed()
        if args.many:
            bench.scaling()
        if args.large_megabytes:
            bench.large_tensor()
    return int(bench.misses > 0)


if __name__ == "__main__":
    sys.exit(main())
