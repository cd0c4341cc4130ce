"""k-means in qtool, or in faiss by its Kmeans or its ProductQuantizer. It takes the flags of kmeans.py."""

import argparse
import time

import kmeans
import torch

from speed.workers.serving import serve


def run_faiss(matrix: torch.Tensor, args: argparse.Namespace) -> kmeans.Result:
    """Training, and the codes of every block."""
    import faiss

    faiss.omp_set_num_threads(args.threads)
    blocks = matrix.numpy().reshape(-1, args.block_size)
    start = time.perf_counter()
    if args.program == "pq":
        quantizer = faiss.ProductQuantizer(args.block_size, 1, (args.centroids - 1).bit_length())
        quantizer.train(blocks)
        codes = quantizer.compute_codes(blocks)
        seconds, decoded = time.perf_counter() - start, quantizer.decode(codes)
    else:
        clusters = faiss.Kmeans(args.block_size, args.centroids)
        clusters.train(blocks)
        _, codes = clusters.assign(blocks)
        seconds, decoded = time.perf_counter() - start, clusters.centroids[codes]
    return kmeans.Result(seconds, kmeans.relative_error(matrix, torch.from_numpy(decoded).view_as(matrix)))


def main() -> None:
    parser = kmeans.argument_parser()
    parser.add_argument("program", choices=["qtool", "kmeans", "pq"])
    args = parser.parse_args()
    torch.set_num_threads(1)  # so that its pool does not spin beside what is measured
    matrix = kmeans.make_matrix(args)

    def measure() -> dict[str, float]:
        result = (
            kmeans.run_qtool(matrix, args, runs=1) if args.program == "qtool" else run_faiss(matrix, args)
        )
        return {"value": result.seconds, "error": result.error}

    serve(measure)


if __name__ == "__main__":
    main()
