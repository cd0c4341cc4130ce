"""PyTorch and the safetensors library read what qtool writes, and the other way round."""

import argparse
import json
import os
import zipfile
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors.torch")

GOLDEN = Path(__file__).resolve().parents[1] / "ckpt" / "golden" / "valid.bin"
FLOAT8 = ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"]
DTYPES = ["float64", "float32", "float16", "bfloat16", "bool", "uint8", "int8", "int16", "int32", "int64"]
DTYPES += ["uint16", "uint32", "uint64", "complex64", "complex128", *FLOAT8]


def load(path):
    return (
        safetensors.load_file(path) if path.suffix == ".safetensors" else torch.load(path, weights_only=True)
    )


def raw(tensor):
    return tensor.clone(memory_format=torch.contiguous_format).reshape(-1).view(torch.uint8).tolist()


def assert_same(actual, expected):
    assert set(actual) == set(expected)
    for name, tensor in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (tensor.dtype, tensor.shape), name
        assert raw(actual[name]) == raw(tensor), name


def through_qtool(run, source, suffix=".pt", *flags):
    middle, out = source.with_name("middle.bin"), source.with_name("out" + suffix)
    run("convert", source, "-o", middle, *flags)
    run("convert", middle, "-o", out)
    return load(out)


def tied_model():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Embedding(5, 4), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 5))
    model[2].weight = model[0].weight
    model[1].register_buffer("scratch", torch.ones(2), persistent=False)
    return model


@pytest.mark.parametrize("suffix", [".pt", ".safetensors"])
def test_a_quantized_checkpoint_is_read_decoded(run, tmp_path, suffix):
    run("convert", GOLDEN, "-o", tmp_path / f"a{suffix}")
    embed = torch.tensor([[5.0, 6, 3], [1, 2, 3]])
    fc = torch.tensor([[-2, 0], [1.5, 2], [3, -4]])
    expected = {"embed": embed, "fc": fc, "bias": torch.tensor([1.5, -2]), "output": embed}
    assert_same(load(tmp_path / f"a{suffix}"), expected)


def test_a_qtool_checkpoint_is_a_safetensors_file(run, tmp_path):
    run("convert", GOLDEN, "-o", tmp_path / "a.bin")
    arrays = safetensors.load_file(tmp_path / "a.bin")
    assert arrays["bias"].tolist() == [1.5, -2]
    assert arrays["embed:codebook"].tolist() == [[1, 2], [3, 4], [5, 6]]


@pytest.mark.parametrize("protocol", [1, 2, 3, 4, 5])
def test_wrapped_weights_keep_order_and_ties(run, tmp_path, protocol):
    weights = tied_model().state_dict(keep_vars=True)
    extras = {"args": argparse.Namespace(lr=0.1, big=2**100, raw=b"\xff", tags={"a"}), "epoch": -3}
    extras["cycle"] = extras
    torch.save({"model": weights, **extras}, tmp_path / "a.pt", pickle_protocol=protocol)
    run("convert", tmp_path / "a.pt", "-o", tmp_path / "b.pt")
    loaded = torch.load(tmp_path / "b.pt", weights_only=False)["model"]
    assert_same(loaded, weights)
    assert list(loaded) == list(weights)
    assert loaded["0.weight"].data_ptr() == loaded["2.weight"].data_ptr()


def test_a_whole_module_gives_its_state_dict(run, tmp_path):
    torch.save(tied_model(), tmp_path / "a.pt")
    assert_same(through_qtool(run, tmp_path / "a.pt", ".safetensors"), tied_model().state_dict())


def test_save_model_gets_its_dropped_key_back(run, tmp_path):
    safetensors.save_model(tied_model(), tmp_path / "a.safetensors")
    assert_same(through_qtool(run, tmp_path / "a.safetensors"), tied_model().state_dict())


def test_a_stale_tie_does_not_overwrite_a_weight(run, tmp_path):
    tensors = {"a.weight": torch.zeros(2), "b.weight": torch.ones(2)}
    safetensors.save_file(tensors, tmp_path / "a.safetensors", metadata={"b.weight": "a.weight"})
    assert_same(through_qtool(run, tmp_path / "a.safetensors"), tensors)


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_every_dtype_and_view_survives_rezipping(run, tmp_path, method):
    flat = torch.arange(24.0)
    tensors = {name: flat.to(getattr(torch, name)) for name in DTYPES if hasattr(torch, name)}
    tensors |= {"head": flat[:6], "tail": flat[6:12], "permuted": flat.view(2, 3, 4).permute(2, 0, 1)}
    tensors |= {"repeated": flat[:3].expand(4, 3), "scalar": flat[5], "empty": torch.zeros(0, 3)}
    torch.save(tensors, tmp_path / "a.pt")
    with zipfile.ZipFile(tmp_path / "a.pt") as old, zipfile.ZipFile(tmp_path / "b.pt", "w", method) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))
    assert_same(through_qtool(run, tmp_path / "b.pt"), tensors)
    with zipfile.ZipFile(tmp_path / "out.pt") as written:
        assert written.testzip() is None


def test_every_float8_pattern_has_pytorchs_value(run, tmp_path):
    patterns = torch.arange(256).to(torch.uint8)
    tensors = {name: patterns.clone().view(getattr(torch, name)) for name in FLOAT8 if hasattr(torch, name)}
    torch.save(tensors, tmp_path / "a.pt")
    torch.save({name: tensor.float() for name, tensor in tensors.items()}, tmp_path / "b.pt")
    result = json.loads(run("diff", tmp_path / "a.pt", tmp_path / "b.pt", "--json").stdout)
    assert len(result["changed"]) == len(tensors) > 0


@pytest.mark.parametrize(("flag", "dtype"), [("f16", torch.float16), ("bf16", torch.bfloat16)])
def test_casts_round_as_pytorch_does(run, tmp_path, flag, dtype):
    torch.manual_seed(0)
    values = torch.randn(5000) * torch.logspace(-9, 4, 5000)
    torch.save({"w": values, "steps": torch.tensor(7)}, tmp_path / "a.pt")
    loaded = through_qtool(run, tmp_path / "a.pt", ".safetensors", "--dtype", flag)
    assert_same(loaded, {"w": values.to(dtype), "steps": torch.tensor(7)})


def test_a_pickle_runs_nothing(run, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"w": torch.ones(1), "extra": MakesFolder()}, tmp_path / "a.pt")
    assert "left out extra" in run("convert", tmp_path / "a.pt", "-o", tmp_path / "a.safetensors").stderr
    assert not (tmp_path / "made").exists()


def test_a_tensor_without_values_is_refused(run, tmp_path):
    torch.save({"w": torch.empty(2, device="meta")}, tmp_path / "a.pt")
    assert "tensor w: is not a plain array" in run("inspect", tmp_path / "a.pt", status=1).stderr


def test_fairseqs_checkpoint_gives_its_weights(run, shared, tmp_path):
    source = shared / "reference" / "dense.pt"
    run("convert", source, "-o", tmp_path / "a.safetensors")
    loaded, expected = load(tmp_path / "a.safetensors"), torch.load(source, weights_only=False)["model"]
    assert set(loaded) == set(expected)
    assert all(torch.equal(loaded[name], tensor) for name, tensor in expected.items())
