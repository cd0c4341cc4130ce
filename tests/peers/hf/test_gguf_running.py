"""qtool runs GGUF files as llama.cpp does, and turns them back into the folders that they came from."""

import json
import shutil
from pathlib import Path
from typing import Any

import pytest
from test_gguf import CONTEXT, MODELS, ODD_TEXT, TEXT, llama, loss_of, their_loss, tiny  # noqa: F401

# ruff: noqa: F811

CHANGES = {
    "llama.expert_used_count": 2,
    "llama.attention.value_length": 32,
    "llama.rope.dimension_count": 32,
    "llama.rope.scaling.type": "yarn",
    "llama.final_logit_softcapping": 30.0,
    "general.architecture": "gemma3n",
    "tokenizer.ggml.pre": "deepseek-coder",
    "tokenizer.ggml.model": "rwkv",
    "tokenizer.ggml.remove_extra_whitespaces": True,
}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rewrite(gguf: Any, source: Path, target: Path, changes: dict[str, Any], **tensors: Any) -> None:
    """With the gguf package's writer. A key that is changed to None is left out."""
    reader = gguf.GGUFReader(source)
    fields = {name: field.contents() for name, field in reader.fields.items() if not name.startswith("GGUF.")}
    fields |= changes
    writer = gguf.GGUFWriter(target, fields.pop("general.architecture"))
    for key, value in fields.items():
        if value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, values in ({each.name: each.data for each in reader.tensors} | tensors).items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def score(run: Any, model: Any, *flags: Any, text: str = ODD_TEXT + TEXT) -> dict[str, Any]:
    Path("text.txt").write_text(text)
    command = ["eval", model, "text.txt", "--context", CONTEXT, "--json", *flags]
    result: dict[str, Any] = json.loads(run(*command).stdout)
    return result


@pytest.mark.parametrize("name", MODELS)
def test_a_file_runs_as_its_folder_and_becomes_it_again(run, peer, tiny, llama, tmp_path, name):
    folder, model, tokenizer = tiny(name)
    run("convert", folder, "-o", "a.gguf")
    ours, original = score(run, "a.gguf", "--against", folder), score(run, folder)
    assert ours["tokens"] == original["tokens"]
    assert ours["perplexity"] == pytest.approx(original["perplexity"], rel=1e-5)
    assert ours["kl"] < 1e-6
    assert "cannot_run" not in json.loads(run("inspect", "a.gguf", "--json").stdout)
    chat = ["--chat", "--prompt", "The quick", "--max-new-tokens", 12]
    assert run("generate", "a.gguf", *chat).stdout == run("generate", folder, *chat).stdout
    # The window of that one became the file's context length.
    rounding = ["--tolerance=2e-7"] if "gemma" in name else []  # GGUF holds each gain with its 1 added
    differences = json.loads(
        run("diff", folder, "a.gguf", "--json", *rounding, status=3 * (name == "mistral")).stdout
    )
    assert not differences["mismatched"] + differences["missing"] + differences["unexpected"]
    assert differences["compared"] == len(model.state_dict())

    run("convert", "a.gguf", "--to", "hf", "-o", "back")
    transformers = peer("transformers")
    back, report = transformers.AutoModelForCausalLM.from_pretrained(
        "back", output_loading_info=True, attn_implementation="eager"
    )
    assert not any(report.values())
    assert loss_of(back, tokenizer) == pytest.approx(loss_of(model, tokenizer), abs=1e-4)
    text = ODD_TEXT + TEXT
    (tmp_path / "odd.txt").write_text(text)
    theirs = json.loads(llama("tokenize", "-m", "a.gguf", "-f", "odd.txt", "--ids", "--no-escape").stdout)
    assert transformers.AutoTokenizer.from_pretrained("back")(text).input_ids == theirs


@pytest.mark.parametrize(("name", "mix"), [("gpt2", "Q4_K_M"), ("llama3", "Q3_K_M"), ("smollm", "IQ4_XS")])
def test_llama_quantizes_files_run_and_decode(run, peer, tiny, llama, tmp_path, name, mix):
    folder, model, tokenizer = tiny(name)
    run("convert", folder, "-o", "a.gguf")
    llama("quantize", "a.gguf", "small.gguf", mix, 1)
    run("convert", "small.gguf", "--to", "hf", "-o", "decoded")
    decoded = peer("transformers").AutoModelForCausalLM.from_pretrained("decoded")
    assert their_loss(llama, tmp_path / "small.gguf") == pytest.approx(loss_of(decoded, tokenizer), abs=0.02)
    assert score(run, "small.gguf", "--against", "decoded")["kl"] < 1e-3
    assert score(run, "small.gguf", "--against", folder)["kl"] > 1e-2
    run("diff", "decoded", "small.gguf")


def test_quantizing_a_file_keeps_its_names_and_uses_data(run, peer, tiny):
    run("convert", tiny("llama3")[0], "-o", "a.gguf")
    Path("own.txt").write_text((ODD_TEXT + TEXT) * 2)
    run("quantize", "a.gguf", "--preset", "q4_0", "--no-calibration", "-o", "plain.gguf")
    run("quantize", "a.gguf", "--preset", "q4_0", "--data", "own.txt", "-o", "calibrated.gguf")
    plain, calibrated = (
        score(run, f"{n}.gguf", "--against", "a.gguf")["kl"] for n in ("plain", "calibrated")
    )
    assert calibrated < 0.8 * plain
    run("diff", "a.gguf", "calibrated.gguf", "--keys-only")

    run("quantize", "a.gguf", "--preset", "int8", "--no-calibration", "-o", "a.bin")
    run("diff", "a.gguf", "a.bin", "--keys-only")
    assert "tokenizer.json" not in run("inspect", "a.bin", "--json").stdout
    run("convert", "a.bin", "--to", "hf", "-o", "decoded")
    assert score(run, "a.bin", "--against", "decoded")["kl"] < 1e-3


def test_keys_that_llama_cpp_can_do_without_may_be_absent(run, peer, tiny, tmp_path):
    folder = tiny("llama2")[0]
    run("convert", folder, "-o", "a.gguf")
    absent = ["attention.key_length", "attention.value_length", "rope.dimension_count", "rope.freq_base"]
    changes: dict[str, Any] = {f"llama.{key}": None for key in [*absent, "rope.scaling.type", "vocab_size"]}
    changes |= {
        f"tokenizer.ggml.{key}": None for key in ("add_bos_token", "add_space_prefix", "bos_token_id")
    }
    rewrite(peer("gguf"), tmp_path / "a.gguf", tmp_path / "b.gguf", changes | {"llama.expert_count": 0})
    assert score(run, "b.gguf")["perplexity"] == score(run, "a.gguf")["perplexity"]


def test_what_would_change_the_function_is_refused_by_name(run, peer, tiny, tmp_path):
    gguf, numpy = peer("gguf"), peer("numpy")
    run("convert", tiny("smollm")[0], "-o", "a.gguf")
    extras = {"rope_freqs.weight": numpy.arange(32, 0, -1, dtype="f4"), "cls.weight": numpy.ones(4, "f4")}
    cases = [({key: value}, {}) for key, value in CHANGES.items()] + [({}, {k: v}) for k, v in extras.items()]
    for changes, tensors in cases:
        rewrite(gguf, tmp_path / "a.gguf", tmp_path / "b.gguf", changes, **tensors)
        key, value = next(iter((changes or tensors).items()))
        for command in (
            ["generate", "b.gguf", "--prompt", "a"],
            ["convert", "b.gguf", "--to=hf", "-o", "no"],
        ):
            assert (value if isinstance(value, str) else key) in run(*command, status=1).stderr
        assert "cannot follow" in json.loads(run("inspect", "b.gguf", "--json").stdout)["cannot_run"]
        run("quantize", "b.gguf", "--preset", "q8_0", "-o", "c.gguf", "--force")


@pytest.mark.parametrize(("low", "high", "original"), [(1, 4, 8192), (2, 16, 100), (1, 1.2, 64)])
def test_llama_3s_scaling_is_found_again(run, tiny, tmp_path, low, high, original):
    folder = shutil.copytree(tiny("llama3")[0], tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    config["rope_parameters"] |= {
        "low_freq_factor": low,
        "high_freq_factor": high,
        "original_max_position_embeddings": original,
    }
    (folder / "config.json").write_text(json.dumps(config))
    run("convert", folder, "-o", "a.gguf")
    assert score(run, "a.gguf", "--against", folder)["kl"] < 1e-6
