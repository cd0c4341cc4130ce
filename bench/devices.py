"""Times training on a GPU, in each precision, and on two ranks of the processor.

xlnet      a step of XLNet at large size, beside transformers on the same card (needs both installed)
reference  the reference recipe on the GPU, with its scores
ranks      the reference model on two ranks of one thread, beside one
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import pretrained_speed
import reference

LARGE = {"d_model": 1024, "n_layer": 24, "n_head": 16, "d_inner": 4096, "vocab_size": 32_000}
PRECISIONS = {"float32": [], "bf16": ["--bf16"], "fp16": ["--fp16"]}
TOKENS, BATCH, STEPS, WARM_UP = 384, 16, 12, 4


def events(*command: object) -> list[dict[str, Any]]:
    output = subprocess.run([*map(str, command), "--json", "-q"], check=True, stdout=subprocess.PIPE).stdout
    return [json.loads(line) for line in output.splitlines()]


def speed(log: list[dict[str, Any]]) -> float:
    updates = [event["tokens_per_second"] for event in log if event["event"] == "update"]
    return float(statistics.median(updates[WARM_UP:]))


def transformers_speed(folder: Path, halves: bool) -> float:
    import torch
    import transformers

    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder).cuda().train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
    ids = torch.randint(pretrained_speed.WORDS, (BATCH, TOKENS), device="cuda")
    seconds = []
    for _ in range(STEPS):
        start = time.perf_counter()
        with torch.autocast("cuda", torch.bfloat16, enabled=halves):
            loss = model(ids, token_type_ids=ids % 2, labels=ids[:, 0] % 2, use_mems=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return BATCH * TOKENS / statistics.median(seconds[WARM_UP:])


def xlnet(args: argparse.Namespace, folder: Path) -> None:
    pretrained_speed.make_model("xlnet", folder, LARGE)
    pretrained_speed.write_table(folder / "train.tsv", TOKENS, BATCH * STEPS)
    words = pretrained_speed.qtool_words(folder / "train.tsv", folder, TOKENS, BATCH)
    ours = {
        name: speed(events(args.qtool, *words, "--device=cuda", *flag)) for name, flag in PRECISIONS.items()
    }
    for name, rate in ours.items():
        print(f"qtool {name}: {rate:.0f} tokens/s, {rate / ours['float32']:.2f} times float32", flush=True)
    for name in ("float32", "bf16"):
        rate = transformers_speed(folder, name == "bf16")
        print(f"transformers {name}: {rate:.0f} tokens/s; qtool is {ours[name] / rate:.2f} times as fast")


def recipe(args: argparse.Namespace) -> list[object]:
    return [
        args.qtool,
        "train",
        args.data,
        *reference.VOCABULARY,
        *reference.MODEL,
        *reference.OPTIMIZER,
        *reference.SCHEDULE,
    ]


def reference_recipe(args: argparse.Namespace, folder: Path) -> None:
    for name, flag in PRECISIONS.items():
        start = time.perf_counter()
        log = events(
            *recipe(args),
            *reference.NOISE,
            *flag,
            "--device=cuda",
            "--max-epoch=8",
            "--save-dir",
            folder / name,
        )
        seconds = time.perf_counter() - start
        scoring = [args.qtool, "eval", folder / name / "checkpoint_best.bin", args.data, "--device=cuda"]
        perplexity, bleu = events(*scoring)[0]["perplexity"], events(*scoring, "--split=test")[0]["bleu"]
        print(
            f"{name}: {seconds:.0f} s, {speed(log):.0f} tokens/s, "
            f"perplexity {perplexity:.2f}, BLEU {bleu:.1f}",
            flush=True,
        )


def ranks(args: argparse.Namespace, _: Path) -> None:
    command = [
        *recipe(args),
        "--device=cpu",
        "--threads=1",
        "--max-update=12",
        "--log-interval=1",
        "--no-save",
        "--disable-validation",
    ]
    rounds = [
        [speed(events(*command, flag)) for flag in ("--update-freq=2", "--distributed-world-size=2")]
        for _ in range(3)
    ]
    one, two = (statistics.median(side) for side in zip(*rounds, strict=True))
    print(
        f"{reference.processor()}: one rank {one:.0f} tokens/s, two {two:.0f}; {two / one:.2f} times as fast"
    )


def main() -> None:
    parts = {"xlnet": xlnet, "reference": reference_recipe, "ranks": ranks}
    parser = reference.argument_parser(__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("part", choices=parts)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        parts[args.part](args, Path(folder))


if __name__ == "__main__":
    main()
