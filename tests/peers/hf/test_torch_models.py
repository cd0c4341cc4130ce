"""Models that only transformers runs: collected, quantized, checked, and run from their codes."""

import copy
import importlib
import json
import sys
import wave
from pathlib import Path

import numpy
import pytest
import torch
import transformers
from PIL import Image
from test_python_models import TEXT, make_tokenizer
from torch import nn

SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1, "num_attention_heads": 2}
IDS = torch.tensor([[1, 5, 9, 33, 2, 60]])
WORDS = {"vocab_size": 64, "bos_token_id": 1, "eos_token_id": 1, "pad_token_id": 0}


def vit():
    config = transformers.ViTConfig(
        **SIZES, image_size=16, patch_size=4, num_labels=200, initializer_range=0.2
    )
    processor = transformers.ViTImageProcessor(size={"height": 16, "width": 16})
    return (
        transformers.ViTForImageClassification(config),
        processor,
        {"pixel_values": torch.randn(2, 3, 16, 16)},
    )


def experts():
    config = transformers.OlmoeConfig(**SIZES, **WORDS, num_experts=11, num_experts_per_tok=4)
    return transformers.OlmoeForCausalLM(config), make_tokenizer(), {"input_ids": IDS}


def gpt():
    config = transformers.GPT2Config(**WORDS, n_embd=64, n_layer=1, n_head=2, n_positions=32)
    return transformers.GPT2LMHeadModel(config), make_tokenizer(), {"input_ids": IDS}


def speech():
    sides = {"layers": 1, "attention_heads": 2, "ffn_dim": 96}
    sizes = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sides.items()}
    config = transformers.WhisperConfig(
        **WORDS,
        **sizes,
        d_model=64,
        decoder_start_token_id=2,
        begin_suppress_tokens=None,
        max_source_positions=50,
        max_target_positions=32,
    )
    inputs = {"input_features": torch.randn(1, 80, 100), "decoder_input_ids": IDS}
    return (
        transformers.WhisperForConditionalGeneration(config),
        transformers.WhisperFeatureExtractor(chunk_length=1),
        inputs,
    )


@pytest.fixture
def made(tmp_path, monkeypatch):
    """Saves a model as `dense` in the working folder, beside data of each kind."""
    monkeypatch.chdir(tmp_path)
    random = numpy.random.default_rng(1)
    for name in ("images", "sounds"):
        Path(name, "below").mkdir(parents=True)
    for index in range(9):
        Image.fromarray(random.integers(0, 256, (20, 24, 3), "uint8")).save(f"images/below/{index}.png")
        with wave.open(f"sounds/{index}.wav", "wb") as file:
            file.setparams((2, 2, 22050, 0, "NONE", ""))
            file.writeframes(random.integers(-9000, 9000, 22050, "int16").tobytes())
    Path("text.txt").write_text("\n".join([TEXT] * 3))

    def make(kind):
        torch.manual_seed(1)
        model, processor, inputs = kind()
        model.save_pretrained("dense")
        processor.save_pretrained("dense")
        return model.eval(), inputs

    return make


def coded_names(package, model):
    return [name for name, each in model.named_parameters() if isinstance(each, package.torch.CodedTensor)]


def error_of(actual, expected):
    return float((actual - expected).detach().square().mean() / expected.detach().var())


@pytest.fixture(autouse=True)
def _keep_pytorchs_settings():
    threads = torch.get_num_threads()
    with torch.enable_grad():
        yield
    torch.set_num_threads(threads)
    torch.set_flush_denormal(False)


def serve(package, **request):
    """The worker's job, without the seconds that a new process takes."""
    worker, measuring = (importlib.import_module(f"qtool.{name}") for name in ("_worker", "torch._measuring"))
    usual = {"model": "dense", "tokens": 4096, "context": 16, "threads": 1, "seed": 1}
    return measuring.serve(worker.Request(**usual | request), lambda _: None)


@pytest.mark.filterwarnings("ignore:.*decoded")
@pytest.mark.parametrize("kind", [vit, experts, gpt, speech])
def test_a_model_runs_from_its_codes_as_from_their_values(package, made, kind, monkeypatch):
    model, inputs = made(kind)
    package.quantize("dense", "small.bin", preset="int8", no_calibration=True)
    package.convert("small.bin", "decoded", to="hf")
    expected = type(model).from_pretrained("decoded", dtype=torch.float32)
    coded = package.torch.from_pretrained("small.bin", activation_bits=16)
    filled = package.torch.load_into(kind()[0].eval(), "small.bin", activation_bits=16)
    assert coded_names(package, coded) == coded_names(package, filled)
    assert (
        sum(coded.get_parameter(name).numel() for name in coded_names(package, coded))
        > model.num_parameters() / 2
    )
    torch.testing.assert_close(coded.state_dict(), expected.state_dict(), atol=1e-3, rtol=0)
    monkeypatch.setattr("qtool.torch._codes.Codes.decode", lambda codes: pytest.fail(f"decoded {codes.name}"))
    for each in (coded, filled, copy.deepcopy(coded)):
        for mode in (torch.no_grad, torch.inference_mode, torch.enable_grad):
            with mode():
                assert error_of(each(**inputs).logits, expected(**inputs).logits) < 1e-5


def test_a_coded_model_generates_passes_gradients_and_is_saved(package, made):
    made(gpt)
    package.quantize("dense", "small.bin", bits=5, no_calibration=True)
    coded, decoded = (package.torch.from_pretrained("small.bin", activation_bits=bits) for bits in (16, 32))
    assert coded.lm_head.weight is coded.transformer.wte.weight
    assert not coded_names(package, decoded)
    prompt = package.torch.load_processor("small.bin")("w1 w2", return_tensors="pt")
    assert torch.equal(*(each.generate(**prompt, max_new_tokens=5) for each in (coded, decoded)))
    for each in (coded, decoded):
        each(IDS, labels=IDS).loss.backward()
    assert error_of(*(each.transformer.h[0].ln_1.weight.grad for each in (coded, decoded))) < 1e-4
    coded.save_pretrained("again")
    again = transformers.AutoModelForCausalLM.from_pretrained("again")
    assert torch.equal(again(IDS).logits, decoded(IDS).logits)
    with pytest.raises(package.UsageError, match="cannot be changed"):
        coded.lm_head.weight.data.mul_(2)
    with pytest.raises(IndexError, match="has 64 rows"):
        coded(IDS + 10)
    assert error_of(coded.bfloat16()(IDS).logits.float(), decoded(IDS).logits) < 1e-3
    assert "transformer.wte.weight" in coded_names(package, coded)
    assert not coded_names(package, coded.double())


def test_pytorchs_threads_give_the_same_bits(package, tmp_path):
    torch.manual_seed(1)
    layer, x = nn.TransformerEncoderLayer(128, 2, 512, batch_first=True).eval(), torch.randn(3, 40, 128)
    package.quantize(layer, tmp_path / "small.bin", preset="int8")
    expected = layer(x)
    layer.to("meta")
    package.torch.load_into(layer, tmp_path / "small.bin")
    assert len(coded_names(package, layer)) == 4
    products = []
    with torch.no_grad():
        assert error_of(layer(x), expected) < 1e-3
        for threads in (1, 3):
            torch.set_num_threads(threads)
            products.append(layer.linear1(x))
    assert torch.equal(*products)


def test_no_key_goes_unmatched_in_silence(package, made):
    model, _ = made(vit)
    state = package.load("dense")
    bias = state.pop("classifier.bias")
    package.save(state, "short.bin")
    package.save(state | {"classifier.bias": bias, "spare": bias + 1}, "long.bin")
    with pytest.raises(package.InputError, match="lacks .*classifier.bias"):
        package.torch.from_pretrained("short.bin")
    with pytest.warns(package.Notice, match="no place for spare"):
        package.torch.from_pretrained("long.bin")
    for file, words in (("short.bin", "lacks classifier.bias"), ("long.bin", "no place for spare")):
        with pytest.raises(package.InputError, match=words):
            package.torch.load_into(model, file)
        with pytest.warns(package.Notice, match=words):
            package.torch.load_into(model, file, strict=False)
    package.save({f"tower.{name}": values for name, values in package.load("dense").items()}, "wrapped.bin")
    wrapper = package.torch.load_into(nn.ModuleDict({"tower": vit()[0]}), "wrapped.bin")
    torch.testing.assert_close(wrapper["tower"].state_dict(), model.state_dict())


@pytest.mark.parametrize(("kind", "data"), [(vit, "images"), (experts, "text.txt"), (speech, "sounds")])
def test_statistics_have_the_files_names_and_lower_the_divergence(package, made, kind, data):
    made(kind)
    assert serve(package, data=data, statistics="statistics.bin")["layers"]
    statistics, stored = package.load("statistics.bin"), package.load("dense")
    matrices = [name for name in stored if stored[name].dim() == 2 and "embed_positions" not in name]
    assert [name for name in matrices if f"{name}/moments" not in statistics] == []
    Path("r.yaml").write_text("rules: [{match: '.*layer.*weight', encoding: int, bits: 3}]")
    divergences = []
    for options in ({"no_calibration": True}, {"calibration": "statistics.bin"}):
        package.quantize("dense", "small.bin", config="r.yaml", force=True, **options)
        divergences.append(serve(package, judge=data, quantized="small.bin")["kl"])
    assert 0 < divergences[1] < 0.8 * divergences[0]


def test_each_expert_gets_its_own_inputs(package, made):
    model, _ = made(experts)
    state = package.load("dense")
    state["model.layers.0.mlp.experts.10.up_proj.weight"][5] = 0
    package.save(state, "edited.bin")
    serve(package, model="edited.bin", data="text.txt", statistics="statistics.bin")
    statistics = package.load("statistics.bin")
    gates = statistics["model.layers.0.mlp.experts.10.gate_proj.weight/sensitivity"]
    assert gates.argmin() == 5
    assert gates[5] > gates.mean() / 10  # since other data may need that row
    assert statistics["model.layers.0.mlp.experts.10.down_proj.weight/moments"][5, 5] == 0
    assert statistics["lm_head.weight/layer"][0] == 5


def test_json_is_read_as_rows_and_not_as_text(package, tmp_path):
    samples = importlib.import_module("qtool.torch._samples")
    rows = [{"question": question, "context": "It is."} for question in ("Is it?", "Why?")]
    squad = {"data": [{"paragraphs": [{"context": "It is.", "qas": rows}]}]}
    for name, text in (
        ("array.json", json.dumps(rows, indent=1)),
        ("squad.json", json.dumps(squad)),
        ("lines.ndjson", "\n".join(map(json.dumps, rows))),
    ):
        (tmp_path / name).write_text(text)
        expected = [samples.Sample(*row.values()) for row in rows]
        assert samples.read_samples(tmp_path / name, None, None) == expected
    (tmp_path / "numbers.json").write_text("[1, 2]")
    with pytest.raises(package.InputError, match="no array of JSON objects"):
        samples.read_samples(tmp_path / "numbers.json", None, None)


def test_wrong_data_and_a_models_own_code_are_refused(package, made):
    made(vit)
    Path("table.csv").write_text("a,b\n1,2\n")
    for data, words in (
        ("text.txt", "takes pixel_values"),
        ("sounds", "is recordings"),
        ("table.csv", "--text"),
    ):
        with pytest.raises(package.UsageError, match=words):
            serve(package, data=data, statistics="statistics.bin")
    gpt()[0].save_pretrained("bare")
    with pytest.raises(package.InputError, match="no tokenizer"):
        serve(package, model="bare", data="text.txt", statistics="statistics.bin")
    config = json.loads(Path("dense/config.json").read_text())
    config |= {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    Path("dense/config.json").write_text(json.dumps(config))
    Path("dense/own.py").write_text("open('ran', 'w')")
    with pytest.raises(package.UnsupportedError, match="code of its own"):
        package.torch.from_pretrained("dense")
    assert not Path("ran").exists()


def test_one_command_calibrates_and_checks(package, run, made, monkeypatch):
    model, _ = made(vit)
    monkeypatch.setenv("QTOOL_PYTHON", sys.executable)
    monkeypatch.setenv("PYTHONPATH", str(Path(package.__file__).parents[1]))
    Path("torch.py").write_text("raise SystemExit('imported from the working folder')")
    before = set(Path().iterdir())
    record = json.loads(
        run("quantize", "dense", "--bits=6", "--data=images", "-o", "small.bin", "--json").stdout
    )
    assert set(Path().iterdir()) - before == {Path("small.bin")}
    assert record["check"]["held_out"]
    assert "agreement" not in record["check"]
    assert 0 < record["check"]["kl"] < 0.1
    assert record["calibration"]["tokens"] == 7 * 256
    inputs = package.torch.load_processor("small.bin")(Image.open("images/below/0.png"), return_tensors="pt")
    assert error_of(package.torch.from_pretrained("small.bin")(**inputs).logits, model(**inputs).logits) < 0.1
