"""The Python package: state dicts, quantizing and served models."""

import concurrent.futures
import json
import subprocess

import numpy
import pytest
import torch
from safetensors.torch import save_file


def tied_model():
    model = torch.nn.Sequential(torch.nn.Embedding(64, 32), torch.nn.BatchNorm1d(32), torch.nn.Linear(32, 64))
    model[2].weight = model[0].weight
    return model


@pytest.mark.parametrize("name", ["a.bin", "a.pt", "a.safetensors", "é è.npz"])
@pytest.mark.filterwarnings("ignore")
def test_a_model_comes_back_from_every_format(package, tmp_path, name):
    model, other = tied_model(), tied_model()
    package.save(model, tmp_path / name)
    state = package.load(tmp_path / name)
    other.load_state_dict(state, strict=True)
    assert all(torch.equal(other.state_dict()[key], values) for key, values in model.state_dict().items())
    if name in ("a.bin", "a.pt"):
        assert state["2.weight"] is state["0.weight"]


def test_like_fills_in_the_ties_that_a_file_left_out(package, tmp_path):
    model = tied_model()
    for missing in ("0.weight", "2.weight"):
        save_file({k: v for k, v in model.state_dict().items() if k != missing}, tmp_path / "a.safetensors")
        assert missing not in package.load(tmp_path / "a.safetensors")
        tied_model().load_state_dict(package.load(tmp_path / "a.safetensors", like=model), strict=True)


def test_dtypes_shapes_and_views_survive(package, tmp_path):
    base = torch.arange(12.0).reshape(3, 4)
    state = {
        "turned": base.T,
        "row": base[0],
        "whole": base,
        "scalar": torch.tensor(3),
        "empty": torch.zeros(0, 2),
    }
    state |= {
        str(dtype): base.to(dtype)
        for dtype in (torch.bfloat16, torch.bool, torch.complex64, torch.float8_e5m2)
    }
    package.save(state | {"big-endian": numpy.arange(3, dtype=">i4")}, tmp_path / "a.bin")
    tensors, arrays = package.load(tmp_path / "a.bin"), package.load(tmp_path / "a.bin", "numpy")
    for name, values in state.items():
        assert tensors[name].dtype == values.dtype
        assert tensors[name].tolist() == arrays[name].tolist() == values.tolist()
    assert arrays["big-endian"].tolist() == [0, 1, 2]


def test_errors_are_exceptions_with_our_messages(package, tmp_path):
    with pytest.raises(OSError, match="absent.bin"):
        package.load(tmp_path / "absent.bin")
    package.save(tied_model(), tmp_path / "a.bin")
    with pytest.raises(package.FileError, match="already exists"):
        package.save(tied_model(), tmp_path / "a.bin")
    with pytest.raises(package.UsageError, match="the nearest is threads"):
        package.quantize(tmp_path / "a.bin", tmp_path / "b.bin", bits=4, thraeds=1)
    with pytest.raises(package.UsageError, match="step: is a str"):
        package.save({"step": "five"}, tmp_path / "b.bin")
    (tmp_path / "cut.bin").write_bytes((tmp_path / "a.bin").read_bytes()[:-9])
    with pytest.raises(package.InputError, match="truncated"):
        package.load(tmp_path / "cut.bin")


def test_quantize_gives_the_command_lines_file(package, run, tmp_path):
    model = tied_model()
    summary = package.quantize(model, tmp_path / "ours.bin", preset="int8")
    assert summary["file_bytes"] == (tmp_path / "ours.bin").stat().st_size
    assert summary["tensors"][0]["encoding"]["bits"] == 8
    package.save(model, tmp_path / "dense.bin")
    run("quantize", tmp_path / "dense.bin", "--preset=int8", "-o", tmp_path / "theirs.bin")
    run("diff", "--exact", tmp_path / "ours.bin", tmp_path / "theirs.bin")
    with pytest.warns(package.Notice, match="qtool.torch.collect"):
        package.quantize(model, tmp_path / "budget.bin", bits=12)


def test_the_library_exports_only_the_api(qtool):
    listing = subprocess.run(
        ["nm", "-D", "--defined-only", qtool.parent / "libqtool.so"],
        capture_output=True,
        text=True,
        check=True,
    )
    names = [line.split()[-1] for line in listing.stdout.splitlines()]
    assert "qtool_open" in {name.split("@")[0] for name in names}
    assert all(name.lower().startswith("qtool_") for name in names)


def test_threads_share_a_model_and_get_the_command_lines_text(package, run, pretrained):
    folder = pretrained("distilbert/distilgpt2")
    prompts = ["The capital of", "Once upon a", "def main("]
    lines = run(
        "generate", folder, "--max-new-tokens=6", "--json", stdin="\n".join(prompts)
    ).stdout.splitlines()
    model = package.Model(folder, threads=1)
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        answers = list(
            pool.map(lambda prompt: model.generate([prompt], max_new_tokens=6)[0]["text"], prompts * 2)
        )
    assert answers == [json.loads(line)["text"] for line in lines] * 2
    with pytest.raises(package.UsageError, match="predict is for classes"):
        model.predict(["a"])


def test_series_are_predicted_alike_from_rows_an_array_and_a_file(package, tmp_path):
    x = numpy.random.default_rng(1).normal(size=(8, 5, 2))
    rows = [{"sequence": i, "a": a, "b": b} for i, steps in enumerate(x.tolist()) for a, b in steps]
    table = tmp_path / "series.jsonl"
    table.write_text("\n".join(json.dumps({**row, "label": row["sequence"] % 2}) for row in rows))
    package.train(table, arch="lstm", hidden_size=4, max_update=2, save_dir=tmp_path / "run")
    model = package.Model(tmp_path / "run" / "checkpoint_last.bin")
    expected, *others = (
        [answer["probabilities"]["1"] for answer in model.predict(given)] for given in (rows, x, table)
    )
    assert len(set(expected)) == len(x)
    assert others == [pytest.approx(expected)] * 2
    with pytest.raises(package.InputError, match="^the array: "):
        model.predict(x[:, :, :1])


def test_a_classifier_predicts(package, pretrained):
    model = package.Model(pretrained("distilbert/distilbert-base-uncased-finetuned-sst-2-english"))
    answers = model.predict(["a wonderful film", "dull and far too long"])
    assert [answer["prediction"] for answer in answers] == ["POSITIVE", "NEGATIVE"]
    assert sum(answers[0]["probabilities"].values()) == pytest.approx(1)
    assert model.predict([]) == []
    with pytest.raises(package.Error, match="^the rows: "):
        model.predict([{"a": "x", "b": "y", "c": "z"}], text="d")
