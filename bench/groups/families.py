"""Each family, in float32, answers one short input and a large batch: through the command, C and Python.

The models are small, so that they hide no cost of opening, tokenizing or batching. The command is timed as a
whole process, beside a peer that loads the model and answers, but has done its imports. The other fronts and
their peers have the model loaded.
"""

import csv
import functools
import io
import json
import random
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from groups import recurrent
from harness import reference
from harness.processes import run
from harness.rows import Row, Sample, Side, timed
from harness.setup import KEEP_MEMORY, THIS_PYTHON, Setup, SharedWorker, cached, pretrained

PROMPT_WORDS, TOKENS, PROMPTS, ROWS = 5, 16, 64, 256
STEPS, FEATURES = 100, "abcdefghij"
GREEDY = {"beam": 1, "min_new_tokens": TOKENS, "max_new_tokens": TOKENS}

SIZES = {"hidden_size": 384, "num_hidden_layers": 4, "num_attention_heads": 6}
ENCODER = {**SIZES, "intermediate_size": 1536}
DECODER = {**SIZES, "intermediate_size": 1024, "num_key_value_heads": 2, "head_dim": 64}
DECODER |= {"tie_word_embeddings": True}
# The settings, and whose tokenizer the model takes.
GENERATORS = {"gpt2": (SIZES, "gpt2")} | dict.fromkeys(
    ("llama", "mistral", "qwen2", "qwen3"), (DECODER, "smollm2")
)
CLASSIFIERS = {
    "bert": (ENCODER, "bert"),
    "roberta": (ENCODER, "roberta"),
    "xlm-roberta": (ENCODER, "t5-small"),
    "distilbert": ({**SIZES, "hidden_dim": 1536}, "sst2"),
    "xlnet": ({"d_model": 384, "n_layer": 4, "n_head": 6, "d_inner": 1536}, "t5-small"),
}
FAIRSEQ_LM = (
    "--arch=transformer_lm --decoder-layers=4 --decoder-embed-dim=384 --decoder-ffn-embed-dim=1536 "
    "--decoder-attention-heads=6 --share-decoder-input-output-embed --sample-break-mode=eos --max-tokens=64"
)
AWD_WORDS, AWD_EMBEDDING, AWD_HIDDEN, AWD_LAYERS = 5000, 200, 512, 3
SERIES_HIDDEN, BILSTM_EMBEDDING, BILSTM_HIDDEN = 32, 300, 256


@dataclass(frozen=True)
class Peer:
    label: str
    environment: str
    loader: str  # of peers/answering.py
    arguments: list[object] = field(default_factory=list)  # after the model's path
    model: Callable[[], Path] | None = None  # if it is not qtool's


@dataclass(frozen=True)
class Family:
    name: str
    model: Callable[[], Path]
    inputs: Callable[[int], list[Any]]  # so many prompts, texts or sequences
    peers: list[Peer]
    search: dict[str, int] | None = None  # of a model that generates

    @property
    def verb(self) -> str:
        return "generate" if self.search else "predict"


def sentences(setup: Setup, language: str, count: int) -> list[str]:
    return reference.read_lines(setup.data / f"test.{language}")[:count]


def prompts(setup: Setup, count: int) -> list[str]:
    return [" ".join(line.split()[:PROMPT_WORDS]) for line in sentences(setup, "en", count)]


def text_rows(setup: Setup, count: int) -> list[dict[str, str]]:
    return [{"text": line} for line in sentences(setup, "en", count)]


def series_rows(count: int) -> list[dict[str, float]]:
    rng = random.Random(1)
    steps = range(count * STEPS)
    return [{"sequence": i // STEPS, **{name: round(rng.gauss(0, 1), 3) for name in FEATURES}} for i in steps]


def as_array(rows: list[dict[str, float]]) -> str:
    steps = [[row[name] for name in FEATURES] for row in rows]
    return json.dumps([steps[first : first + STEPS] for first in range(0, len(steps), STEPS)])


def as_csv(rows: list[dict[str, object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([rows[0], *(row.values() for row in rows)])
    return text.getvalue()


def trained(
    setup: Setup, name: str, data: Callable[[], Path], flags: str, *export: str
) -> Callable[[], Path]:
    """For one update."""
    file = "model.pt" if export else "model.bin"

    def make(folder: Path) -> None:
        folder.mkdir()
        until = ["--max-update=1", "--disable-validation", "--save-dir", folder.with_name("run")]
        run(setup.command("train", data(), *shlex.split(flags), *until))
        last = folder.with_name("run") / "checkpoint_last.bin"
        run(setup.command("convert", last, "--weights-only", *export, "-o", folder / file))

    return lambda: cached(f"family-{name}", make) / file


def english(setup: Setup) -> Path:
    return setup.unpacked("multi30k/train.en")


def transformers_families(setup: Setup) -> list[Family]:
    def model(name: str) -> Path:
        def make(path: Path) -> None:
            settings, tokenizer = (GENERATORS | CLASSIFIERS)[name]
            like = pretrained(tokenizer, with_weights=False)
            setup.call(
                "runtimes", "answering.make_transformer", name, settings, name in GENERATORS, like, path
            )

        return cached(f"family-{name}", make)

    def graph(name: str) -> Path:
        return cached(
            f"family-{name}-onnx",
            lambda path: setup.call("runtimes", "answering.export_onnx", model(name), path),
        )

    def generator(name: str) -> Family:
        peer = Peer("transformers", "runtimes", "transformers_generator", [TOKENS])
        return Family(name, lambda: model(name), functools.partial(prompts, setup), [peer], GREEDY)

    def classifier(name: str) -> Family:
        peers = [
            Peer("transformers", "runtimes", "transformers_classifier"),
            Peer("ONNX Runtime", "runtimes", "onnx_classifier", model=lambda: graph(name)),
        ]
        return Family(name, lambda: model(name), functools.partial(text_rows, setup), peers)

    return [*map(generator, GENERATORS), *map(classifier, CLASSIFIERS)]


def fairseq_families(setup: Setup) -> list[Family]:
    whole = PROMPT_WORDS + TOKENS  # fairseq's lengths include the prompt
    return [
        Family(
            "transformer",
            lambda: setup.reference_model,
            functools.partial(sentences, setup, "de"),
            [
                Peer(
                    "fairseq", "fairseq", "fairseq", [{"source_lang": "de", "target_lang": "en"}, {"beam": 5}]
                )
            ],
            {"beam": 5},
        ),
        Family(
            "transformer_lm",
            trained(setup, "transformer_lm", lambda: english(setup), FAIRSEQ_LM, "--to=fairseq"),
            functools.partial(prompts, setup),
            [Peer("fairseq", "fairseq", "fairseq", [{}, {"beam": 1, "min_len": whole, "max_len_b": whole}])],
            GREEDY,
        ),
    ]


def recurrent_families(setup: Setup) -> list[Family]:
    def series(name: str, label: str, more: str = "") -> Family:
        flags = f"--arch={name} --hidden-size={SERIES_HIDDEN} {more}"
        peer = Peer(label, "recurrent", "series", [name == "quant_lstm", SERIES_HIDDEN, FEATURES])
        return Family(
            name, trained(setup, name, lambda: recurrent.data("series.csv"), flags), series_rows, [peer]
        )

    awd_flags = (
        f"--arch=awd_lstm --max-vocab={AWD_WORDS} --embed-dim={AWD_EMBEDDING} --hidden-size={AWD_HIDDEN} "
        f"--lstm-layers={AWD_LAYERS} --batch-size=2"
    )
    bilstm_flags = f"--arch=bilstm --embed-dim={BILSTM_EMBEDDING} --hidden-size={BILSTM_HIDDEN}"
    awd_sizes = [AWD_WORDS, AWD_EMBEDDING, AWD_HIDDEN, AWD_LAYERS]
    return [
        series("lstm", "PyTorch"),
        series("quant_lstm", "Brevitas", "--weight-bits=4"),
        Family(
            "awd_lstm",
            trained(setup, "awd_lstm", lambda: english(setup), awd_flags),
            functools.partial(prompts, setup),
            [Peer("fastai", "recurrent", "awd_lstm", [awd_sizes, TOKENS])],
            GREEDY,
        ),
        Family(
            "bilstm",
            trained(setup, "bilstm", lambda: setup.data_set("sst2/valid.tsv.gz"), bilstm_flags),
            functools.partial(text_rows, setup),
            [Peer("PyTorch", "recurrent", "bilstm", [BILSTM_EMBEDDING, BILSTM_HIDDEN])],
        ),
    ]


def size_rows(
    setup: Setup, workers: Callable[[str, bool], SharedWorker], family: Family, size: str
) -> list[Row]:
    count = 1 if size == "one" else PROMPTS if family.search else ROWS
    search = family.search or {}

    def inputs_file(ending: str, text: Callable[[list[Any]], str]) -> Path:
        path = setup.scratch / f"{family.name}-{size}.{ending}"
        path.write_text(text(family.inputs(count)))
        return path

    def command() -> Sample:
        if family.search:
            flags = [f"--{name.replace('_', '-')}={value}" for name, value in search.items()]
            words = [*flags, "--input", inputs_file("txt", "\n".join)]
        else:
            words = [inputs_file("csv", as_csv)]
        return Sample(1000 * run(setup.command(family.verb, family.model(), *words)).seconds)

    def from_c() -> Sample:
        inputs, loading = family.inputs(count), json.dumps({"threads": setup.threads})
        words = [setup.program("bench_calls"), family.model(), loading, family.verb, json.dumps(search)]
        finished = run([*words, *inputs]) if family.search else run(words, text=json.dumps(inputs))
        return Sample(**json.loads(finished.output))

    def in_python(peer: Peer, counts_loading: bool, text: Callable[[list[Any]], str] = json.dumps) -> Side:
        def arguments() -> list[object]:
            loading = [(peer.model or family.model)(), *peer.arguments]
            return [peer.loader, loading, inputs_file("json", text), counts_loading]

        is_peer = peer.loader != "qtool"
        samples = functools.partial(workers(peer.environment, is_peer).samples, "milliseconds", arguments)
        return Side(peer.label, samples, is_peer)

    loaded, loading = ([in_python(peer, counts) for peer in family.peers] for counts in (False, True))
    fronts = {
        "command": (timed(f"qtool {family.name}", command), loading),
        "c": (timed("from C", from_c), loaded),
        "python": (
            in_python(Peer("from Python", THIS_PYTHON, "qtool", [family.verb, search]), False),
            loaded,
        ),
    }
    if family.inputs is series_rows:
        with_numpy = Peer("from NumPy", "recurrent", "qtool", [family.verb, search])
        ours, *theirs = (in_python(peer, False, as_array) for peer in (with_numpy, *family.peers))
        fronts["numpy"] = ours, theirs
    work = f"`{family.name}`, {family.verb}, {count} at once"
    return [
        Row(f"family-{family.name}-{size}-{front}", work, "ms", ours, theirs[0], theirs[1:])
        for front, (ours, theirs) in fronts.items()
    ]


def rows(setup: Setup) -> list[Row]:
    @functools.cache
    def workers(environment: str, is_peer: bool) -> SharedWorker:
        library = {"QTOOL_LIBRARY": str(setup.qtool.with_name("libqtool.so"))}
        return SharedWorker(setup, environment, "answering", KEEP_MEMORY if is_peer else library)

    families = [*transformers_families(setup), *fairseq_families(setup), *recurrent_families(setup)]
    return [
        row
        for family in families
        for size in ("one", "batch")
        for row in size_rows(setup, workers, family, size)
    ]
