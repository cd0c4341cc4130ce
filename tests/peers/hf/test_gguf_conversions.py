"""qtool runs what llama.cpp's converter writes, and follows the vocabularies of real models in its source."""

import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
from conftest import ENVIRONMENTS
from test_gguf import LLAMA, MODELS, ODD_TEXT, TEXT
from test_gguf_running import in_an_empty_folder, rewrite, score  # noqa: F401

SOURCE = ENVIRONMENTS / "llama.cpp-source" / "llama.cpp"
SMALL = {"hidden_size": 32, "n_embd": 32, "n_inner": 128, "head_dim": 8}

pytestmark = pytest.mark.skipif(not SOURCE.is_dir(), reason="run scripts/peers llama.cpp-source")


def save_model(peer: Any, folder: Path, family: str, **settings: Any) -> None:
    torch, transformers = peer("torch"), peer("transformers")
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(family, **settings)
    )
    for weight in model.parameters():
        weight.data += torch.randn_like(weight) * 0.3
    model.save_pretrained(folder)


@pytest.fixture(scope="module")
def folder_with(run, peer, tmp_path_factory) -> Callable[[str], Path]:
    """What qtool makes of a tiny GGUF file with one of those vocabularies."""
    gguf, made = peer("gguf"), {}

    def make(name: str) -> Path:
        if name not in made:
            work = tmp_path_factory.mktemp(name)
            fields = gguf.GGUFReader(SOURCE / "models" / f"ggml-vocab-{name}.gguf").fields
            keys = {key: field.contents() for key, field in fields.items() if key.startswith("tokenizer.")}
            count = len(keys["tokenizer.ggml.tokens"])
            save_model(peer, work / "bare", "llama", **LLAMA | {"hidden_size": 8, "vocab_size": count})
            run("convert", work / "bare", "-o", work / "bare.gguf")
            rewrite(gguf, work / "bare.gguf", work / "a.gguf", keys)
            run("convert", work / "a.gguf", "--to", "hf", "-o", work / "folder")
            made[name] = work / "folder"
        return made[name]

    return make


@pytest.mark.parametrize("name", ["gpt-2", "llama-spm", "llama-bpe", "qwen2", "starcoder"])
def test_a_real_vocabulary_gives_the_recorded_ids(peer, folder_with, name):
    cases = SOURCE / "models" / f"ggml-vocab-{name}.gguf"
    texts = Path(f"{cases}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    recorded = [
        [int(word) for word in line.split()] for line in Path(f"{cases}.out").read_text().splitlines()
    ]
    tokenizer = peer("tokenizers").Tokenizer.from_file(str(folder_with(name) / "tokenizer.json"))
    assert len(texts) > 40
    assert [tokenizer.encode(text, add_special_tokens=False).ids for text in texts] == recorded


def check_conversion(
    run: Any, folder: Path, dtype: str, divergence: float, text: str = ODD_TEXT + TEXT
) -> None:
    command = [sys.executable, "-B", SOURCE / "convert_hf_to_gguf.py", folder, "--outfile", "a.gguf"]
    converted = subprocess.run([*map(str, command), "--outtype", dtype], capture_output=True, text=True)
    assert converted.returncode == 0, converted.stderr[-3000:]
    ours, original = score(run, "a.gguf", "--against", folder, text=text), score(run, folder, text=text)
    assert ours["kl"] < divergence
    assert ours["tokens"] == original["tokens"]
    assert ours["loss"] == pytest.approx(original["loss"], abs=0.1 * divergence**0.5)
    run("diff", folder, "a.gguf", "--keys-only")


# The converter knows a tokenizer by the ids that it gives for a text, and fails on any other.
@pytest.mark.parametrize(
    ("name", "vocabulary", "dtype", "divergence"),
    [
        ("gpt2", "gpt-2", "f32", 1e-6),
        ("llama3", "llama-bpe", "f16", 1e-4),
        ("qwen2", "qwen2", "q8_0", 1e-2),
        ("qwen3", "qwen2", "bf16", 1e-2),
    ],
)
def test_a_conversion_runs_as_its_folder(
    run, peer, folder_with, tmp_path, name, vocabulary, dtype, divergence
):
    family, _, settings = MODELS[name]
    donor, folder = folder_with(vocabulary), tmp_path / "model"
    settings = {key: SMALL.get(key, value) for key, value in settings.items()}
    count = json.loads((donor / "config.json").read_text())["vocab_size"]
    save_model(peer, folder, family, vocab_size=count, **settings, **{"n_ctx": 128} if name == "gpt2" else {})
    for path in donor.glob("tokenizer*"):
        (folder / path.name).write_bytes(path.read_bytes())
    check_conversion(run, folder, dtype, divergence)


def test_a_conversion_of_experts_runs_as_its_folder(run, peer, folder_with, tmp_path):
    donor, folder = folder_with("qwen2"), tmp_path / "model"
    settings = LLAMA | {"hidden_size": 16, "num_local_experts": 5, "num_experts_per_tok": 3}
    settings |= {"moe_intermediate_size": 8, "norm_topk_prob": True}
    save_model(
        peer,
        folder,
        "qwen3_moe",
        vocab_size=json.loads((donor / "config.json").read_text())["vocab_size"],
        **settings,
    )
    for path in donor.glob("tokenizer*"):
        (folder / path.name).write_bytes(path.read_bytes())
    check_conversion(run, folder, "f32", 1e-6)


def train_sentencepiece(peer: Any, folder: Path) -> None:
    peer("sentencepiece").SentencePieceTrainer.train(
        sentence_iterator=iter([TEXT, ODD_TEXT]),
        model_prefix=str(folder / "tokenizer"),
        model_type="bpe",
        vocab_size=340,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )


def test_a_conversion_from_sentencepiece_runs_as_its_folder(run, peer, tmp_path):
    folder = tmp_path / "model"
    save_model(peer, folder, "llama", vocab_size=340, **MODELS["llama2"][2])
    train_sentencepiece(peer, folder)
    peer("transformers").LlamaTokenizer.from_pretrained(folder, add_bos_token=True).save_pretrained(folder)
    # Around special tokens and leading spaces, llama.cpp and transformers differ from each other.
    check_conversion(run, folder, "f32", 1e-6, TEXT)
