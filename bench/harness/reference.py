"""The reference model, a German-to-English transformer for Multi30k, and the pretrained ones."""

import gzip
import shlex
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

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
RECIPE = [*VOCABULARY, *MODEL, *OPTIMIZER, *SCHEDULE]

PRETRAINED = {
    "bert": "google-bert/bert-base-uncased",
    "distilgpt2": "distilbert/distilgpt2",
    "gpt2": "openai-community/gpt2",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "resnet-50": "microsoft/resnet-50",
    "roberta": "FacebookAI/roberta-base",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "squad": "distilbert/distilbert-base-cased-distilled-squad",
    "sst2": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "t5-small": "google-t5/t5-small",
    "vit": "google/vit-base-patch16-224",
    "whisper": "openai/whisper-tiny",
}


def read_data(plain: Path) -> bytes:
    """The file, or else its .gz."""
    return plain.read_bytes() if plain.exists() else gzip.decompress(Path(f"{plain}.gz").read_bytes())


def read_lines(plain: Path) -> list[str]:
    return read_data(plain).decode("utf-8-sig").splitlines()
