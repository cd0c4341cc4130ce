"""Gemma and Phi-3 in GGUF: their tokenizers, images, and llama.cpp's own conversions."""

import json
import shutil
from pathlib import Path
from typing import Any

import pytest
from test_gguf import (  # noqa: F401
    GEMMA,
    MODELS,
    TEXT,
    YARN,
    llama,
    loss_of,
    save_tokenizer,
    their_loss,
    tiny,
)
from test_gguf_conversions import SOURCE, check_conversion, save_model, train_sentencepiece
from test_gguf_running import in_an_empty_folder, score  # noqa: F401

# ruff: noqa: F811


def ids_three_ways(run: Any, peer: Any, llama: Any, folder: Path, text: str) -> list[list[int]]:
    """Those of the folder, of llama.cpp, and of the folder that the file becomes."""
    run("convert", folder, "-o", "a.gguf")
    run("convert", "a.gguf", "--to", "hf", "-o", "back")
    Path("odd.txt").write_text(text)
    theirs = json.loads(llama("tokenize", "-m", "a.gguf", "-f", "odd.txt", "--ids", "--no-escape").stdout)
    first, last = (peer("transformers").AutoTokenizer.from_pretrained(each) for each in (folder, "back"))
    return [first(text).input_ids, theirs, last(text).input_ids]


def test_gemma_has_a_tab_for_a_byte_and_added_runs_of_spaces(run, peer, tiny, llama, tmp_path):
    folder = shutil.copytree(tiny("gemma2")[0], tmp_path / "model")
    model = json.loads((folder / "tokenizer.json").read_text())["model"]
    names = ["\t" if name == "<0x09>" else name for name in model["vocab"]] + ["▁▁", "<bos>", "<eos>"]
    merges = [tuple(pair) for pair in model["merges"]] + [("▁", "▁")]
    vocabulary = {name: index for index, name in enumerate(names)}
    tokenizer = peer("transformers").GemmaTokenizer(vocabulary, merges, add_bos_token=True)
    tokenizer.add_tokens([peer("tokenizers").AddedToken("▁▁", normalized=False)])
    tokenizer.save_pretrained(folder)
    ours, theirs, back = ids_three_ways(run, peer, llama, folder, "a\tb   ? " + TEXT)
    assert ours == theirs == back
    assert {vocabulary["\t"], vocabulary["▁▁"]} < set(ours)
    types = peer("gguf").GGUFReader("a.gguf").fields["tokenizer.ggml.token_type"].contents()
    assert types[vocabulary["▁▁"]] == peer("gguf").TokenType.NORMAL, "llama.cpp would print the marks"


def test_phi_3_s_tokens_take_the_spaces_after_them(run, peer, tiny, llama, tmp_path):
    tk, folder = peer("tokenizers"), shutil.copytree(tiny("phi3")[0], tmp_path / "model")
    tokenizer = tk.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(["<unk>", "<|endoftext|>"])
    stripping = ["</s>", "<extra>", "<|user|>"]
    tokenizer.add_special_tokens([tk.AddedToken(name, rstrip=True, normalized=False) for name in stripping])
    tokenizer.save(str(folder / "tokenizer.json"))
    ours, theirs, back = ids_three_ways(
        run, peer, llama, folder, "<|user|>\nThe</s>  lazy<|endoftext|>\n dogs"
    )
    assert ours == theirs == back
    tokenizer.add_special_tokens(["<|end|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    assert "rstrip" in run("convert", folder, "-o", "b.gguf", status=1).stderr


def test_a_gemma_3_that_reads_images_goes_as_its_language_model(run, peer, llama, tmp_path):
    transformers, folder = peer("transformers"), tmp_path / "model"
    vision = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.Gemma3Config(
        text_config={**GEMMA, "num_hidden_layers": 6, "vocab_size": 384, "initializer_range": 0.1},
        vision_config={**vision, "image_size": 4, "patch_size": 2},
        mm_tokens_per_image=1,
    )
    peer("torch").manual_seed(0)
    model = transformers.Gemma3ForConditionalGeneration(config).eval()
    model.save_pretrained(folder)
    tokenizer = save_tokenizer(peer("tokenizers"), "sentencepiece", folder)
    assert "only the language model" in run("convert", folder, "-o", "a.gguf").stderr
    assert their_loss(llama, tmp_path / "a.gguf") == pytest.approx(loss_of(model, tokenizer), abs=1e-3)
    assert score(run, "a.gguf", "--against", folder)["kl"] < 1e-6

    run("quantize", folder, "--bits=7", "--calibration-tokens=500", "-o", "b.gguf")
    tensors = peer("gguf").GGUFReader("b.gguf").tensors
    assert 6.7 < 8 * sum(each.n_bytes for each in tensors) / sum(each.n_elements for each in tensors) <= 7

    Path("own.txt").write_text(TEXT)
    run("train", "own.txt", "--finetune-from-model", folder, "--max-update=1", "--save-dir", "run")
    run("convert", "run/checkpoint_last.bin", "--to=hf", "-o", "tuned")
    tuned, report = type(model).from_pretrained("tuned", output_loading_info=True)
    assert not any(report.values())
    for name, weight in tuned.named_parameters():
        assert weight.equal(model.get_parameter(name)) == ("language_model" not in name), name


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("gemma2", {"query_pre_attn_scalar": 24}, "query_pre_attn_scalar is 24"),
        ("gemma2", {"final_logit_softcapping": None}, "final_logit_softcapping"),
        ("gemma2", {"hidden_activation": "gelu"}, "hidden_activation"),
        ("gemma2", {"layer_types": ["full_attention", "sliding_attention"]}, "layer_types"),
        ("gemma3", {"rope_parameters": {"full_attention": YARN}}, "YaRN"),
        ("yarn", {"rope_scaling": YARN | {"beta_fast": 8}}, "beta_fast"),
    ],
)
def test_what_llama_cpp_would_compute_otherwise_is_refused(run, tiny, tmp_path, name, changes, cause):
    folder = shutil.copytree(tiny(name)[0], tmp_path / "model")
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    assert cause in run("convert", folder, "-o", "a.gguf", status=1).stderr


@pytest.mark.skipif(not SOURCE.is_dir(), reason="run scripts/peers llama.cpp-source")
@pytest.mark.parametrize("name", ["gemma3", "phi3"])
def test_llama_cpp_s_conversion_runs_as_its_folder(run, peer, tmp_path, name):
    family, _, settings = MODELS[name]
    folder = tmp_path / "model"
    save_model(peer, folder, family, vocab_size=340, **settings)
    train_sentencepiece(peer, folder)
    kind = peer("transformers").LlamaTokenizer
    kind.from_pretrained(folder, add_bos_token=True, add_prefix_space=name == "phi3").save_pretrained(folder)
    check_conversion(run, folder, "f32", 1e-6, TEXT)
