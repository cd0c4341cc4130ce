"""Renamed checkpoints load strictly into the real modules, and compute what they did before."""

import argparse

import pytest

torch = pytest.importorskip("torch")
nn = torch.nn


@pytest.fixture
def load_like(run, tmp_path):
    """load_like(state, module) converts the state dict --like the module's, and loads it."""

    def convert_and_load(state, module):
        torch.save(state, tmp_path / "in.pt")
        torch.save(module.state_dict(), tmp_path / "target.pt")
        run("convert", "in.pt", "--like", "target.pt", "-o", "out.pt", "--force", cwd=tmp_path)
        result = torch.load(tmp_path / "out.pt", weights_only=True)
        assert set(result) == set(module.state_dict())  # PyTorch's own hooks forgive some old names
        module.load_state_dict(result)
        return module.eval()

    return convert_and_load


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_weight_norm_and_wrappers_both_ways(load_like):
    def old():
        return nn.DataParallel(nn.Sequential(nn.utils.weight_norm(nn.Conv1d(2, 3, 2))))

    def new():
        return nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Conv1d(2, 3, 2)))

    x = torch.randn(1, 2, 5)
    for source, target in ((old(), new()), (new(), old())):
        assert torch.equal(load_like(source.state_dict(), target)(x), source(x))


def test_attention_moves_between_torch_and_fairseq(load_like):
    modules = pytest.importorskip("fairseq.modules")
    x, memory = torch.randn(3, 1, 8), torch.randn(4, 1, 8)
    pairs = [(nn.MultiheadAttention, modules.MultiheadAttention)]
    for make_source, make_target in pairs + [pair[::-1] for pair in pairs]:
        source = make_source(8, 2).eval()
        for parameter in source.parameters():
            nn.init.normal_(parameter)
        target = load_like(source.state_dict(), make_target(8, 2))
        torch.testing.assert_close(target(x, memory, memory)[0], source(x, memory, memory)[0])


def test_fairseq_old_is_what_fairseq_upgrades(run, tmp_path):
    fairseq = pytest.importorskip("fairseq")
    transformer = fairseq.models.transformer
    words = fairseq.data.Dictionary()
    sizes = {"embed_dim": 8, "ffn_embed_dim": 8, "attention_heads": 2, "layers": 1}
    settings = {f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in sizes.items()}
    task = argparse.Namespace(source_dictionary=words, target_dictionary=words)
    model = transformer.TransformerModel.build_model(argparse.Namespace(**settings), task)
    torch.save({name: torch.randn(t.shape) for name, t in model.state_dict().items()}, tmp_path / "a.pt")
    run("convert", "a.pt", "--rename", "fairseq-spares", "-o", "new.pt", cwd=tmp_path)
    run("convert", "new.pt", "--rename", "fairseq-old", "--reverse", "-o", "old.pt", cwd=tmp_path)

    new, old = (torch.load(tmp_path / name) for name in ("new.pt", "old.pt"))
    assert {"decoder.embed_out", "decoder.layers.0.layer_norms.2.bias"} < set(old)
    assert "decoder.layers.0.encoder_attn.in_proj_weight" in old
    model.upgrade_state_dict(old)
    for name, tensor in new.items():
        assert name.endswith(".version") or torch.equal(old[name], tensor), name


def test_an_average_has_the_bits_of_a_sum_in_torch(run, tmp_path):
    states = [{"w": torch.randn(3000), "h": torch.randn(9).half(), "n": torch.tensor(n)} for n in (1, 2, 4)]
    for index, state in enumerate(states):
        torch.save(state, tmp_path / f"{index}.pt")
    run("convert", "0.pt", "1.pt", "2.pt", "--average", "-o", "mean.pt", cwd=tmp_path)
    mean = torch.load(tmp_path / "mean.pt")
    for name in ("w", "h"):
        assert torch.equal(mean[name], sum(state[name].float() for state in states) / 3)
    assert mean["n"].item() == 2


def test_select_reaches_each_verb(run, tmp_path):
    torch.save({"model": {"w": torch.zeros(2)}, "ema": {"w": torch.ones(2)}}, tmp_path / "a.pt")
    listing = run("inspect", "a.pt", "--select", "ema", cwd=tmp_path).stdout
    assert "model (1 tensor)" in listing
    assert "ema (1 tensor, shown above)" in listing
    run("convert", "a.pt", "--select", "ema", "-o", "ema.safetensors", cwd=tmp_path)
    run("diff", "a.pt", "ema.safetensors", cwd=tmp_path, status=3)
    run("diff", "ema.safetensors", "a.pt", "--select", "ema", cwd=tmp_path)
    run("diff", "a.pt", "a.pt", "--select", "ema", "--select", "model", cwd=tmp_path, status=3)
    (tmp_path / "half.yaml").write_text("rest: f16\n")
    run("quantize", "a.pt", "--select", "ema", "--config", "half.yaml", "-o", "ema.bin", cwd=tmp_path)
    run("diff", "ema.bin", "ema.safetensors", cwd=tmp_path)
    assert "absent" in run("generate", "a.pt", "--select", "absent", cwd=tmp_path, status=1).stderr
