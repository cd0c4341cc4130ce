"""qtool.torch, on models that qtool does not run."""

import copy
import importlib
import json

import pytest
import torch
from torch import nn

PQ = "rules:\n- {match: '.*', encoding: pq, block_size: 4, centroids: 16}\n"


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(4, 32, 3, padding=1)
        self.grouped = nn.Conv2d(32, 64, 3, stride=2, groups=2)
        self.up = nn.ConvTranspose2d(64, 32, 2, stride=2)
        self.out = nn.Linear(32, 64)
        self.register_buffer("table", torch.randn(32, 32))

    def forward(self, x):
        x = self.up(self.grouped(self.convolution(x).relu_()).relu_())
        return self.out(x.movedim(1, -1) @ self.table)


@pytest.fixture
def model():
    torch.manual_seed(1)
    return Mixed()


def images(count):
    """Smooth, and with channels of unlike sizes, so that statistics have something to tell."""
    coarse = torch.randn(count, 4, 3, 3) * torch.tensor([4, 1, 0.3, 0.1]).view(4, 1, 1)
    return nn.functional.interpolate(coarse, size=12, mode="bilinear")


@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv1d(4, 6, 3, dilation=2, padding="same", bias=False),
        nn.Conv2d(4, 6, (3, 2), 2, 1, padding_mode="reflect", bias=False),
        nn.Conv3d(4, 6, 2, bias=False),
    ],
)
def test_a_convolutions_inputs_times_its_weight_are_its_outputs(package, layer):
    layers = importlib.import_module(f"{package.torch.__name__}._layers")
    x = torch.randn(2, 4, *[7] * len(layer.kernel_size))
    product = layers.inputs_of(layer, x) @ layer.weight.flatten(1).T
    assert torch.allclose(product, layers.by_position(layer(x), layer), atol=1e-5)


def test_statistics_halve_the_error_and_buffers_stay_dense(package, run, model, tmp_path):
    statistics = package.torch.collect(model, [images(16) for _ in range(4)], tmp_path / "statistics.bin")
    assert model.training
    assert all(parameter.grad is None for parameter in model.parameters())
    package.save(model, tmp_path / "dense.bin")
    (tmp_path / "recipe.yaml").write_text("rules:\n- {match: '.*weight', encoding: trellis, bits: 3}\n")
    held_out, errors = images(32), []
    for flags in ([], ["--calibration", statistics]):
        run(
            "quantize",
            "dense.bin",
            "--config=recipe.yaml",
            "-o",
            "small.bin",
            "--force",
            *flags,
            cwd=tmp_path,
        )
        small = Mixed()
        small.load_state_dict(package.load(tmp_path / "small.bin"), strict=True)
        errors.append((small(held_out) - model(held_out)).square().mean())
    assert errors[1] < errors[0] / 2
    summary = package.quantize(model, tmp_path / "budget.bin", bits=6, calibration=statistics)
    encodings = {tensor["name"]: tensor["encoding"] for tensor in summary["tensors"]}
    assert encodings["up.weight"]["input_axis"] == 0
    assert torch.equal(package.load(tmp_path / "budget.bin")["table"], model.table)


def test_statistics_of_another_model_are_refused(package, model, tmp_path):
    statistics = package.torch.collect(model, [images(2)], tmp_path / "statistics.bin")
    with pytest.raises(package.InputError, match="none of its layers"):
        package.quantize(nn.Linear(64, 64), tmp_path / "a.bin", bits=8, calibration=statistics)
    with pytest.raises(package.InputError, match="out.weight/sensitivity: does not fit"):
        package.quantize(
            {"out.weight": torch.ones(8, 32)}, tmp_path / "a.bin", bits=8, calibration=statistics
        )
    with pytest.raises(package.UsageError, match="no batches"):
        package.torch.collect(model, [], tmp_path / "b.bin")


def test_noise_drops_whole_blocks_in_training_alone_and_changes_no_key(package, tmp_path):
    (tmp_path / "pq.yaml").write_text(PQ)
    layer = nn.Linear(64, 256, bias=False)
    noise = package.torch.quant_noise(layer, tmp_path / "pq.yaml", rate=0.25)
    assert noise.names == list(layer.state_dict()) == ["weight"]
    seen = layer(torch.eye(64)).T
    dropped = (seen == 0).reshape(256, 16, 4)
    assert torch.equal(dropped.all(2), dropped.any(2))
    assert dropped.float().mean() == pytest.approx(0.25, abs=0.03)
    assert torch.allclose(seen[seen != 0], layer.weight[seen != 0] / 0.75)
    seen.sum().backward()
    assert torch.equal(layer.weight.grad, torch.ones(256, 64))
    twin = copy.deepcopy(layer)
    assert (twin(torch.eye(64)) == 0).any()
    assert torch.equal(twin.eval()(torch.eye(64)).T, layer.weight)
    noise.remove()
    assert torch.equal(layer(torch.eye(64)).T, layer.weight)


def test_noise_rounds_for_int_and_reaches_attention_and_lstms(package, tmp_path):
    layer = nn.Linear(64, 256, bias=False)
    package.torch.quant_noise(layer, "int4", rate=0.5)
    change = layer(torch.eye(64)).T - layer.weight
    assert (change != 0).float().mean() == pytest.approx(0.5, abs=0.03)
    assert change.abs().max() <= layer.weight.abs().max() / 14.9
    x = torch.randn(3, 2, 16)
    for module, match, inputs in (
        (nn.MultiheadAttention(16, 2), "out_proj", (x, x, x)),
        (nn.LSTM(16, 16), "weight_hh_l0", (x,)),
    ):
        (tmp_path / "pq.yaml").write_text(PQ.replace(".*", match))
        clean = module(*inputs)[0]
        package.torch.quant_noise(module, tmp_path / "pq.yaml", rate=0.5)
        assert not torch.allclose(module(*inputs)[0], clean)
        assert torch.allclose(module.eval()(*inputs)[0], clean, atol=1e-6)


def test_tuning_moves_the_codebooks_and_the_result_stays_encoded(package, run, model, tmp_path):
    (tmp_path / "pq.yaml").write_text(
        "rules:\n- {match: out, encoding: int, bits: 4}\n"
        "- {match: up, encoding: pq, block_size: 3, centroids: 16, transposed: true}\n"
        + PQ[7:].replace(".*", ".*weight")
    )
    package.quantize(model, tmp_path / "small.bin", config=tmp_path / "pq.yaml")
    student = Mixed()
    optimizer = torch.optim.AdamW(package.torch.tune(student, tmp_path / "small.bin"), lr=2e-3)
    held_out = images(32)
    before = (student(held_out) - model(held_out)).square().mean()
    for _ in range(40):
        x = images(8)
        optimizer.zero_grad()
        (student(x) - model(x).detach()).square().mean().backward()
        optimizer.step()
    package.save(student, tmp_path / "tuned.bin")
    tuned = Mixed()
    tuned.load_state_dict(package.load(tmp_path / "tuned.bin"), strict=True)
    assert (tuned(held_out) - model(held_out)).square().mean() < 0.8 * before
    assert torch.allclose(tuned.up.weight, student.up.weight, atol=2e-4)
    assert not torch.equal(tuned.up.weight, package.load(tmp_path / "small.bin")["up.weight"])
    first, second = (
        json.loads(run("inspect", tmp_path / name, "--json").stdout)["tensors"]
        for name in ("small.bin", "tuned.bin")
    )
    assert [tensor["encoding"] for tensor in first] == [tensor["encoding"] for tensor in second]


def test_the_moments_of_a_wide_layer_are_the_mean_of_its_inputs_products(package, tmp_path):
    x = torch.randn(32, 500)
    statistics = package.load(package.torch.collect(nn.Linear(500, 4), x.split(16), tmp_path / "a.bin"))
    assert torch.allclose(statistics["weight/moments"], x.T @ x / 32, atol=1e-5)


def test_a_layer_before_an_operation_in_place_is_measured(package, tmp_path):
    model = nn.Sequential(nn.Linear(8, 8), nn.ReLU(inplace=True), nn.Linear(8, 8))
    statistics = package.load(package.torch.collect(model, [torch.randn(2, 5, 8)], tmp_path / "a.bin"))
    assert statistics["0.weight/layer"].tolist() == [1, 1, 10]
    assert statistics["0.weight/sensitivity"].sum() > 0


def test_frozen_weights_are_not_lost_and_thaw_for_another_checkpoint(package, tmp_path):
    layer = nn.Linear(64, 64)
    (tmp_path / "pq.yaml").write_text(PQ)
    package.quantize(layer, tmp_path / "int.bin", preset="int8")
    package.quantize(layer, tmp_path / "pq.bin", config=tmp_path / "pq.yaml")
    assert len(package.torch.tune(layer, tmp_path / "int.bin")) == 1
    layer.load_state_dict(nn.Linear(64, 64).state_dict())
    with pytest.raises(package.UsageError, match="weight: has changed"):
        package.save(layer, tmp_path / "lost.bin")
    assert len(package.torch.tune(layer, tmp_path / "pq.bin")) == 2


def test_a_second_call_for_noise_replaces_the_first(package, tmp_path):
    (tmp_path / "pq.yaml").write_text(PQ)
    model = nn.Sequential(nn.Linear(64, 256, bias=False))
    package.torch.quant_noise(model[0], tmp_path / "pq.yaml", rate=0.5)
    for each in (copy.deepcopy(model), model):
        assert (each(torch.eye(64)) == 0).float().mean() == pytest.approx(0.5, abs=0.03)
        noise = package.torch.quant_noise(each, tmp_path / "pq.yaml", rate=0.25)
        assert (each(torch.eye(64)) == 0).float().mean() == pytest.approx(0.25, abs=0.03)
        noise.remove()
        assert torch.equal(each(torch.eye(64)).T, each[0].weight)


def test_weights_that_left_their_codebook_are_not_averaged_away(package, tmp_path):
    layer = nn.Linear(64, 64)
    (tmp_path / "pq.yaml").write_text(PQ)
    package.quantize(layer, tmp_path / "pq.bin", config=tmp_path / "pq.yaml")
    package.torch.tune(layer, tmp_path / "pq.bin")
    layer.load_state_dict(nn.Linear(64, 64).state_dict())
    with pytest.raises(package.UsageError, match="moved apart"):
        package.save(layer, tmp_path / "lost.bin")
