"""k-means on one Student-t(8) matrix, beside faiss and fairseq.

qtool is timed as a whole process, from reading the matrix to the synced file, and judged on what that file
decodes to. The peers are timed on their k-means alone.
"""

import dataclasses
from pathlib import Path

from harness.processes import run
from harness.rows import Row, Sample, Samples, Side, once
from harness.setup import Setup, cached

ROWS, COLUMNS, CENTROIDS = 768, 3072, 256


def matrix(setup: Setup, height: int) -> Path:
    name = f"student-{height}.safetensors"
    return cached(name, lambda path: setup.call("fairseq", "clustering.write_matrix", height, COLUMNS, path))


def height_of(setup: Setup) -> int:
    return setup.size(ROWS, trial=8)


def qtool(setup: Setup, label: str, block: int, height: int) -> Side:
    def start() -> Samples:
        dense = matrix(setup, height)
        recipe = setup.scratch / f"blocks-{block}.yaml"
        coded, decoded = setup.scratch / "coded.bin", setup.scratch / "decoded.safetensors"
        recipe.write_text(
            f"rules: [{{match: fc, encoding: pq, block_size: {block}, centroids: {CENTROIDS}}}]"
        )
        command = setup.command("quantize", dense, "--config", recipe, "--seed=1", "--force", "-o", coded)
        run(command)
        run(setup.command("convert", coded, "--force", "-o", decoded))
        error = setup.call("fairseq", "clustering.file_error", dense, decoded)
        while True:
            yield Sample(run(command).seconds, {"error": error})

    return Side(label, start)


def rows(setup: Setup) -> list[Row]:
    height = height_of(setup)

    def faiss(label: str, function: str, block: int) -> Side:
        def start() -> Samples:
            yield from setup.calls("speed", f"clustering.{function}", matrix(setup, height), block, CENTROIDS)

        return Side(label, start, is_peer=True)

    def on_threads(label: str, threads: int) -> Side:
        return qtool(dataclasses.replace(setup, threads=threads), label, 8, height)

    work = f"k-means, {height}x{COLUMNS}, blocks of"
    ours = {block: qtool(setup, "qtool k-means", block, height) for block in (4, 8)}
    table = []
    for block, side in ours.items():
        installed = faiss("faiss", "faiss_kmeans", block)
        tuned = [faiss("faiss's ProductQuantizer", "faiss_quantizer", block)]
        table.append(Row(f"kmeans-{block}", f"{work} {block}", "s", side, installed, tuned, target=2))
    two_threads = ours[8] if setup.threads == 2 else on_threads("two threads", 2)
    larger = qtool(setup, "qtool k-means, larger", 8, 10 * height)
    return [
        *table,
        Row("threads-kmeans", f"{work} 8, on two threads", "s", two_threads, on_threads("one thread", 1)),
        Row("scale-weights", "Quantizing ten times those weights", "s", larger, ours[8], is_quotient=True),
    ]


def fairseq_rows(setup: Setup) -> list[Row]:
    height = height_of(setup)

    def fairseq() -> Sample:
        return Sample(**setup.call("fairseq", "clustering.fairseq_pq", matrix(setup, height), 8, CENTROIDS))

    ours, theirs = qtool(setup, "qtool k-means", 8, height), once("fairseq", fairseq, is_peer=True)
    return [Row("fairseq-kmeans", f"k-means, {height}x{COLUMNS}, blocks of 8", "s", ours, theirs)]
