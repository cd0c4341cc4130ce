"""All that torch.save can write is read, and what is not a weight comes back."""

import argparse
import io
import pickle
import struct
import tarfile
import zipfile
from collections import OrderedDict

import pytest

torch = pytest.importorskip("torch")
np = pytest.importorskip("numpy")

pytestmark = pytest.mark.filterwarnings("ignore")


def converted(run, source, *flags, weights_only=True):
    middle, out = source.with_name("middle.bin"), source.with_name("out.pt")
    run("convert", source, "-o", middle, "--force", *flags)
    run("convert", middle, "-o", out, "--force")
    return torch.load(out, weights_only=weights_only)


def assert_same(actual, expected):
    assert list(actual) == list(expected)
    for name, tensor in expected.items():
        assert actual[name].dtype == tensor.dtype, name
        assert torch.equal(actual[name], tensor), name


def trained():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.randn(5, 3)).exp().sum().backward()
    optimizer.step()
    return model, optimizer


@pytest.mark.parametrize("protocol", [1, 2, 3, 4, 5])
def test_legacy_files_keep_views_and_ties(run, tmp_path, protocol):
    flat = torch.arange(24.0)
    tensors = {"a": flat, "tied": flat, "view": flat.view(4, 6).t()[1:], "b": flat.to(torch.bfloat16)}
    tensors |= {"complex": torch.complex(flat, -flat), "flags": flat > 3, "empty": torch.zeros(0, 2)}
    torch.save(tensors, tmp_path / "a.pt", pickle_protocol=protocol, _use_new_zipfile_serialization=False)
    loaded = converted(run, tmp_path / "a.pt")
    assert_same(loaded, tensors)
    assert loaded["a"].data_ptr() == loaded["tied"].data_ptr()


def test_whole_modules_give_their_state_dict(run, tmp_path):
    model, _ = trained()
    torch.save(model, tmp_path / "a.pt", _use_new_zipfile_serialization=False)
    assert_same(converted(run, tmp_path / "a.pt"), model.state_dict())
    torch.jit.trace(model.eval(), torch.ones(2, 3)).save(str(tmp_path / "b.pt"))
    assert_same(converted(run, tmp_path / "b.pt"), model.state_dict())
    torch.save({"model": model, "epoch": 3}, tmp_path / "c.pt")
    loaded = converted(run, tmp_path / "c.pt")
    assert_same(loaded["model"], model.state_dict())
    assert loaded["epoch"] == 3


def test_the_tar_of_the_first_releases(run, tmp_path):
    class Keyed(pickle.Pickler):
        def persistent_id(self, value):
            return str(value.start) if isinstance(value, range) else None

    def dumps(*values):
        return b"".join(pickle.dumps(value, 2) for value in values)

    storages = dumps(1, (7, "cpu", torch.FloatStorage)) + struct.pack("<q8f", 8, *range(8))
    storages += dumps([(8, 7, 2, 6)])
    tensors = dumps(2, (1, 7, None)) + struct.pack("<ii5q", 2, 0, 2, 3, 1, 2, 1)
    tensors += dumps((2, 8, None)) + struct.pack("<ii3q", 1, 0, 2, 1, 0)
    root = io.BytesIO()
    Keyed(root, 2).dump(OrderedDict(weight=range(1, 9), bias=range(2, 9)))
    with tarfile.open(tmp_path / "a.pth", "w") as tar:
        for name, data in {"pickle": root.getvalue(), "tensors": tensors, "storages": storages}.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    assert_same(converted(run, tmp_path / "a.pth"), torch.load(tmp_path / "a.pth", weights_only=False))


def test_quantized_tensors_give_their_values(run, tmp_path):
    torch.manual_seed(0)
    values = torch.randn(3, 4, 5)
    scales, zero_points = torch.rand(4, dtype=torch.float64) / 9, torch.tensor([0, 3, -2, 9])
    tensors = {
        name: torch.quantize_per_tensor(values, 0.037, 2, getattr(torch, name))
        for name in ["qint8", "quint8", "qint32", "quint4x2", "quint2x4"]
    }
    tensors["channels"] = torch.quantize_per_channel(values, scales, zero_points, 1, torch.qint8)
    tensors["view"] = tensors["qint8"].transpose(0, 2)
    torch.save(tensors, tmp_path / "a.pt")
    assert_same(converted(run, tmp_path / "a.pt"), {name: q.dequantize() for name, q in tensors.items()})


def test_sparse_tensors_become_dense(run, tmp_path):
    torch.manual_seed(0)
    matrix = torch.randn(4, 6).relu()
    batch = torch.stack([matrix, 2 * matrix])
    tensors = {
        "coo": matrix.to_sparse(),
        "hybrid": batch.half().to_sparse(2),
        "twice": torch.sparse_coo_tensor([[1, 1, 0]], [-3, 5, 7], (3,)),
        "none": torch.zeros(2, 2).to_sparse(),
        "csr": matrix.to_sparse_csr(),
        "csc": batch.to_sparse_csc(),
        "bsr": batch.to_sparse_bsr((2, 3)),
        "bsc": matrix.to_sparse_bsc((2, 2)),
    }
    torch.save(tensors, tmp_path / "a.pt")
    assert_same(converted(run, tmp_path / "a.pt"), {name: t.to_dense() for name, t in tensors.items()})
    torch.save({"w": torch.sparse_coo_tensor([[0], [0]], [1.0], (10**5, 10**5))}, tmp_path / "b.pt")
    assert "over the limit" in run("inspect", tmp_path / "b.pt", status=1).stderr


def test_lazy_views_and_rare_dtypes(run, tmp_path):
    z = torch.complex(torch.arange(1.0, 7), torch.arange(7.0, 13))
    pairs = z.to(torch.complex32)[1::2]
    negated = z.clone().conj().imag
    bits = torch.arange(4, dtype=torch.uint8)
    tensors = {"z": z, "conj": z.conj(), "neg": negated, "pairs": pairs, "bits": bits.view(torch.bits8)}
    torch.save(tensors, tmp_path / "a.pt")
    expected = {"z": z, "conj": z.conj_physical(), "neg": -z.imag, "pairs": torch.view_as_real(pairs)}
    assert_same(converted(run, tmp_path / "a.pt"), expected | {"bits": bits})


@pytest.mark.parametrize("protocol", [2, 3, 5])
def test_numpy_arrays_become_tensors(run, tmp_path, protocol):
    grid = np.arange(-6.5, 5).reshape(3, 4)
    arrays = {"c": grid, "fortran": np.asfortranarray(grid), "big": grid.astype(">i4"), "empty": grid[:0]}
    torch.save(arrays | {"words": np.array(["a", "b"])}, tmp_path / "a.pt", pickle_protocol=protocol)
    loaded = converted(run, tmp_path / "a.pt", weights_only=False)
    assert loaded.pop("words").tolist() == ["a", "b"]
    assert_same(
        loaded, {name: torch.tensor(a.astype(a.dtype.newbyteorder("="))) for name, a in arrays.items()}
    )


def test_a_big_endian_file_is_swapped(run, tmp_path):
    torch.save({"model": {"w": torch.arange(4.0)}, "moments": torch.arange(3.0)}, tmp_path / "a.pt")
    with zipfile.ZipFile(tmp_path / "a.pt") as old, zipfile.ZipFile(tmp_path / "b.pt", "w") as new:
        for name in old.namelist():
            data = b"big" if name.endswith("byteorder") else old.read(name)
            new.writestr(name, np.frombuffer(data, "u4").byteswap().tobytes() if "/data/" in name else data)
    loaded = converted(run, tmp_path / "b.pt")
    assert (loaded["model"]["w"].tolist(), loaded["moments"].tolist()) == ([0, 1, 2, 3], [0, 1, 2])


@pytest.mark.parametrize(("protocol", "zipped"), [(2, True), (2, False), (1, False), (4, True), (5, True)])
def test_what_is_not_a_weight_survives_a_cast(run, tmp_path, protocol, zipped):
    model, optimizer = trained()
    args = argparse.Namespace(lr=0.1, big=-(2**100), raw=b"\xff", tags={"é"}, frozen=frozenset([1]))
    args.more = (bytearray(b"x"), np.float32(2), torch.device("cpu"), float("inf"), 2**40, [None, True])
    saved = {"epoch": -3, "state_dict": model.state_dict(), "optimizer": optimizer.state_dict(), "args": args}
    saved["cycle"] = ([saved],)
    saved["cycle"][0].append(saved["cycle"])
    torch.save(saved, tmp_path / "a.pt", pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    loaded = converted(run, tmp_path / "a.pt", "--dtype", "f16", weights_only=False)
    assert list(loaded) == list(saved)
    assert (loaded["epoch"], loaded["args"]) == (-3, args)
    assert loaded["cycle"][0][0] is loaded
    assert loaded["cycle"][0][1] is loaded["cycle"]
    assert_same(loaded["state_dict"], model.half().state_dict())
    assert loaded["optimizer"]["param_groups"] == saved["optimizer"]["param_groups"]
    for index, moments in saved["optimizer"]["state"].items():
        assert_same(loaded["optimizer"]["state"][index], moments)


def test_nested_weights_return_to_their_places(run, tmp_path):
    weights = trained()[0].state_dict()
    torch.save({"generator": weights, "critics": [{"w": torch.ones(2)}], "step": 7}, tmp_path / "a.pt")
    loaded = converted(run, tmp_path / "a.pt")
    assert_same(loaded["generator"], weights)
    assert loaded["generator"]._metadata == weights._metadata
    assert (loaded["critics"][0]["w"].tolist(), loaded["step"]) == ([1, 1], 7)


def test_a_format_without_room_names_what_it_loses(run, tmp_path):
    model, optimizer = trained()
    torch.save(
        {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": 1}, tmp_path / "a.pt"
    )
    notice = run("convert", tmp_path / "a.pt", "-o", tmp_path / "a.safetensors").stderr
    assert "left out optimizer, epoch" in notice
    assert set(converted(run, tmp_path / "a.safetensors")) == set(model.state_dict())


def test_an_optimizer_beside_several_models_is_no_weight(run, tmp_path):
    model, optimizer = trained()
    saved = {"g": model.state_dict(), "d": {"w": torch.ones(2)}, "opt": optimizer.state_dict()}
    torch.save(saved, tmp_path / "a.pt")
    loaded = converted(run, tmp_path / "a.pt", "--dtype", "f16")
    assert loaded["d"]["w"].dtype == torch.float16
    assert_same(loaded["opt"]["state"][0], saved["opt"]["state"][0])
    weights = [f"g.{name}" for name in saved["g"]] + ["d.w"]
    assert list(converted(run, tmp_path / "a.pt", "--weights-only")) == weights
    assert "opt.state.0.exp_avg" in converted(run, tmp_path / "a.pt", "--weights-only", "--select", ".")
    torch.save({"opt": saved["opt"]}, tmp_path / "b.pt")
    assert "opt.state.0.exp_avg" in converted(run, tmp_path / "b.pt", "--weights-only")


def test_the_only_state_dict_is_found_under_any_key(run, tmp_path):
    weights = trained()[0].state_dict()
    torch.save({"epoch": 3, "weights": weights}, tmp_path / "a.pt")
    assert_same(converted(run, tmp_path / "a.pt", "--weights-only"), weights)
