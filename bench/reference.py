"""The reference model, a German-to-English transformer for Multi30k, as the benchmarks share it."""

import argparse
import gzip
import os
import re
import shlex
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENTS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "qtool"  # of scripts/peers

VOCABULARY = shlex.split("-s de -t en --thresholdsrc 2 --thresholdtgt 2")
MODEL = shlex.split(
    "--arch transformer --encoder-layers 3 --decoder-layers 3 --encoder-embed-dim 256 "
    "--decoder-embed-dim 256 --encoder-ffn-embed-dim 512 --decoder-ffn-embed-dim 512 "
    "--encoder-attention-heads 4 --decoder-attention-heads 4 --share-decoder-input-output-embed"
)
OPTIMIZER = shlex.split(
    "--optimizer adam --adam-betas '(0.9,0.98)' --clip-norm 0.0 --dropout 0.1 --weight-decay 0.0001 "
    "--criterion label_smoothed_cross_entropy --label-smoothing 0.1 --max-tokens 2048 --seed 1"
)
SCHEDULE = shlex.split("--lr 1e-3 --lr-scheduler inverse_sqrt --warmup-updates 400")
NOISE = shlex.split("--quant-noise-pq 0.1 --quant-noise-pq-block-size 8")


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    shared = Path(os.environ.get("QTOOL_SHARED", ROOT.parent / "shared"))
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--qtool", type=Path, default=ROOT / "build" / "qtool")
    parser.add_argument(
        "--data",
        type=Path,
        default=shared / "data" / "multi30k",
        help="Multi30k, tokenized and in lower case, as {train,valid,test}.{de,en}[.gz]",
    )
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    return parser


def read_data(plain: Path) -> bytes:
    """The file, or else its .gz."""
    return plain.read_bytes() if plain.exists() else gzip.decompress(Path(f"{plain}.gz").read_bytes())


def processor() -> str:
    facts = Path("/proc/cpuinfo").read_text()
    found = [
        re.search(rf"^{field}\s*: (.*)$", facts, re.M) for field in ("model name", "cpu family", "model")
    ]
    name, family, model = (match[1] if match else "unknown" for match in found)
    return f"{name} (family {family}, model {model})"
