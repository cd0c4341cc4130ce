"""BART, Marian and T5 against transformers: drawn models and searches, and Marian's tokenizer.

QTOOL_DRAWS=N draws N of each family. Gradients are compared in tests/model/test_transformers.c.
"""

import json
import math
import os
import random
import re
import subprocess

import pytest
from conftest import ENVIRONMENTS

DRAWS = int(os.environ.get("QTOOL_DRAWS", "4"))
ENGLISH = [f"The {n * 37} quick foxes can't jump over {n} lazy dogs, said Zoë." for n in range(14)]
GERMAN = [f"Zwölf Boxkämpfer jagen {n * 11} Füchse über den großen Deich, sagte er." for n in range(14)]
SOURCES = ["The lazy foxes jump.", "  said ｆｕｌｌ 日本語  Zoë</s> <unk>over", ">>deu<< 7 dogs", ">>x<<ﬁ"]
TARGETS = ["Zwölf Füchse jagen.", "er sagte  ☃☃ 12", "", "The Deich <pad>"]
CLASSES = {
    "bart": "BartForConditionalGeneration",
    "marian": "MarianMTModel",
    "t5": "T5ForConditionalGeneration",
}
SEARCHES = {
    "num_beams": [1, 3, 3, 4],
    "length_penalty": [0.5, 2.0],
    "early_stopping": [True, False, "never"],
    "min_length": [4, 9],
    "max_length": [12, 15],
    "no_repeat_ngram_size": [1, 2],
    "repetition_penalty": [1.5],
    "renormalize_logits": [True],
    "forced_bos_token_id": [5],
    "bad_words_ids": [[[6], [7, 8]]],
}


def train_pieces(peer, lines, path, kind="unigram"):
    with path.open("wb") as file:
        peer("sentencepiece").SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=file,
            model_type=kind,
            vocab_size=60,
            hard_vocab_limit=False,
            num_threads=1,
            minloglevel=2,
        )
    model = peer("sentencepiece").SentencePieceProcessor(model_file=str(path))
    return [(model.id_to_piece(i), model.get_score(i)) for i in range(3, len(model))]


@pytest.fixture(scope="module")
def tokenizers(peer, tmp_path_factory):
    transformers = peer("transformers")
    transformers.logging.disable_progress_bar()
    peer("torch").set_num_threads(1)
    folder = tmp_path_factory.mktemp("pieces")
    scored = train_pieces(peer, ENGLISH, folder / "source.spm")
    pieces = dict(scored + train_pieces(peer, GERMAN, folder / "target.spm", "bpe"))
    # As in the real ones, vocab.json has its own order, and lacks some pieces.
    names = ["</s>", "<unk>", *sorted(pieces)[1:], ">>deu<<", "<pad>"]
    (folder / "vocab.json").write_text(json.dumps({name: i for i, name in enumerate(names)}))
    files = [str(folder / name) for name in ("source.spm", "target.spm", "vocab.json")]
    proto = peer("sentencepiece.sentencepiece_model_pb2").ModelProto.FromString(
        (folder / "source.spm").read_bytes()
    )
    letters = sorted(peer("tokenizers").pre_tokenizers.ByteLevel.alphabet())
    letters = ["<s>", "<pad>", "</s>", "<unk>", *letters, "Ġd", "er", "<mask>"]
    return {
        "marian": transformers.MarianTokenizer(*files, source_lang="en", target_lang="de"),
        "t5": transformers.T5Tokenizer(
            [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *scored],
            _spm_precompiled_charsmap=proto.normalizer_spec.precompiled_charsmap,
            extra_ids=2,
        ),
        "bart": transformers.BartTokenizer({x: i for i, x in enumerate(letters)}, [("Ġ", "d"), ("e", "r")]),
    }


def drawn_settings(draw, family, tokenizer):
    settings = {"vocab_size": len(tokenizer), "d_model": draw.choice([12, 18])}
    settings |= {"pad_token_id": tokenizer.pad_token_id, "eos_token_id": tokenizer.eos_token_id}
    settings |= {"decoder_start_token_id": 2 if family == "bart" else tokenizer.pad_token_id}
    settings |= {"tie_word_embeddings": draw.random() < 0.7}
    if family == "t5":
        return settings | {
            "num_layers": draw.choice([1, 2]),
            "num_decoder_layers": draw.choice([None, 1, 3]),
            "num_heads": draw.choice([1, 5]),
            "d_kv": draw.choice([3, 8]),
            "d_ff": 20,
            "feed_forward_proj": draw.choice(["relu", "gelu", "gated-gelu", "gated-silu"]),
            "relative_attention_num_buckets": draw.choice([5, 14, 32]),
            "relative_attention_max_distance": draw.choice([17, 128]),
            "layer_norm_epsilon": draw.choice([1e-6, 0.1]),
        }
    for side in ("encoder", "decoder"):
        settings |= {f"{side}_layers": draw.choice([1, 2]), f"{side}_ffn_dim": draw.choice([7, 20])}
        settings |= {f"{side}_attention_heads": draw.choice([1, 3])}
    if family == "marian":
        settings |= {"d_model": draw.choice([9, 12]), "share_encoder_decoder_embeddings": draw.random() < 0.7}
    return settings | {
        "activation_function": draw.choice(["gelu", "swish", "relu"]),
        "scale_embedding": draw.random() < 0.5,
        "max_position_embeddings": 96,
    }


def save_drawn(peer, tokenizers, family, seed, folder, **fixed):
    """Gives the model and the tokenizer as transformers loads them from the folder."""
    torch, transformers = peer("torch"), peer("transformers")
    draw = random.Random(f"{family} {seed}")
    torch.manual_seed(seed)
    model_class = getattr(transformers, CLASSES[family])
    model = model_class(model_class.config_class(**drawn_settings(draw, family, tokenizers[family]) | fixed))
    for name, value in model.state_dict().items():
        if family != "marian" or "embed_positions" not in name:
            torch.nn.init.normal_(value, "norm" in name and name.endswith("weight"), 0.4)
    if family == "t5" and not model.config.scale_decoder_outputs:  # as in v1.1
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))
    model.save_pretrained(folder)
    tokenizers[family].save_pretrained(folder)
    path = folder / "generation_config.json"
    search = {key: draw.choice(values) for key, values in SEARCHES.items() if draw.random() < 0.6}
    search["_from_model_config"] = False
    path.write_text(json.dumps(json.loads(path.read_text()) | search))
    return model_class.from_pretrained(folder), transformers.AutoTokenizer.from_pretrained(folder)


def write_pairs(folder, sources=SOURCES, targets=TARGETS):
    folder.mkdir()
    for split in ("train", "valid"):
        (folder / f"{split}.en").write_text("\n".join(sources) + "\n")
        (folder / f"{split}.de").write_text("\n".join(targets) + "\n")
    return folder


def their_loss(model, tokenizer, prefix=""):
    """In bits for each token, and the number of tokens."""
    nats = tokens = 0
    for source, target in zip(SOURCES, TARGETS, strict=True):
        pair = tokenizer(prefix + source, text_target=target, return_tensors="pt")
        nats += model(**pair).loss.item() * pair.labels.numel()
        tokens += pair.labels.numel()
    return nats / tokens / math.log(2), tokens


def their_texts(model, tokenizer, prefix="", **search):
    search["use_cache"] = False  # T5's cache fails on a decoder that is deeper than its encoder
    outputs = [model.generate(**tokenizer(prefix + x, return_tensors="pt"), **search)[0] for x in SOURCES]
    return tokenizer.batch_decode(outputs, skip_special_tokens=True)


def scores(run, *arguments):
    return json.loads(run("eval", *arguments, "--json", "--threads=1").stdout)


def generated(run, folder, *flags):
    result = run("generate", folder, "--json", "--threads=1", *flags, stdin="\n".join(SOURCES) + "\n")
    return [json.loads(line)["text"] for line in result.stdout.split("\n")[:-1]]


@pytest.mark.parametrize("seed", range(DRAWS))
@pytest.mark.parametrize("family", CLASSES)
def test_drawn_models_score_and_write_as_in_transformers(run, peer, tokenizers, tmp_path, family, seed):
    folder = tmp_path / "model"
    model, tokenizer = save_drawn(peer, tokenizers, family, seed, folder)
    ours = scores(run, folder, write_pairs(tmp_path / "data"), "-s", "en", "--no-bleu")
    assert (ours["loss"], ours["tokens"]) == pytest.approx(their_loss(model, tokenizer), rel=1e-5)
    assert generated(run, folder) == their_texts(model, tokenizer)


def test_a_table_is_scored_like_two_files_and_with_the_model_s_search(run, peer, tokenizers, tmp_path):
    folder = tmp_path / "model"
    model, tokenizer = save_drawn(peer, tokenizers, "marian", 1, folder)
    targets = their_texts(model, tokenizer, min_new_tokens=30, max_new_tokens=40)
    flags = ("--min-len=30", "--max-new-tokens=40")
    # Its tokenizer says which way it translates.
    from_files = scores(run, folder, write_pairs(tmp_path / "data", targets=targets), *flags)
    rows = [json.dumps({"summary": b, "article": a}) for a, b in zip(SOURCES, targets, strict=True)]
    (tmp_path / "pairs.jsonl").write_text("\n".join(rows))
    from_table = scores(run, folder, tmp_path / "pairs.jsonl", *flags)
    assert from_files["bleu"] == from_table["bleu"] == pytest.approx(100)
    assert from_files["loss"] == from_table["loss"]


@pytest.mark.parametrize("family", CLASSES)
def test_transformers_loads_what_is_trained_and_quantized(run, peer, tokenizers, tmp_path, family):
    folder, data = tmp_path / "model", write_pairs(tmp_path / "data")
    model, tokenizer = save_drawn(peer, tokenizers, family, 0, folder, d_model=48, tie_word_embeddings=True)
    common = ("-s", "en", "--threads=1")
    tuning = ("--max-update=8", "--lr=0.01", "--dropout=0", "--eval-bleu", "--save-dir", tmp_path / "run")
    run("train", data, "--finetune-from-model", folder, *tuning, *common)
    trained, small = tmp_path / "run" / "checkpoint_last.bin", tmp_path / "small.bin"
    run("quantize", trained, "--preset=int8", "--data", data, "-o", small, *common)
    run("convert", small, "--to=hf", "-o", tmp_path / "back")
    loss = their_loss(type(model).from_pretrained(tmp_path / "back"), tokenizer)[0]
    assert loss < 0.8 * their_loss(model, tokenizer)[0]
    ours = scores(run, small, data, "-s", "en", "--no-bleu", "--activation-bits=32")
    assert ours["loss"] == pytest.approx(loss, rel=1e-4)


def test_a_task_gives_its_prefix_and_its_search(run, peer, tokenizers, tmp_path):
    folder, prefix, search = tmp_path / "model", "lazy said: ", {"num_beams": 2, "max_length": 7}
    tasks = {"translation_en_to_de": {"prefix": prefix, **search}, "summarization": {"prefix": "fox "}}
    model, tokenizer = save_drawn(peer, tokenizers, "t5", 0, folder, task_specific_params=tasks)
    assert generated(run, folder, "-s", "en", "-t", "de") == their_texts(model, tokenizer, prefix, **search)
    assert generated(run, folder, "--model-task=summarization") == their_texts(model, tokenizer, "fox ")
    assert generated(run, folder, "--prefix", prefix) == their_texts(model, tokenizer, prefix)
    ours = scores(run, folder, write_pairs(tmp_path / "data"), "--no-bleu")
    assert (ours["loss"], ours["tokens"]) == pytest.approx(their_loss(model, tokenizer, prefix), rel=1e-5)


def llama_cpp(program, *arguments):
    path = ENVIRONMENTS / "llama.cpp" / "bin" / f"llama-{program}"
    if not path.is_file():
        pytest.skip("llama.cpp is not installed; run scripts/peers llama.cpp")
    return subprocess.run([path, *arguments], capture_output=True, text=True, check=True, timeout=300).stdout


@pytest.mark.parametrize("kind", ["relu", "gated-gelu"])
def test_t5_is_the_same_in_gguf(run, peer, tokenizers, tmp_path, kind):
    folder, path, data = tmp_path / "model", tmp_path / "t5.gguf", write_pairs(tmp_path / "data")
    fixed = {"feed_forward_proj": kind, "tie_word_embeddings": kind == "relu", "d_model": 32, "d_kv": 8}
    fixed |= {"relative_attention_max_distance": 128, "num_layers": 2, "num_decoder_layers": 1}
    model, tokenizer = save_drawn(peer, tokenizers, "t5", 0, folder, **fixed)
    run("convert", folder, "-o", path)
    run("convert", path, "--to=hf", "-o", tmp_path / "back")
    expected = pytest.approx(their_loss(model, tokenizer)[0], rel=1e-5)
    assert scores(run, path, data, "-s", "en", "--no-bleu")["loss"] == expected
    again = peer("transformers").AutoTokenizer.from_pretrained(tmp_path / "back")
    assert their_loss(type(model).from_pretrained(tmp_path / "back"), again)[0] == expected
    for source in SOURCES[:2]:
        ids = llama_cpp("tokenize", "-m", path, "-p", source, "--ids", "--log-disable")
        assert json.loads(ids) == tokenizer(source, add_special_tokens=False).input_ids
    plain = peer("transformers").GenerationConfig(decoder_start_token_id=0, eos_token_id=1, max_new_tokens=12)
    model.generation_config = plain
    text = llama_cpp("simple", "-m", path, "-n", "12", SOURCES[0]).split("</s>")[1]  # after the source
    theirs = their_texts(model, tokenizer)[0].strip()
    assert theirs
    assert re.sub("<.*?>", "", text).strip().startswith(theirs)


def test_t5_small_translates_as_in_transformers(run, peer, pretrained):
    folder, transformers = pretrained("google-t5/t5-small"), peer("transformers")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    search = dict(model.config.task_specific_params["translation_en_to_de"])
    source = tokenizer(search.pop("prefix") + SOURCES[0], return_tensors="pt")
    expected = tokenizer.decode(model.generate(**source, **search)[0], skip_special_tokens=True)
    assert run("generate", folder, "-s", "en", "-t", "de", "--prompt", SOURCES[0]).stdout == expected + "\n"
