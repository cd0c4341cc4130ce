"""Small, strided and odd products beside torch.einsum, on operands of the same type."""

import functools
import json

from harness import machine
from harness.processes import run
from harness.rows import Row, Sample, Side, timed
from harness.setup import KEEP_MEMORY, Setup, SharedWorker

# The layout, the count of products, m, n and k, as products.c takes them; then a title.
PRODUCTS = {
    "small": (("batched", 40, 80, 16, 24), "(40,80,24)x(40,24,16)"),
    "strided": (("interleaved", 32 * 40, 24, 64, 48), "`ibnd,jbnd->ijbn`, 24 and 64 by 32x40x48"),
    "wide": (("batched", 1, 64, 1024, 1024), "64x1024x1024"),
    "odd": (("batched", 1, 63, 1023, 1023), "63x1023x1023"),
}
DTYPES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}


def qtool(setup: Setup, name: str, precision: str) -> Sample:
    shape = _, count, m, n, k = PRODUCTS[name][0]
    command = [setup.program("bench_products"), setup.threads, *shape, precision]
    seconds = json.loads(run(command).output)["seconds"]
    return Sample(1e6 * seconds, flops=2 * count * m * n * k / seconds)


def torch(worker: SharedWorker, how: str, name: str, dtype: str) -> Side:
    samples = functools.partial(worker.samples, "microseconds", lambda: [dtype, *PRODUCTS[name][0]])
    return Side(f"`torch.einsum`, {dtype}{how}", samples, is_peer=True)


def rows(setup: Setup) -> list[Row]:
    def side(name: str, precision: str) -> Side:
        label = f"qtool {precision}, {PRODUCTS[name][1]}"
        return timed(label, lambda: qtool(setup, name, precision))

    ours = {(name, short): side(name, short) for name in PRODUCTS for short in DTYPES}
    installed, tuned = (SharedWorker(setup, "fairseq", "einsum", more) for more in ({}, KEEP_MEMORY))
    table = [
        Row(
            f"product-{name}-{short}",
            f"The product {title}, {dtype}",
            "µs",
            ours[name, short],
            torch(installed, "", name, dtype),
            [torch(tuned, ", malloc keeping its memory", name, dtype)],
            target=1 if short == "bf16" and machine.has_bf16() else None,
        )
        for name, (_, title) in PRODUCTS.items()
        for short, dtype in DTYPES.items()
    ]
    return [
        *table,
        Row(
            "product-odd-cost",
            PRODUCTS["odd"][1],
            "µs",
            ours["odd", "f32"],
            ours["wide", "f32"],
            is_quotient=True,
        ),
    ]
