"""`quantize --to X`: the real loader opens the result, and computes what qtool said that it would."""

import json
import math
import random
from collections.abc import Callable
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

Run = Callable[..., CompletedProcess[str]]

WORDS, CONTEXT = 96, 256
IDS = torch.randint(2, WORDS, (CONTEXT,), generator=torch.Generator().manual_seed(1))
INPUTS = IDS[None, :-1]

SIZES = {"hidden_size": 128, "num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": 2}
MODELS = {
    "llama": {"model_type": "llama", "intermediate_size": 256, "tie_word_embeddings": True, **SIZES},
    # It has biases and a head of its own, and groups of 128 do not divide it.
    "untied": {"model_type": "llama", "intermediate_size": 192, "attention_bias": True, **SIZES},
    # No group divides this one, so some layers stay dense.
    "odd": {"model_type": "llama", "intermediate_size": 208, **SIZES},
    "mixtral": {"model_type": "mixtral", "intermediate_size": 128, "num_local_experts": 4, **SIZES},
    "gpt2": {"model_type": "gpt2", "n_embd": 128, "n_head": 4, "n_layer": 2},
}


def write_inputs(name: str) -> None:
    """The BF16 folder `dense`, and `data`, whose validation text is IDS."""
    import tokenizers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{i:02}": i for i in range(WORDS)}, "w00"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="w01").save_pretrained("dense")
    torch.manual_seed(0)
    common = {"vocab_size": WORDS, "initializer_range": 0.08, "bos_token_id": None, "eos_token_id": 1}
    config = transformers.AutoConfig.for_model(**MODELS[name], **common)
    transformers.AutoModelForCausalLM.from_config(config).to(torch.bfloat16).save_pretrained("dense")
    Path("data").mkdir()
    for split, ids in (("valid", IDS.tolist()), ("train", random.Random(0).choices(range(2, WORDS), k=2049))):
        Path(f"data/{split}.txt").write_text(" ".join(f"w{i:02}" for i in ids))


def quantize(run: Run, name: str, flags: str) -> Any:
    write_inputs(name)
    how = [*flags.split(), "--data=data", f"--context={CONTEXT}", "--threads=1"]
    return json.loads(run("quantize", "dense", *how, "-o", "out", "--json").stdout.splitlines()[-1])


@torch.no_grad()
def logits_in_transformers(folder: str, dtype: Any = torch.float32) -> Any:
    loader = transformers.AutoModelForCausalLM
    model, keys = loader.from_pretrained(folder, dtype=dtype, output_loading_info=True)
    assert not any(keys.values()), keys
    logits = model(INPUTS).logits.float()
    is_tied = model.get_output_embeddings().weight is model.get_input_embeddings().weight
    assert is_tied == transformers.AutoConfig.from_pretrained("dense").tie_word_embeddings
    return logits


def logits_in_mlx(folder: str) -> Any:
    """It refuses a missing or unexpected key by itself."""
    mx = pytest.importorskip("mlx.core")
    model, _ = pytest.importorskip("mlx_lm.utils").load_model(Path(folder), strict=True)
    model.set_dtype(mx.float32)
    return torch.tensor(model(mx.array(INPUTS.tolist())).tolist())


@torch.no_grad()
def logits_in_gptqmodel(folder: str) -> Any:
    model = pytest.importorskip("gptqmodel").GPTQModel.load(folder, device="cpu", backend="torch")
    return model(INPUTS).logits.float()


def loaded_logits(name: str, flags: str) -> Any:
    if name == "gpt2":  # transformers 5.21 fails on any such model in GPTQ, as it initialises `c_proj.weight`
        return logits_in_gptqmodel("out")
    if "mlx" in flags:
        return logits_in_mlx("out")
    # The kernels of GPTQ and AWQ take 16 bits only, and 4-bit floats are always decoded to BF16.
    takes_float32 = "compressed-tensors" in flags and "fp4" not in flags
    return logits_in_transformers("out", torch.float32 if takes_float32 else "auto")


def divergence(dense: Any, other: Any) -> float:
    """In bits for each token."""
    p, q = dense.log_softmax(-1), other.log_softmax(-1)
    return float((p.exp() * (p - q)).sum(-1).mean()) / math.log(2)


CT = "--to=compressed-tensors"
OF_WEIGHTS = [
    *[(name, to) for to in (CT, "--to=gptq", "--to=awq", "--to=mlx") for name in ("llama", "untied", "odd")],
    ("gpt2", "--to=gptq"),
    ("llama", f"{CT} --bits=6.5"),
    ("llama", f"{CT} --preset=int8"),
    ("llama", f"{CT} --preset=nvfp4a16"),
    ("llama", f"{CT} --preset=mxfp4a16"),
    ("llama", f"{CT} --finetune-updates=2"),
    ("llama", "--to=gptq --bits=4.2"),
    ("llama", "--to=gptq --preset=int8"),
    ("llama", "--to=awq --preset=int4"),
    ("llama", "--to=mlx --bits=5"),
    ("untied", "--to=mlx --bits=4"),
    ("llama", "--to=mlx --preset=int8"),
    ("llama", "--to=mlx --preset=mxfp4a16"),
    ("llama", "--to=mlx --finetune-updates=2"),
]


@pytest.mark.parametrize(("name", "flags"), OF_WEIGHTS)
def test_the_loader_gives_the_logits_of_the_decoded_weights(run: Run, name: str, flags: str) -> None:
    printed = quantize(run, name, flags)["check"]["kl"]
    run("diff", "dense", "out", "--keys-only")
    run("convert", "out", "--to=hf", "-o", "decoded")
    dense, decoded = logits_in_transformers("dense"), logits_in_transformers("decoded")
    loaded = loaded_logits(name, flags)
    # What is left is the loader's arithmetic in 16 bits. Four-bit codes alone move the logits by a fifth.
    assert (loaded - decoded).norm() < 0.03 * decoded.norm()
    assert printed == pytest.approx(divergence(dense, loaded), rel=0.03, abs=5e-4)


@pytest.mark.parametrize("preset", ["w8a8", "fp8", "nvfp4", "mxfp4"])
def test_the_printed_divergence_counts_the_rounding_of_inputs(run: Run, preset: str) -> None:
    printed = quantize(run, "llama", f"{CT} --preset={preset}")["check"]["kl"]
    scored = run("eval", "out", "data", f"--context={CONTEXT}", "--against=dense", "--json")
    run("convert", "out", "--to=hf", "-o", "decoded")
    dense = logits_in_transformers("dense")
    served = divergence(dense, loaded_logits("llama", f"{CT} {preset}"))
    assert divergence(dense, logits_in_transformers("decoded")) < 0.8 * served
    # The order of a sum decides some roundings, which moves the divergence of so short a text by 5%.
    assert printed == pytest.approx(served, rel=0.1)
    assert json.loads(scored.stdout)["kl"] == pytest.approx(served, rel=0.1)


@pytest.mark.parametrize("flags", ["--bits=7", "--bits=5.5", "--preset=w4a16"])
def test_all_experts_get_one_scheme(run: Run, flags: str) -> None:
    write_inputs("mixtral")
    how = [CT, flags, "--no-calibration", "--json"]
    tensors = json.loads(run("quantize", "dense", *how, "-o", "out").stdout)["tensors"]
    schemes = [tensor["encoding"] for tensor in tensors if ".experts." in tensor["name"]]
    assert schemes == [schemes[0]] * 24
    run("convert", "out", "--to=hf", "-o", "decoded")
    loaded, decoded = (logits_in_transformers(folder, "auto") for folder in ("out", "decoded"))
    assert (loaded - decoded).norm() < 0.03 * decoded.norm()
