"""Tunes the reference model briefly at two sizes with each kind of noise, and prints its perplexity."""

import per_byte
import reference

KINDS = {
    "none": [],
    "drop": ["--quant-noise-pq=0.1", "--quant-noise-kind=drop"],
    "imitate": ["--quant-noise-pq=0.5", "--quant-noise-kind=imitate"],
}
TUNING = ["--finetune-updates=60", "--lr=3e-4", "--disable-validation", *reference.OPTIMIZER]


def main() -> None:
    parser = per_byte.argument_parser(__doc__)
    parser.add_argument("sizes", nargs="*", default=["1.0MB", "1.6MB"])
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    data = per_byte.training_data(args, "multi30k")
    output = args.work / "noise.bin"
    common = [*TUNING, "--measurements", args.work / "multi30k.measurements", "--force", "-o", output]
    for size in args.sizes:
        for kind, flags in KINDS.items():
            dense = per_byte.source(args, "multi30k")
            per_byte.qtool(args, "quantize", dense, "--target-size", size, "--data", *data, *flags, *common)
            perplexity = per_byte.qtool(args, "eval", output, *data, "--no-bleu")["perplexity"]
            print(f"| {size} | {kind} | {perplexity:.3f} |", flush=True)


if __name__ == "__main__":
    main()
