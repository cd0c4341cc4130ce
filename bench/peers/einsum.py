"""torch.einsum on the products of products.c, timed in the same way."""

import statistics
import time

import torch

SECONDS = 0.2
HEADS = 40


def microseconds(dtype: str, layout: str, count: int, m: int, n: int, k: int) -> dict[str, float]:
    shapes: list[tuple[int, ...]]
    if layout == "interleaved":
        equation, shapes = "ibnd,jbnd->ijbn", [(rows, count // HEADS, HEADS, k) for rows in (m, n)]
    else:
        equation, shapes = "bik,bkj->bij", [(count, m, k), (count, k, n)]
    a, b = (torch.randn(shape).to(getattr(torch, dtype)) for shape in shapes)
    times: list[float] = []
    end = time.perf_counter() + SECONDS
    while (start := time.perf_counter()) < end or len(times) < 2:
        torch.einsum(equation, a, b)
        times.append(time.perf_counter() - start)
    return {"value": 1e6 * statistics.median(times[1:])}
