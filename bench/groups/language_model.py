"""Language models read a prompt, and generate, in one stream. Only the row of start-up counts loading."""

import functools
import json
import re
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from groups import budgets
from groups.footprint import allowance, memory_row, start_up_row
from groups.llama_cpp import llama_quantize
from harness import machine
from harness.processes import Failure, run, started
from harness.rows import Row, Sample, Samples, Side, once, timed
from harness.setup import Setup, cached, peer, pretrained

ONE_TOKEN = " the"
UNIT = "tokens/s"
RECIPES = {
    "int4": "int4",
    "pq2": "encoding: pq, block_size: 4, centroids: 256",
    "pq4": "encoding: pq, block_size: 2, centroids: 256",
}
# Llama 3.2 1B's layers. With SmolLM2's vocabulary they have 1.07 billion weights.
BILLION = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
SMOLLM2_CACHED_VALUES, BILLION_CACHED_VALUES = 30 * 2 * 192, 16 * 2 * 512  # for each token

# Of llama-bench. Its defaults for repacking the weights and for the size of a batch were the fastest.
SETTINGS = {", flash attention": ["-fa", "1"], "": ["-fa", "0"]}
DEEP_SETTINGS = {", keys in 8 bits": ["-fa", "0", "-ctk", "q8_0"]}

File = Callable[[], Path]


@dataclass(frozen=True)
class Work:
    """The speed is that of the generated tokens, or else of the prompt."""

    prompt: int
    generated: int


PROMPT, GENERATION, BRIEF, DEEP = Work(512, 0), Work(0, 128), Work(0, 24), Work(4096, 64)


def smollm2(setup: Setup, encoding: str) -> Path:
    source = functools.partial(pretrained, "smollm2")
    if encoding == "trellis":
        return budgets.for_timing(setup, "smollm2", "3.25")
    if encoding == "f32":
        return cached(
            "smollm2-f32.bin", lambda path: run(setup.command("convert", source(), "--dtype=f32", "-o", path))
        )
    return setup.quantized(f"smollm2-{encoding}", source, RECIPES[encoding])


def smollm2_gguf(setup: Setup, kind: str) -> Path:
    """Its Q4_0 is at its fastest: otherwise llama-quantize would keep the token table in 8 bits."""

    def make(path: Path) -> None:
        dense = path.with_name("f16.gguf")
        run(setup.command("convert", pretrained("smollm2"), "--dtype=f16", "-o", dense))
        llama_quantize(setup, dense, path, kind, *(["--pure"] if kind == "Q4_0" else []))

    return cached(f"smollm2-{kind}.gguf", make)


def billion(setup: Setup, encoding: str, bits: int) -> Path:
    def make(path: Path) -> None:
        setup.call("formats", "random_llama.write", smollm2(setup, encoding), BILLION, bits, path)

    return cached(f"billion-{encoding}.bin", make)


def billion_gguf(setup: Setup) -> Path:
    """The same codes, as Q4_0."""
    return cached(
        "billion-Q4_0.gguf", lambda path: run(setup.command("convert", billion(setup, "int4", 4), "-o", path))
    )


def qtool(setup: Setup, label: str, file: File, work: Work) -> Side:
    """A prompt is timed from outside. Generating is timed from the first token on, as `-v` reports it."""

    def start() -> Samples:
        lengths = [f"--{limit}-new-tokens={work.generated + 1}" for limit in ("min", "max")]
        with started(
            [setup.qtool, "generate", file(), *lengths, "-v", f"--threads={setup.threads}"]
        ) as process:
            process.ask([ONE_TOKEN * (1 if work.generated else work.prompt)])
            while True:
                _, seconds = process.ask([ONE_TOKEN * max(work.prompt, 1)])
                tokens, milliseconds = re.findall(r"(\d+) more in ([\d.]+) ms", process.read_errors())[-1]
                if int(tokens) < work.generated:
                    raise Failure(f"qtool generated fewer than {work.generated} tokens")
                speed = 1000 * int(tokens) / float(milliseconds) if work.generated else work.prompt / seconds
                traffic = 0 if work.prompt else speed * file().stat().st_size
                yield Sample(speed, traffic=traffic, megabytes=process.peak_megabytes())

    return Side(label, start)


def llama_cpp(setup: Setup, kind: str, file: File, work: Work) -> list[Side]:
    """A side for each setting that is the fastest somewhere. A long context is filled only once."""
    is_deep = work.prompt and work.generated

    def side(label: str, flags: list[str]) -> Side:
        def sample() -> Sample:
            command = [peer("llama.cpp-native", "llama-bench"), "-m", file(), "-t", setup.threads, *flags]
            sizes = ["-p", 0, "-d", work.prompt] if work.generated else ["-p", work.prompt]
            output = run(
                [*command, *sizes, "-n", work.generated, "-r", 3 if is_deep else 1, "-o", "json"]
            ).output
            return Sample(statistics.median(json.loads(output)[0]["samples_ts"]))

        return (once if is_deep else timed)(f"llama.cpp {kind}{label}", sample, is_peer=True)

    return [
        side(label, flags) for label, flags in (SETTINGS | DEEP_SETTINGS if is_deep else SETTINGS).items()
    ]


def on_smollm2(setup: Setup, encoding: str, work: Work) -> Side:
    label = "qtool float32" if encoding == "f32" else f"qtool {encoding}"
    return qtool(setup, label, functools.partial(smollm2, setup, encoding), work)


def peers_on_smollm2(setup: Setup, kind: str, work: Work) -> list[Side]:
    return llama_cpp(setup, kind, functools.partial(smollm2_gguf, setup, kind), work)


def row(name: str, work: str, ours: Side, theirs: list[Side], target: float | None = None) -> Row:
    return Row(name, work, UNIT, ours, theirs[0], theirs[1:], target=target)


def generation_rows(setup: Setup) -> list[Row]:
    ours = {encoding: on_smollm2(setup, encoding, GENERATION) for encoding in ["trellis", "f32", *RECIPES]}
    q4_0, q4_k_m = (peers_on_smollm2(setup, kind, GENERATION) for kind in ("Q4_0", "Q4_K_M"))
    work, dense, pq_target = "SmolLM2 generating", [ours["f32"]], machine.target(2.5, 1.5)
    trellis = f"{work}, `trellis` at 3.25 bits"
    allowed = allowance(
        lambda: smollm2(setup, "trellis"), lambda: GENERATION.generated * SMOLLM2_CACHED_VALUES
    )
    return [
        row(
            "generate-trellis-f32",
            trellis,
            ours["trellis"],
            dense,
            machine.target(4, 3),
        ),
        row("generate-trellis-llama", trellis, ours["trellis"], q4_k_m, machine.target(1.5, 1)),
        memory_row("generate", trellis, ours["trellis"], allowed),
        row("generate-pq2", f"{work}, `pq` at 2 bits, in blocks of 4", ours["pq2"], dense, pq_target),
        row("generate-pq4", f"{work}, `pq` at 4 bits, in blocks of 2", ours["pq4"], dense, pq_target),
        row("generate-int4", f"{work}, `int4`", ours["int4"], q4_0),
        start_up_row(setup, "smollm2", "SmolLM2, `trellis`", lambda: smollm2(setup, "trellis")),
    ]


def prompt_rows(setup: Setup) -> list[Row]:
    theirs = peers_on_smollm2(setup, "Q4_0", PROMPT)

    def prompt_row(encoding: str, title: str, target: float | None = None) -> Row:
        work = f"SmolLM2 reading {PROMPT.prompt} tokens, {title}"
        return row(f"prompt-{encoding}", work, on_smollm2(setup, encoding, PROMPT), theirs, target)

    return [
        prompt_row("trellis", "`trellis` at 3.25 bits", machine.target(1.5, 1.1)),
        prompt_row("int4", "`int4`"),
        prompt_row("pq2", "`pq` at 2 bits"),
        prompt_row("f32", "float32"),
    ]


def context_rows(setup: Setup) -> list[Row]:
    deep = setup.size(DEEP, trial=Work(32, 4))
    work = f"SmolLM2 generating at a context of {deep.prompt:,}, `int4`"
    ours, theirs = on_smollm2(setup, "int4", deep), peers_on_smollm2(setup, "Q4_0", deep)
    allowed = allowance(
        lambda: smollm2(setup, "int4"), lambda: (deep.prompt + deep.generated) * SMOLLM2_CACHED_VALUES
    )
    return [row("context", work, ours, theirs, 1.2), memory_row("context", work, ours, allowed)]


def billion_rows(setup: Setup) -> list[Row]:
    theirs = llama_cpp(setup, "Q4_0", functools.partial(billion_gguf, setup), BRIEF)

    def rows(encoding: str, bits: int, title: str, target: float) -> list[Row]:
        file = functools.partial(billion, setup, encoding, bits)
        ours = qtool(setup, f"qtool {encoding}", file, BRIEF)
        allowed = allowance(file, lambda: BRIEF.generated * BILLION_CACHED_VALUES)
        speed = row(f"billion-{encoding}", f"A billion weights generating, {title}", ours, theirs, target)
        return [speed, memory_row(f"billion-{encoding}", speed.work, ours, allowed)]

    speed, memory = rows("int4", 4, "`int4`", 1.2)
    bandwidth = Row(
        "billion-bandwidth",
        speed.work,
        "GB/s",
        speed.ours,
        machine.limit_side(setup, "the memory's bandwidth"),
        target=0.75,
        figure=lambda sample: sample.traffic / 1e9,
    )
    return [speed, bandwidth, memory, *rows("trellis", 3, "`trellis` at 3 bits", machine.target(1.3, 0.8))]
