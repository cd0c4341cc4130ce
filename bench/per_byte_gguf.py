"""Holds qtool's SmolLM2 against llama.cpp's, made with an importance matrix from the same text.

llama-perplexity measures every file: its KL divergence from the dense model, and its perplexity. Trellis
files are decoded to F16 for that, and keep their own size in the table. It needs
`scripts/peers formats llama.cpp`, and the Python of `formats`.
"""

import argparse
import gzip
import json
import math
import re
import sys
from pathlib import Path
from typing import Any

import per_byte
from gguf import PROGRAMS, run

CONTEXT, CHUNKS, CALIBRATION_CHUNKS = 512, 16, 64
SMALL_TABLE = ["--token-embedding-type", "Q4_0"]
THEIRS = {
    kind: [kind]
    for kind in ["IQ1_S", "IQ2_XXS", "IQ2_M", "Q2_K", "IQ3_M", "IQ4_XS", "Q4_0", "Q3_K_M", "Q4_K_S", "Q4_K_M"]
}
THEIRS |= {f"{kind}, Q4_0 table": [*SMALL_TABLE, kind] for kind in ["IQ1_S", "IQ4_XS"]}
# The types of llama.cpp's Q4_0 file, less the few Q4_1 tensors that it adds.
Q4_0_RECIPE = "rules: [{match: .*embed_tokens, encoding: q8_0}, {match: .*, encoding: q4_0}]\n"


def llama(args: argparse.Namespace, program: str, model: Path, *flags: object) -> str:
    common = ["-c", CONTEXT, "-b", CONTEXT, "-t", args.threads]
    common += ["--no-warmup", "--no-escape"] if program == "perplexity" else []
    result = run(PROGRAMS / f"llama-{program}", "-m", model, *common, *flags)
    return str(result.stdout + result.stderr)


def unpacked(args: argparse.Namespace, split: str) -> Path:
    path = Path(args.work, f"{split}.txt")
    path.write_bytes(gzip.decompress((args.data.parent / f"wikitext2/{split}.txt.gz").read_bytes()))
    return path


def prepare(args: argparse.Namespace) -> None:
    args.work.mkdir(parents=True, exist_ok=True)
    dense = args.work / "dense.gguf"
    if not dense.exists():
        per_byte.qtool(args, "convert", per_byte.source(args, "smollm2"), "--dtype=f16", "-o", dense)
    if not (args.work / "imatrix.gguf").exists():
        flags = [
            "--chunks",
            CALIBRATION_CHUNKS,
            "--no-ppl",
            "--process-output",
            "-o",
            args.work / "imatrix.gguf",
        ]
        llama(args, "imatrix", dense, "-f", unpacked(args, "valid"), *flags)
    if not (args.work / "dense.logits").exists():
        flags = ["--chunks", CHUNKS, "--kl-divergence-base", args.work / "dense.logits"]
        llama(args, "perplexity", dense, "-f", unpacked(args, "test"), *flags)


def make(args: argparse.Namespace, tool: str, kind: str, output: Path) -> int:
    """Returns the size that counts."""
    if tool == "llama.cpp":
        *flags, name = THEIRS[kind]
        flags += ["--imatrix", str(args.work / "imatrix.gguf")]
        run(PROGRAMS / "llama-quantize", *flags, args.work / "dense.gguf", output, name, args.threads)
    elif kind == "Q4_0":
        (args.work / "q4_0.yaml").write_text(Q4_0_RECIPE)
        flags = ["--config", str(args.work / "q4_0.yaml"), "--force", "-o", str(output)]
        flags += ["--measurements", str(args.work / "smollm2.measurements"), "--data"]
        per_byte.qtool(
            args,
            "quantize",
            per_byte.source(args, "smollm2"),
            *flags,
            *per_byte.training_data(args, "smollm2"),
        )
    else:
        coded = per_byte.make(args, per_byte.Row("smollm2", kind))
        per_byte.qtool(args, "convert", coded, "--dtype=f16", "-o", output, "--force")
        return int(coded.stat().st_size)
    return output.stat().st_size


def judge(args: argparse.Namespace, model: Path) -> dict[str, float]:
    for _ in range(8):  # on a busy machine it may exit before its logging thread has printed the result
        text = llama(
            args, "perplexity", model, "--kl-divergence", "--kl-divergence-base", args.work / "dense.logits"
        )
        if found := re.search(r"Mean PPL\(Q\) *: *([\d.]+).*Mean +KLD: *([\d.]+)", text, re.S):
            return {"perplexity": float(found[1]), "kl": float(found[2]) / math.log(2)}
    sys.exit("llama-perplexity printed no result")


def measure(args: argparse.Namespace, tool: str, kind: str) -> Any:
    record = Path(args.work, f"gguf-{tool}-{kind}.json")
    if not record.exists():
        model = record.with_suffix(".gguf")
        size = make(args, tool, kind, model)
        record.write_text(json.dumps({"tool": tool, "kind": kind, "bytes": size, **judge(args, model)}))
        model.unlink()
    return json.loads(record.read_text())


def main() -> None:
    parser = per_byte.argument_parser(__doc__)
    parser.add_argument("--theirs", nargs="*", choices=THEIRS, default=THEIRS)
    parser.add_argument(
        "--ours", nargs="*", default=["2.5", "3.25", "4.25", "Q4_0"], help="bits, sizes or Q4_0"
    )
    args = parser.parse_args()
    prepare(args)
    for tool, kinds in [("llama.cpp", args.theirs), ("qtool", args.ours)]:
        for kind in kinds:
            found = measure(args, tool, kind)
            scores = f"{found['kl']:.4f} | {found['perplexity']:.2f}"
            print(f"| {tool} | {kind} | {found['bytes'] / 1e6:.1f} MB | {scores} |", flush=True)


if __name__ == "__main__":
    main()
