"""k-means on the matrix of kmeans.py. qtool's time is that of a whole process, and faiss's is not."""

from speed.rows import Row, Side
from speed.setup import Setup

ROWS = 768


def rows(setup: Setup) -> list[Row]:
    def side(label: str, program: str, block: int, threads: int = setup.threads, height: int = ROWS) -> Side:
        flags = [
            f"--qtool={setup.qtool}",
            f"--block-size={block}",
            f"--threads={threads}",
            f"--rows={height}",
        ]
        return Side(
            label, lambda: setup.worker("speed", "cluster", program, *flags), is_peer=program != "qtool"
        )

    work = f"k-means, {ROWS}x3072, blocks of"
    ours = {block: side("qtool k-means", "qtool", block) for block in (4, 8)}
    table = [
        Row(
            f"kmeans-{block}",
            f"{work} {block}",
            "s",
            ours[block],
            side("faiss", "kmeans", block),
            [side("its ProductQuantizer", "pq", block)],
            at_least=2,
        )
        for block in ours
    ]
    two_threads = ours[8] if setup.threads == 2 else side("two threads", "qtool", 8, threads=2)
    one_thread = side("one thread", "qtool", 8, threads=1)
    larger = side("qtool k-means, larger", "qtool", 8, height=10 * ROWS)
    return [
        *table,
        Row("threads-kmeans", f"{work} 8, on two threads", "s", two_threads, one_thread, at_least=1.85),
        Row("scale-weights", "Quantizing ten times those weights", "s", larger, ours[8], at_most=11),
    ]
