"""Checkpoints that fairseq made run in qtool, and those that qtool writes run in fairseq."""

import argparse
import copy
import gzip
import json
import math
import os
import random
import re
import shutil
import sys
from collections import OrderedDict
from unittest import mock

import pytest

os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"
torch = pytest.importorskip("torch")
fairseq = pytest.importorskip("fairseq")
omegaconf = pytest.importorskip("omegaconf")
pq = pytest.importorskip("fairseq.modules.quantization.pq")

pytestmark = pytest.mark.filterwarnings("ignore")

WORDS = [f"w{number}" for number in range(100)]  # 104 symbols with the special ones
DECODER = "--decoder-layers 1 --decoder-embed-dim 16 --decoder-ffn-embed-dim 24 --decoder-attention-heads 2"
ENCODER = DECODER.replace("decoder", "encoder")
TRANSLATION = f"--arch transformer {ENCODER} {DECODER} --criterion label_smoothed_cross_entropy"
TRANSLATION += " --label-smoothing 0.1 -s de -t en"
MODELS = {
    "plain": TRANSLATION,
    "tied": f"{TRANSLATION} --share-all-embeddings --quant-noise-pq 0.01 --activation-fn gelu"
    " --encoder-normalize-before --decoder-normalize-before --decoder-learned-pos",
    "lm": f"--task language_modeling --arch transformer_lm {DECODER} --decoder-input-dim 8"
    " --decoder-output-dim 16 --tokens-per-sample 32 --sample-break-mode eos",
}
RECIPE = """rules:
  - {match: '.*(fc1|embed_tokens|quant_noise)', encoding: pq, block_size: 4, centroids: 8}
  - {match: '.*(fc2|in_proj_weight)', encoding: int, bits: 4}
"""


def run_fairseq(command, arguments):
    with mock.patch.object(sys, "argv", [command, *arguments.split(), "--cpu", "--dataset-impl", "raw"]):
        pytest.importorskip(f"fairseq_cli.{command}").cli_main()


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Text and dictionaries, under the names that qtool and fairseq's raw reader expect."""
    torch.set_num_threads(1)
    folder, draw = tmp_path_factory.mktemp("data"), random.Random(1)
    for name in ["dict.de.txt", "dict.en.txt", "dict.txt"]:
        (folder / name).write_text("".join(f"{word} 1\n" for word in WORDS))
    for language in ["de", "en"]:
        text = "".join(" ".join(draw.choices(WORDS, k=draw.randint(2, 6))) + "\n" for _ in range(6))
        for split in ["train", "valid", "test"]:
            for name in [f"{split}.de-en.{language}", split]:
                (folder / name).write_text(text)
            (folder / "text").mkdir(exist_ok=True)
            (folder / "text" / f"{split}.{language}").write_text(text)
    return folder


@pytest.fixture(scope="module")
def made(data, tmp_path_factory):
    """made("plain") is a fresh copy of what fairseq-train saved."""
    states = {}

    def train(name):
        if name not in states:
            folder = tmp_path_factory.mktemp(name)
            flags = "--optimizer adam --lr 0.02 --max-update 6 --batch-size 1 --num-workers 0"
            run_fairseq("train", f"{data} {MODELS[name]} {flags} --disable-validation --save-dir {folder}")
            states[name] = torch.load(folder / "checkpoint_last.pt")
        return copy.deepcopy(states[name])

    return train


def saved(state, path, **options):
    torch.save(state, path, **options)
    return path


def load_model(path, data):
    models, _, task = fairseq.checkpoint_utils.load_model_ensemble_and_task([str(path)], {"data": str(data)})
    return models[0].eval(), task.target_dictionary


@torch.no_grad()
def loss_of(model, dictionary, data):
    """Bits per token of the validation text, without smoothing."""
    total, tokens = 0.0, 0
    lines = [(data / "text" / f"valid.{language}").read_text().splitlines() for language in ["de", "en"]]
    for pair in zip(*lines, strict=True):
        source, target = (dictionary.encode_line(line, add_if_not_exist=False).long()[None] for line in pair)
        fed = target.roll(1)
        logits = (
            model(source, torch.tensor([source.numel()]), fed) if hasattr(model, "encoder") else model(fed)
        )
        total += torch.nn.functional.cross_entropy(logits[0][0], target[0], reduction="sum").item()
        tokens += target.numel()
    return total / tokens / math.log(2)


def evaluate(run, path, data, text="text"):
    flags = ["--dict-dir", data, "--activation-bits", 32, "--json", "--threads", 1]  # fairseq rounds none
    return json.loads(run("eval", path, data / text, *flags).stdout)


def assert_same_loss(run, path, data, fairseq_path=None, text="text"):
    expected = loss_of(*load_model(fairseq_path or path, data), data)
    assert evaluate(run, path, data, text)["nll_loss"] == pytest.approx(expected, abs=1e-4)


def tensors_of(run, path):
    return {tensor["name"]: tensor for tensor in json.loads(run("inspect", path, "--json").stdout)["tensors"]}


def as_args(state):
    """The form of 0.9 and 0.10."""
    state["args"] = state.pop("cfg")["model"]
    return state


def as_omegaconf(state):
    """The form of late 2020, with the model nested as hydra has it."""
    model = fairseq.models.transformer.TransformerConfig.from_namespace(state["cfg"]["model"])
    state["cfg"]["model"] = omegaconf.OmegaConf.to_container(
        omegaconf.OmegaConf.structured(model), enum_to_str=True
    )
    state["cfg"]["model"]["_name"] = "transformer"
    state["cfg"] = omegaconf.OmegaConf.create(
        {key: state["cfg"][key] for key in ["model", "task", "criterion"]}
    )
    return state


def in_old_layout(state):
    weights = state["model"]
    for name in [name for name in weights if ".q_proj." in name]:
        parts = [weights.pop(name.replace("q_proj", f"{part}_proj")) for part in "qkv"]
        weights[name.replace("q_proj.", "in_proj_")] = torch.cat(parts)
    for name in list(weights):
        numbers = {"self_attn": 0, "encoder_attn": 1, "final": 2 if name.startswith("decoder") else 1}
        old = re.sub(
            r"(\w+)_layer_norm", lambda found, numbers=numbers: f"layer_norms.{numbers[found[1]]}", name
        )
        weights[old.replace("output_projection.weight", "embed_out")] = weights.pop(name)
    return as_args(state)


@pytest.mark.parametrize("name", ["plain", "tied"])
def test_each_form_of_configuration_gives_fairseqs_loss(run, made, data, tmp_path, name):
    original = saved(made(name), tmp_path / "dict.pt")
    assert_same_loss(run, original, data)
    expected = evaluate(run, original, data)
    assert expected["label_smoothing"] == 0.1
    legacy = saved(as_args(made(name)), tmp_path / "args.pt", _use_new_zipfile_serialization=False)
    for path in [legacy, saved(as_omegaconf(made(name)), tmp_path / "omegaconf.pt")]:
        assert evaluate(run, path, data)["loss"] == expected["loss"]
        run("convert", path, "-o", tmp_path / "again.pt", "--force")
        again, before = torch.load(tmp_path / "again.pt"), torch.load(path)
        assert (again["args"], again.get("cfg")) == (before["args"], before.get("cfg"))


def test_a_language_model_goes_both_ways(run, made, data, tmp_path, monkeypatch):
    monkeypatch.setattr("numpy.compat", argparse.Namespace(long=int), raising=False)  # gone since NumPy 2
    (data / "lm").mkdir()
    for split in ["train", "valid"]:
        shutil.copy(data / split, data / "lm" / f"{split}.txt")
    assert_same_loss(run, saved(made("lm"), tmp_path / "a.pt"), data, text="lm")
    run(
        "train",
        data / "lm",
        "--finetune-from-model",
        tmp_path / "a.pt",
        "--dict-dir",
        data,
        "--max-update",
        2,
        "--save-dir",
        tmp_path,
        "--threads",
        1,
    )
    run("convert", tmp_path / "checkpoint_last.bin", "-o", tmp_path / "b.pt", "--to", "fairseq")
    assert_same_loss(run, tmp_path / "checkpoint_last.bin", data, tmp_path / "b.pt", text="lm")
    assert (tmp_path / "dict.txt").read_text().split()[::2] == WORDS


def test_an_old_layout_runs_and_trains_under_its_own_names(run, made, data, tmp_path):
    old = in_old_layout(made("plain"))
    paths = [saved(old, tmp_path / "old.pt"), saved(made("plain"), tmp_path / "new.pt")]
    assert_same_loss(run, paths[0], data)
    losses, translations = [], []
    for path in paths:
        tuned = tmp_path / path.stem / "checkpoint_last.bin"
        flags = ["--max-update", "3", "--lr", "0.01", "--lr-scheduler", "fixed", "--threads", "1"]
        run(
            "train",
            data / "text",
            "--finetune-from-model",
            path,
            "--dict-dir",
            data,
            "--save-dir",
            tuned.parent,
            *flags,
        )
        losses.append(evaluate(run, tuned, data)["loss"])
        translations.append(run("generate", tuned, "--max-len-b", 6, "--threads", 1, stdin="w1 w2\n").stdout)
    assert losses[0] == pytest.approx(losses[1], abs=1e-3)
    assert losses[0] < evaluate(run, paths[0], data)["loss"] - 0.1
    assert translations[0] == translations[1]
    (tmp_path / "recipe.yaml").write_text(RECIPE)
    run("quantize", paths[0], "--config", tmp_path / "recipe.yaml", "-o", tmp_path / "small.bin")
    run("convert", tmp_path / "small.bin", "-o", tmp_path / "small.pt", "--to", "fairseq")
    assert_same_loss(run, tmp_path / "small.bin", data, tmp_path / "small.pt")
    assert list(tensors_of(run, tmp_path / "small.bin")) == list(old["model"])


def test_copies_of_a_shared_embedding_are_tied_unless_they_differ(run, made, data, tmp_path):
    state = made("tied")
    state["model"] = OrderedDict((name, tensor.clone()) for name, tensor in state["model"].items())
    output = "decoder.output_projection.weight"
    assert (
        tensors_of(run, saved(state, tmp_path / "a.pt"))[output]["tied_to"] == "encoder.embed_tokens.weight"
    )
    state["model"][output] *= 2
    notice = run(
        "convert", saved(state, tmp_path / "b.pt"), "-o", tmp_path / "c.pt", "--to", "fairseq"
    ).stderr
    assert "their values differ" in notice
    assert_same_loss(run, tmp_path / "b.pt", data, tmp_path / "c.pt")
    model, _ = load_model(tmp_path / "c.pt", data)
    assert torch.equal(model.decoder.output_projection.weight, 2 * model.decoder.embed_tokens.weight)


def test_a_checkpoint_that_is_unchanged_keeps_its_training_state(run, made, tmp_path):
    state = made("tied")
    run("convert", saved(state, tmp_path / "a.pt"), "-o", tmp_path / "a.bin")
    run("convert", tmp_path / "a.bin", "-o", tmp_path / "b.pt", "--to", "fairseq")
    again = torch.load(tmp_path / "b.pt")
    assert (again["cfg"], again["optimizer_history"]) == (state["cfg"], state["optimizer_history"])
    moments = [each["last_optimizer_state"]["state"][0]["exp_avg"] for each in (state, again)]
    assert torch.equal(*moments)


def test_pq_layers_go_both_ways_bit_for_bit(run, made, data, tmp_path):
    state = made("tied")
    model, dictionary = load_model(saved(state, tmp_path / "dense.pt"), data)
    layers = [r"decoder\.layers\.0\.fc[12]|encoder\.embed_tokens|decoder\.quant_noise"]
    sizes = {"Linear": ("in_features", {"*": 4}), "Embedding": ("embedding_dim", {"*": 8})}
    centroids = {"Linear": ("in_features", {"*": 5}), "Embedding": ("embedding_dim", {"*": 16})}
    with mock.patch.object(torch.Tensor, "cuda", lambda tensor: tensor):
        pq.quantize_model_(model, pq.SizeTracker(model), layers, sizes, centroids, n_iter=2, verbose=False)
    state["model"] = model.state_dict()
    tensors = tensors_of(run, saved(state, tmp_path / "pq.pt"))
    assert list(tensors) == list(made("tied")["model"])
    assert (
        sum(tensor["encoding"]["kind"] == "pq" and not tensor["tied_to"] for tensor in tensors.values()) == 4
    )
    expected = loss_of(model.eval(), dictionary, data)
    assert evaluate(run, tmp_path / "pq.pt", data)["nll_loss"] == pytest.approx(expected, abs=1e-4)
    run("convert", tmp_path / "pq.pt", "-o", tmp_path / "pq.bin")
    run("convert", tmp_path / "pq.bin", "-o", tmp_path / "again.pt", "--to", "fairseq-pq")
    again = torch.load(tmp_path / "again.pt")["model"]
    assert list(again) == list(state["model"])
    for name, tensor in state["model"].items():
        assert (again[name].dtype, again[name].shape) == (tensor.dtype, tensor.shape), name
        assert again[name].numpy().tobytes() == tensor.numpy().tobytes(), name


@pytest.mark.parametrize("origin", ["quantized", "trained"])
def test_fairseq_generate_runs_what_qtool_writes(run, made, data, tmp_path, origin):
    if origin == "quantized":
        model = tmp_path / "model.bin"
        (tmp_path / "recipe.yaml").write_text(RECIPE)
        source = saved(made("tied"), tmp_path / "a.pt")
        run("quantize", source, "--config", tmp_path / "recipe.yaml", "--dict-dir", data, "-o", model)
        run("convert", model, "-o", tmp_path / "pq.pt", "--to", "fairseq-pq")
        run("diff", model, tmp_path / "pq.pt")
    else:
        model = tmp_path / "checkpoint_last.bin"
        flags = (
            f"{TRANSLATION} --max-update 9 --lr 0.01 --lr-scheduler fixed --quant-noise-pq 0.1 --threads 1"
        )
        run("train", data / "text", *flags.split(), "--save-dir", tmp_path)
    out = tmp_path / "out"
    out.mkdir()
    run("convert", model, "-o", out / "model.pt", "--to", "fairseq")
    for language in ["de", "en"]:
        shutil.copy(data / f"test.de-en.{language}", out)
    _, cfg, task = fairseq.checkpoint_utils.load_model_ensemble_and_task(
        [str(out / "model.pt")], {"data": str(out)}
    )
    assert task.build_criterion(cfg.criterion).sentence_avg is False
    search = "--max-len-b 8 --beam 2"
    run_fairseq(
        "generate", f"{out} --path {out}/model.pt -s de -t en {search} --results-path {out} --num-workers 0"
    )
    theirs = sorted(
        line.split("\t") for line in (out / "generate-test.txt").read_text().split("\n") if line[:2] == "H-"
    )
    flags = f"{search} --json --threads 1 --activation-bits 16"
    ours = run("generate", model, "-i", out / "test.de-en.de", *flags.split())
    answers = [json.loads(line) for line in ours.stdout.splitlines()]
    assert len(answers) == 6
    assert [answer["text"] for answer in answers] == [text for _, _, text in theirs]
    assert [answer["score"] for answer in answers] == pytest.approx(
        [float(s) for _, s, _ in theirs], abs=1e-3
    )


def test_a_siblings_dictionary_is_named_with_both_sizes(run, made, data, tmp_path):
    path = saved(made("plain"), tmp_path / "a.pt")
    shutil.copy(data / "dict.de.txt", tmp_path)
    (tmp_path / "dict.en.txt").write_text("".join(f"{word} 1\n" for word in WORDS[:92]))
    for flags in [[], ["--dict-dir", tmp_path]]:
        message = run("eval", path, data / "text", *flags, status=1).stderr
        assert all(part in message for part in ["96", "104", str(tmp_path / "dict.en.txt"), "--dict-dir"])


def test_dictionaries_beside_a_checkpoint_travel_with_it(run, made, data, tmp_path):
    for language in ["de", "en"]:
        shutil.copy(data / f"dict.{language}.txt", tmp_path)
    out = tmp_path / "out"
    out.mkdir()
    run("convert", saved(made("plain"), tmp_path / "a.pt"), "-o", out / "a.bin")
    run("generate", out / "a.bin", "--prompt", "w1", "--max-len-b", 2, "--threads", 1)
    (out / "dict.en.txt").write_text("another 1\n")
    assert "--force" in run("convert", out / "a.bin", "-o", out / "b.pt", "--to", "fairseq", status=1).stderr
    assert sorted(path.name for path in out.iterdir()) == ["a.bin", "dict.en.txt"]


def test_languages_that_are_not_recorded_follow_from_the_sizes(run, tmp_path):
    weights = {
        "encoder.embed_tokens.weight": torch.ones(9, 2),
        "decoder.embed_tokens.weight": torch.ones(7, 2),
    }
    args = argparse.Namespace(arch="transformer", source_lang=None, target_lang=None)
    path = saved({"args": args, "model": weights, "optimizer_history": []}, tmp_path / "a.pt")
    for language, words in {"fr": 5, "de": 3, "en": 4}.items():
        (tmp_path / f"dict.{language}.txt").write_text("".join(f"{word} 1\n" for word in WORDS[:words]))
    found = json.loads(run("inspect", path, "--json").stdout)["architecture"]
    assert (found["source_lang"], found["target_lang"]) == ("fr", "de")
    (tmp_path / "dict.en.txt").write_text("a 1\nb 1\nc 1\n")
    assert "source_lang" not in json.loads(run("inspect", path, "--json").stdout)["architecture"]
    (tmp_path / "dict.fr.txt").unlink()
    message = run("convert", path, "-o", tmp_path / "a.bin", "--dict-dir", tmp_path, status=1).stderr
    assert all(part in message for part in ["9 and 7 rows", "dict.de.txt has 7", "--dict-dir"])


@pytest.mark.parametrize(
    ("change", "message"),
    [({"cross_self_attention": True}, "uses cross_self_attention"), ({"arch": "lstm"}, "'lstm'")],
)
def test_a_model_that_would_run_wrongly_is_refused(run, made, data, tmp_path, change, message):
    state = as_args(made("plain"))
    state["args"] = argparse.Namespace(**vars(state["args"]) | change)
    path = saved(state, tmp_path / "a.pt")
    assert message in run("eval", path, data / "text", "--dict-dir", data, status=1).stderr
    run("convert", path, "-o", tmp_path / "b.pt", "--to", "fairseq")


@pytest.mark.parametrize(("name", "loss", "nll_loss"), [("dense", 3.8304, 2.3791), ("noise", 3.8596, 2.3992)])
def test_the_reference_models_give_fairseqs_loss(run, shared, name, loss, nll_loss):
    result = json.loads(
        run(
            "eval", shared / "reference" / f"{name}.pt", shared / "data" / "multi30k", "--no-bleu", "--json"
        ).stdout
    )
    assert result["tokens"] == 14322
    assert (result["loss"], result["nll_loss"]) == pytest.approx((loss, nll_loss), abs=1e-3)


@pytest.mark.parametrize("name", ["dense", "noise"])
def test_the_reference_models_give_fairseqs_translations(run, shared, name):
    sources = gzip.decompress((shared / "data" / "multi30k" / "test.de.gz").read_bytes()).decode()
    ours = run(
        "generate", shared / "reference" / f"{name}.pt", "--beam", 5, stdin=sources
    ).stdout.splitlines()
    theirs = (shared / "reference" / f"{name}.test.en").read_text().splitlines()
    assert len(theirs) == 1000
    assert sum(a == b for a, b in zip(ours, theirs, strict=True)) >= 990
