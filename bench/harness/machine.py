"""What this processor has, and how fast it can go."""

import json
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from harness.processes import Failure, run
from harness.rows import Sample, Samples, Side
from harness.setup import Setup


@dataclass
class Limits:
    instructions: str
    flops: float  # of float32 FMA, in a second
    bandwidth: float  # bytes read in a second


def processor() -> str:
    facts = Path("/proc/cpuinfo").read_text()
    found = [
        re.search(rf"^{field}\s*: (.*)$", facts, re.M) for field in ("model name", "cpu family", "model")
    ]
    name, family, model = (match[1] if match else "unknown" for match in found)
    return f"{name} (family {family}, model {model})"


def has(*features: str) -> bool:
    """Any of them, by Linux's names."""
    return not set(features).isdisjoint(Path("/proc/cpuinfo").read_text().split())


def has_bf16() -> bool:
    return has("avx512_bf16", "amx_bf16", "bf16")


def target(usual: float, with_avx2: float) -> float:
    return with_avx2 if has("avx2") and not has("avx512f") else usual


def probe(setup: Setup, threads: int) -> Limits:
    return Limits(**json.loads(run([setup.program("bench_limits"), threads]).output))


def limit_side(setup: Setup, label: str) -> Side:
    """The best so far, since a busy moment lowers no limit."""

    def start() -> Samples:
        flops = bandwidth = 0.0
        while True:
            found = probe(setup, setup.threads)
            flops, bandwidth = max(flops, found.flops), max(bandwidth, found.bandwidth)
            yield Sample(flops / 1e9, flops=flops, traffic=bandwidth)

    return Side(label, start)


def limits(setup: Setup) -> dict[int, Limits]:
    """By the number of threads."""
    try:
        return {count: probe(setup, count) for count in sorted({1, setup.threads})}
    except Failure as failure:
        sys.exit(str(failure))
