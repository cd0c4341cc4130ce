"""Mixtures of experts, tiny and random, against transformers and llama.cpp."""

import json
import random
import runpy
import shutil
import subprocess
from pathlib import Path
from typing import Any

import pytest
from test_drawn_models import ABSENT, ROOT, edit, some_of
from test_gguf import TEXT, decoded_tensors, llama, loss_of, save_tokenizer, their_loss  # noqa: F401
from test_gguf_mixes import their_imatrix
from test_gguf_running import in_an_empty_folder, score  # noqa: F401

# ruff: noqa: F811

np = pytest.importorskip("numpy")
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

SIZES = {"vocab_size": 384, "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
MODELS: dict[str, dict[str, Any]] = {
    "mixtral": {"hidden_size": 64, "intermediate_size": 96, "num_local_experts": 5},
    "qwen3_moe": {
        "hidden_size": 64,
        "head_dim": 32,
        "moe_intermediate_size": 32,
        "num_experts": 11,
        "num_experts_per_tok": 3,
        "norm_topk_prob": True,
    },
}
# Edits of config.json that leave the tensors' shapes alone.
EDITS = {
    "rope_parameters": [ABSENT, {"rope_type": "linear", "factor": 2.0}],
    "rms_norm_eps": [ABSENT, 0.1],
    "hidden_act": ["gelu", "relu"],
    "sliding_window": [ABSENT, 3],
    "use_sliding_window": [True],
    "max_window_layers": [1],
    "num_experts_per_tok": [1, 3, 5],
    "norm_topk_prob": [ABSENT, True],
    "output_router_logits": [True],
    "router_aux_loss_coef": [0.7],
}


def save(model: Any, folder: Path, spread: float) -> None:
    for name, parameter in model.named_parameters():
        torch.nn.init.normal_(parameter, "norm.weight" in name, spread)
    model.eval().save_pretrained(folder)


@pytest.fixture(scope="module", params=MODELS)
def mixture(request, peer, tmp_path_factory) -> tuple[Path, Any, Any]:
    """A folder, its model and its tokenizer."""
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp(request.param)
    config = transformers.AutoConfig.for_model(request.param, **SIZES, **MODELS[request.param])
    model = transformers.AutoModelForCausalLM.from_config(config)
    save(model, folder, 0.12)
    return folder, model, save_tokenizer(peer("tokenizers"), "qwen2", folder)


@pytest.mark.parametrize("seed", range(16))
def test_logits_gradients_and_cached_decoding(qtool, tmp_path, seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    stem, head = ["Mixtral", "Qwen3Moe"][seed % 2], "CausalLM" if seed < 14 else "SequenceClassification"
    kind = getattr(transformers, f"{stem}For{head}")
    sizes = SIZES | {"vocab_size": 19, "num_hidden_layers": 4, "hidden_size": 8, "intermediate_size": 7}
    sizes |= {"num_experts": draw.choice([5, 33]), "num_experts_per_tok": 2, "moe_intermediate_size": 3}
    shapes = {"decoder_sparse_step": [2], "mlp_only_layers": [[0, 1]], "tie_word_embeddings": [True]}
    shapes |= {"head_dim": [6], "attention_bias": [True]}
    save(kind(kind.config_class(**sizes, **some_of(draw, shapes, 0.4))), tmp_path, 0.4)
    edit(tmp_path / "config.json", some_of(draw, EDITS, 0.5))
    record = runpy.run_path(ROOT / "tests/model/fixtures/make_transformers.py")["record"]
    with torch.enable_grad():
        record(kind.from_pretrained(tmp_path), tmp_path, [9, 4])
    result = subprocess.run(
        [qtool.parent / "test_model_transformers", tmp_path], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    errors = [float(line.split()[-1]) for line in result.stdout.splitlines() if "relative error" in line]
    assert len(errors) == 2
    assert max(errors) < 1e-4


def test_stacked_experts_run_train_and_quantize_as_separate_ones(run, peer, mixture):
    folder, model, _ = mixture
    shutil.copytree(folder, "stacked")
    peer("safetensors.torch").save_file(model.state_dict(), "stacked/model.safetensors", {"format": "pt"})
    assert "cannot_run" not in json.loads(run("inspect", "stacked", "--json").stdout)
    assert score(run, "stacked")["perplexity"] == score(run, folder)["perplexity"]
    Path("data").mkdir()
    for split in ("train", "valid"):
        Path(f"data/{split}.txt").write_text(TEXT)
    for source, name in ((folder, "a"), ("stacked", "b")):
        run("quantize", source, "--preset", "int8", "--no-calibration", "-o", f"{name}.bin")
        flags = ["--max-update", 2, "--tokens-per-sample", 16, "--save-dir", name]
        run("train", "data", "--finetune-from-model", source, *flags)
    for ending in (".bin", "/checkpoint_last.bin"):
        assert score(run, f"a{ending}")["perplexity"] == pytest.approx(score(run, f"b{ending}")["perplexity"])


def test_codes_generate_as_their_values_do_in_transformers(run, mixture):
    folder, _, tokenizer = mixture
    result = run("quantize", folder, "--preset", "int8", "--no-calibration", "--json", "-o", "a.bin")
    for tensor in json.loads(result.stdout)["tensors"]:
        if ".experts." in tensor["name"] or tensor["name"].endswith(".gate.weight"):
            assert (tensor["encoding"]["kind"] == "int") == (".experts." in tensor["name"])
    run("convert", "a.bin", "--to", "hf", "--dtype", "f32", "-o", "decoded")
    ids = torch.tensor([tokenizer.encode("The quick").ids])
    decoded = transformers.AutoModelForCausalLM.from_pretrained("decoded")
    theirs = decoded.generate(ids, max_new_tokens=8, do_sample=False)[0, ids.shape[1] :]
    flags = ["--prompt", "The quick", "--max-new-tokens", 8, "--activation-bits", 16]
    assert tokenizer.decode(theirs.tolist()) in run("generate", "a.bin", *flags).stdout


def test_gguf_computes_the_same_and_becomes_the_folder_again(run, llama, mixture, tmp_path):
    folder, model, tokenizer = mixture
    run("convert", folder, "-o", "a.gguf")
    assert their_loss(llama, tmp_path / "a.gguf") == pytest.approx(loss_of(model, tokenizer), abs=1e-3)
    assert score(run, "a.gguf", "--against", folder)["kl"] < 1e-6
    assert "cannot_run" not in json.loads(run("inspect", "a.gguf", "--json").stdout)
    run("convert", "a.gguf", "--to", "hf", "-o", "back")
    back = transformers.AutoModelForCausalLM.from_pretrained("back")
    assert type(back) is type(model)
    assert loss_of(back, tokenizer) == pytest.approx(loss_of(model, tokenizer), abs=1e-5)


@pytest.mark.parametrize(("source", "size"), [("folder", "--bits=7"), ("a.gguf", "--preset=q5_k_m")])
def test_llama_cpp_runs_stacks_of_our_codes(run, peer, llama, mixture, tmp_path, source, size):
    folder, _, tokenizer = mixture
    run("convert", folder, "-o", "a.gguf")
    Path("text.txt").write_text(TEXT)
    flags = [size, "--calibration", "text.txt", "--allow-collapse"]
    run("quantize", folder if source == "folder" else source, *flags, "-o", "b.gguf")
    stored = [
        {each.name: list(each.shape) for each in peer("gguf").GGUFReader(f"{name}.gguf").tensors}
        for name in "ab"
    ]
    assert stored[0] == stored[1]
    run("convert", "b.gguf", "--to", "hf", "-o", "decoded")
    decoded = transformers.AutoModelForCausalLM.from_pretrained("decoded")
    assert their_loss(llama, tmp_path / "b.gguf") == pytest.approx(loss_of(decoded, tokenizer), abs=0.03)


def test_importance_matrices_agree_with_llama_cpp_s(run, peer, llama, mixture, tmp_path):
    gguf, (folder, _, tokenizer) = peer("gguf"), mixture
    run("convert", folder, "-o", "a.gguf")
    theirs = their_imatrix(llama, tmp_path / "a.gguf", tmp_path / "theirs.gguf", "--chunks", 1)
    Path("start.txt").write_text(tokenizer.decode(tokenizer.encode(TEXT).ids[:64]))
    run("imatrix", folder, "start.txt", "-o", "ours.gguf")
    ours, expected = decoded_tensors(gguf, "ours.gguf"), decoded_tensors(gguf, theirs)
    stacks = [name for name in expected if "_exps" in name]
    assert len(stacks) == 12
    for name in stacks:
        np.testing.assert_allclose(ours[name], expected[name], rtol=0.02, atol=1e-3, err_msg=name)
    llama(
        "quantize", "--imatrix", tmp_path / "ours.gguf", tmp_path / "a.gguf", tmp_path / "b.gguf", "Q4_0", 1
    )
    for output, flags in (("c.gguf", ["--calibration", theirs]), ("d.gguf", ["--no-calibration"])):
        run("quantize", folder, "--preset", "q4_0", *flags, "--allow-collapse", "-o", output)
    exact, *others = (decoded_tensors(gguf, f"{each}.gguf") for each in "acd")
    for name in (each for each in exact if "down_exps" in each):
        squares = expected[f"{name}.in_sum2"][:, None]
        calibrated, plain = ((np.square(each[name] - exact[name]) * squares).sum() for each in others)
        assert calibrated < plain, name


def test_what_llama_cpp_would_compute_otherwise_is_refused(run, mixture):
    shutil.copytree(mixture[0], "model")
    if mixture[1].config.model_type == "qwen3_moe":
        edit(Path("model/config.json"), {"norm_topk_prob": False})
        assert "norm_topk_prob" in run("convert", "model", "-o", "a.gguf", status=1).stderr
    edit(Path("model/config.json"), {"num_experts_per_tok": 12})
    assert "num_experts_per_tok" in run("generate", "model", "--prompt", "a", status=1).stderr
    Path("one.yaml").write_text(r"rules: [{match: '.*\.experts\.1\..*', encoding: Q8_0}]")
    flags = ["--config", "one.yaml", "--no-calibration", "-o", "a.gguf"]
    assert "one type for all the experts" in run("quantize", mixture[0], *flags, status=1).stderr
