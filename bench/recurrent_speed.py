"""Times a training update of each recurrent model in qtool and in its peers, in turn, on the same cores.

Run it with the Python of `scripts/peers recurrent`. An update is the forward pass with its dropouts, the
backward pass and Adam. Each time is the median of the updates after a warm-up, in the best of the rounds.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import recurrent_models as models
import reference
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

WORDS = [f"w{i}" for i in range(9996)]
SERIES = ["--arch=quant_lstm", "--hidden-size=20", "--weight-bits=4", "--batch-size=64"]
AWD = ["--arch=awd_lstm", "--batch-size=20", "--bptt=70", "--min-freq=1"]
BILSTM = ["--arch=bilstm", "--char-output-dim=0", "--embed-dim=512", "--batch-size=32", "--max-vocab=1000"]
# The data, qtool's flags, its updates of warm-up and in all, and the peers.
WORK = {
    "quant_lstm": ("series.csv", SERIES, 310, 700, ["Brevitas", "Brevitas with its JIT", "PyTorch, float"]),
    "awd_lstm": ("text.txt", AWD, 1, 5, ["fastai"]),
    "bilstm": ("sentences.tsv", BILSTM, 1, 6, ["PyTorch, packed"]),
}


def sentence(rng: random.Random) -> str:
    return " ".join(rng.choices(WORDS[:996], k=rng.randint(14, 18)))  # with its two marks, 16 to 20 tokens


def write_data(folder: Path) -> None:
    rng = random.Random(1)
    rows = (
        f"{i // 100},{i // 100 % 2}," + ",".join(f"{rng.gauss(0, 1):.3f}" for _ in range(10))
        for i in range(64000)
    )
    (folder / "series.csv").write_text("\n".join(["sequence,label," + ",".join("abcdefghij"), *rows]))
    (folder / "text.txt").write_text("\n".join(" ".join(rng.sample(WORDS, len(WORDS))) for _ in range(40)))
    # With one batch in all, sorting by length gains nothing over the peer.
    (folder / "sentences.tsv").write_text(
        "text\tlabel\n" + "".join(f"{sentence(rng)}\t{i % 2}\n" for i in range(32))
    )


def qtool_updates(args: argparse.Namespace, data: Path, flags: list[str], updates: int) -> list[Any]:
    command = [args.qtool, "train", data, *flags, f"--max-update={updates}", f"--threads={args.threads}"]
    output = subprocess.run(
        [*command, "--log-interval=1", "--no-save", "--json"], check=True, capture_output=True
    ).stdout
    return [event for event in map(json.loads, output.splitlines()) if event["event"] == "update"]


def qtool_seconds(args: argparse.Namespace, folder: Path, name: str) -> float:
    data, flags, warm_up, updates, _ = WORK[name]
    events = qtool_updates(args, folder / data, flags, updates)[warm_up:]
    return float(statistics.median(event["tokens"] / event["tokens_per_second"] for event in events))


def time_updates(optimizer: Any, loss: Callable[[], Any], warm_up: int, count: int) -> float:
    times = []
    for _ in range(warm_up + count):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
        times.append(time.perf_counter() - start)
    return statistics.median(times[warm_up:])


def warm_series(peer: str) -> tuple[Any, Callable[[], Any]]:
    """The optimizer and the loss, after the four updates that collect the LSTM's thresholds."""
    quantized = peer.startswith("Brevitas")
    model = (
        models.QuantSeries(10, 20, [64, 32, 1], 4) if quantized else models.FloatSeries(10, 20, [64, 32, 1])
    )
    x, y = torch.randn(64, 100, 10), torch.randint(2, (64, 1)).float()
    training = (
        torch.optim.Adam(model.parameters(), fused=True),
        lambda: binary_cross_entropy_with_logits(model(x), y),
    )
    time_updates(*training, 0, 4)
    return training


def time_series(peer: str) -> float:
    return time_updates(*warm_series(peer), 0, 3 if peer.startswith("Brevitas") else 200)


def time_fastai() -> float:
    from fastai.optimizer import Adam

    model = models.awd_lstm(len(WORDS) + 4, 400, 1152, 3, drop_mult=1)
    ids = torch.randint(2, len(WORDS), (20, 71))

    def loss() -> Any:
        logits, raw, dropped = model(ids[:, :-1])
        penalty = 2 * dropped.pow(2).mean() + (raw[:, 1:] - raw[:, :-1]).pow(2).mean()
        return cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten()) + penalty

    return time_updates(Adam(list(model.parameters()), lr=1e-3), loss, 1, 4)


def time_bilstm() -> float:
    rng = random.Random(1)
    model = models.Sentences(["", "", "<SOS>", "<EOS>", *WORDS[:996]], 512, None, 1024, dropout=0.2)
    model.add_head("task", (512, 512, 2))
    texts, labels = [sentence(rng) for _ in range(32)], torch.randint(2, (32,))
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    return time_updates(optimizer, lambda: cross_entropy(model("task", texts), labels), 1, 4)


def peer_seconds(args: argparse.Namespace, peer: str) -> float:
    """In a process of its own, since Brevitas reads BREVITAS_JIT when it is imported."""
    environment = {
        **os.environ,
        "OMP_NUM_THREADS": str(args.threads),
        "BREVITAS_JIT": str(int("JIT" in peer)),
    }
    command = [sys.executable, "-W", "ignore", __file__, "--peer", peer]
    return float(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)


def compare(args: argparse.Namespace, folder: Path, name: str) -> None:
    peers = WORK[name][-1]
    times: dict[str, list[float]] = {who: [] for who in ["qtool", *peers]}
    for _ in range(args.rounds):
        times["qtool"].append(qtool_seconds(args, folder, name))
        for peer in peers:
            times[peer].append(peer_seconds(args, peer))
    ours = min(times["qtool"])
    for peer in peers:
        theirs = min(times[peer])
        print(
            f"| {name} | {1000 * ours:.2f} ms | {peer}: {1000 * theirs:.2f} ms | {theirs / ours:.2f} |",
            flush=True,
        )


def compare_windows(args: argparse.Namespace, folder: Path) -> None:
    """Smaller than the model above, so that enough lengths are drawn."""
    flags = [*AWD, "--embed-dim=128", "--hidden-size=256"]
    costs: dict[bool, list[float]] = {False: [], True: []}
    for varies in [False, True] * args.rounds:
        events = qtool_updates(args, folder / "text.txt", flags + ["--variable-windows"] * varies, 50)[2:]
        seconds = sum(event["tokens"] / event["tokens_per_second"] for event in events)
        costs[varies].append(seconds / sum(event["tokens"] for event in events))
    print(f"Windows of random length cost {min(costs[True]) / min(costs[False]):.3f} times as much per token")


def main() -> None:
    parser = reference.argument_parser(__doc__)
    parser.add_argument("work", nargs="*", default=[*WORK, "windows"])
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--peer", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.peer:
        print(
            {"fastai": time_fastai, "PyTorch, packed": time_bilstm}.get(
                args.peer, lambda: time_series(args.peer)
            )()
        )
        return
    print(f"{reference.processor()}, {args.threads} threads")
    with tempfile.TemporaryDirectory() as folder:
        write_data(Path(folder))
        for name in args.work:
            if name == "windows":
                compare_windows(args, Path(folder))
            else:
                compare(args, Path(folder), name)


if __name__ == "__main__":
    main()
