"""Trains the recurrent models on real data and prints their scores.

Run it with the Python of `scripts/peers recurrent`. Each score is that of the last checkpoint, so the data
that is scored chooses nothing.
"""

import argparse
import gzip
import json
import math
import tempfile
from pathlib import Path
from typing import Any

import per_byte
import recurrent_models as models
import reference
import torch
from torch.nn.functional import cross_entropy

FOUR_BITS = ["--arch=quant_lstm", "--weight-bits=4", "--save-interval=1000"]
SMALL_BILSTM = ["--embed-dim=128", "--hidden-size=96", "--char-dim=16", "--char-filters=3:32,5:32"]
SMALL_BILSTM += ["--char-output-dim=32", "--head-dims=128,128", "--lr=2e-3", "--max-epoch=1"]
CLASSIFIERS = {
    "vowels": ("test", [*FOUR_BITS, "--bidirectional", "--hidden-size=64", "--label-smoothing=0.1"], 3),
    "occupancy": ("test", [*FOUR_BITS, "--label=Occupancy", "--window=10"], 3),
    "sst2": ("valid", ["--arch=bilstm", *SMALL_BILSTM, "--disable-validation"], 1),
}
WORDS, EMBEDDING, HIDDEN, LAYERS, STREAMS, WINDOW, EPOCHS, RATE = 2000, 48, 96, 2, 32, 35, 2, 1e-2


def classify(args: argparse.Namespace, name: str, folder: Path) -> None:
    split, flags, seeds = CLASSIFIERS[name]
    data, scores = args.data.parent / name, []
    for seed in range(1, seeds + 1):
        run = folder / f"{name}-{seed}"
        per_byte.qtool(args, "train", data, *flags, "--seed", seed, "--save-dir", run, "-q")
        scores.append(
            per_byte.qtool(args, "eval", run / "checkpoint_last.bin", data, "--split", split)["accuracy"]
        )
    print(f"| {name} | {', '.join(f'{score:.1f}' for score in scores)} |", flush=True)


def qtool_curve(args: argparse.Namespace, folder: Path) -> list[float]:
    flags = [
        f"--embed-dim={EMBEDDING}",
        f"--hidden-size={HIDDEN}",
        f"--lstm-layers={LAYERS}",
        f"--max-vocab={WORDS}",
    ]
    flags += [
        f"--batch-size={STREAMS}",
        f"--bptt={WINDOW}",
        f"--max-epoch={EPOCHS}",
        f"--lr={RATE}",
        "--keep-last-epochs=9",
    ]
    data = args.data.parent / "ptb"
    per_byte.qtool(
        args, "train", data, "--arch=awd_lstm", *flags, "--disable-validation", "--save-dir", folder, "-q"
    )
    per_byte.qtool(
        args,
        "convert",
        folder / "checkpoint_last.bin",
        "-o",
        folder / "lm.pth",
        "--write-vocab",
        folder / "vocab.json",
    )
    return [
        per_byte.qtool(args, "eval", folder / f"checkpoint{i + 1}.bin", data)["perplexity"]
        for i in range(EPOCHS)
    ]


def fastai_curve(args: argparse.Namespace, words: list[str]) -> list[float]:
    """fastai's own learner, loader, callbacks and schedule, on the same words."""
    import fastai.callback.schedule  # noqa: F401, for fit_one_cycle
    from fastai.data.core import DataLoaders
    from fastai.text.data import LMDataLoader
    from fastai.text.learner import LMLearner

    ids = {word: i for i, word in enumerate(words)}

    def loader(split: str, streams: int) -> Any:
        lines = gzip.decompress((args.data.parent / f"ptb/{split}.txt.gz").read_bytes()).decode().splitlines()
        text = torch.tensor([ids.get(word, 0) for line in lines for word in ["xxbos", *line.split()]])
        return LMDataLoader([text], bs=streams, seq_len=WINDOW)

    def loss(logits: Any, targets: Any) -> Any:
        return cross_entropy(
            logits.as_subclass(torch.Tensor).flatten(0, 1), targets.as_subclass(torch.Tensor).flatten()
        )

    torch.manual_seed(1)
    torch.set_num_threads(args.threads)
    model = models.awd_lstm(len(words), EMBEDDING, HIDDEN, LAYERS, drop_mult=1)
    learner = LMLearner(DataLoaders(loader("train", STREAMS), loader("valid", 16)), model, loss_func=loss)
    with learner.no_logging():
        learner.fit_one_cycle(EPOCHS, RATE)
    return [math.exp(valid) for _, valid in learner.recorder.values]


def main() -> None:
    parser = reference.argument_parser(__doc__)
    parser.add_argument("work", nargs="*", default=[*CLASSIFIERS, "ptb"])
    args = parser.parse_args()
    for name in args.work:
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            if name in CLASSIFIERS:
                classify(args, name, folder)
                continue
            ours = qtool_curve(args, folder)
            theirs = fastai_curve(args, json.loads((folder / "vocab.json").read_text()))
            for epoch, (a, b) in enumerate(zip(ours, theirs, strict=True), 1):
                print(f"| ptb, epoch {epoch} | {a:.1f} | fastai: {b:.1f} | {a / b:.3f} |", flush=True)


if __name__ == "__main__":
    main()
