"""Folders with drawn classes, settings, parts and files: each is read as in transformers, or refused."""

import json
import os
import random

import pytest
import tokenizer_peer as compare

tokenizers = pytest.importorskip("tokenizers")
transformers = pytest.importorskip("transformers")

DRAWS = int(os.environ.get("QTOOL_DRAWS", "120"))
ROLES = [f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]
MARKS = [
    "<s>",
    "<pad>",
    "</s>",
    "<unk>",
    "<mask>",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "<|endoftext|>",
    "<sep>",
    "<cls>",
]
NEW = ["<new>", "<Other>", "<image>", "at", "<eod>", "[MASK]"]
PROSE = "The cat , it 's said , ate 12 cafés . Then the bat ate the cat 's hat ! 中文"
TEXTS = [
    "",
    " a  the ``Cat''\n",
    PROSE,
    "Cafe\u0301 ﬁ ▁x 😀",
    "the bat",
    *(f"{mark}the {mark} cat{mark.lower()}" for mark in MARKS + NEW),
]
# For each kind of vocabulary: the classes that suit it, and the types of models.
KINDS = {
    "pieces": (
        ["Bert", "DistilBert", "Electra", "MobileBert", "MPNet"],
        ["bert", "distilbert", "roberta", "llama"],
    ),
    "bytes": (
        ["GPT2", "Roberta", "Bart", "Longformer", "Qwen2", "GPTNeoX", "Llama"],
        ["gpt2", "roberta", "qwen2", "qwen3", "llama", "mistral"],
    ),
    "marked": (["Llama", "Llama", "CodeLlama", "Gemma"], ["llama", "llama", "mistral", "qwen2"]),
    "scored": (["XLNet", "XLMRoberta", "Camembert", "T5"], ["xlnet", "xlm-roberta", "bert", "gpt2"]),
}
FLAGS = [
    *("add_bos_token", "add_eos_token", "add_prefix_space", "legacy", "trim_offsets", "split_special_tokens"),
    *("do_lower_case", "strip_accents", "tokenize_chinese_chars", "keep_accents", "remove_space"),
    *("do_basic_tokenize", "clean_up_tokenization_spaces"),
    "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output",
]
CHOICES = {
    **{flag: [True, False] for flag in FLAGS},
    "model_max_length": [7, 512, int(1e30), None],
    "max_len": [9],
    "padding_side": ["left", "right"],
    "truncation_side": ["left", "right"],
    "model_input_names": [["input_ids"], ["input_ids", "token_type_ids"]],
}


def merged(symbols, words):
    """A vocabulary and merges that spell each word from the left."""
    symbols, merges = list(symbols), []
    for word in words:
        for end in range(2, len(word) + 1):
            if word[:end] not in symbols:
                symbols.append(word[:end])
                merges.append((word[: end - 1], word[end - 1]))
    return {symbol: index for index, symbol in enumerate(symbols)}, merges


def draw_tokenizer(draw, kind):
    models, cutters, decoders = tokenizers.models, tokenizers.pre_tokenizers, tokenizers.decoders
    normalizers, processors = tokenizers.normalizers, tokenizers.processors
    letters = sorted(set(PROSE + PROSE.lower() + "▁<>") - {" "})
    scheme = draw.choice(["always", "first", "never"])
    if kind == "pieces":
        symbols = [*MARKS, *letters, *(f"##{letter}" for letter in letters), "the", "cat", "##at", "cafe"]
        made = tokenizers.Tokenizer(models.WordPiece(merged(symbols, [])[0], unk_token="[UNK]"))
        made.pre_tokenizer = draw.choice([cutters.BertPreTokenizer(), cutters.Whitespace()])
        made.decoder = decoders.WordPiece(cleanup=draw.random() < 0.5)
    elif kind == "bytes":
        symbols = [*MARKS, *sorted(cutters.ByteLevel.alphabet())]
        vocabulary = merged(symbols, ["Ġthe", "Ġcat", "at", "12", "ĠĠ"])
        made = tokenizers.Tokenizer(models.BPE(*vocabulary, ignore_merges=draw.random() < 0.3))
        last = cutters.ByteLevel(add_prefix_space=draw.random() < 0.5, use_regex=draw.random() < 0.8)
        made.pre_tokenizer = draw.choice([last, cutters.Sequence([cutters.Digits(True), last])])
        made.decoder = decoders.ByteLevel()
    elif kind == "marked":
        symbols = [*MARKS, *(f"<0x{byte:02X}>" for byte in range(draw.choice([0xF0, 256]))), *letters]
        vocabulary = merged(symbols, ["▁the", "▁cat", "at", "▁▁"])
        made = tokenizers.Tokenizer(models.BPE(*vocabulary, unk_token="<unk>", byte_fallback=True))
        made.pre_tokenizer = cutters.Metaspace(prepend_scheme=scheme, split=draw.random() < 0.5)
        made.decoder = decoders.Sequence(
            [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        )
    else:
        scores = [
            (piece, -draw.randint(1, 99) / 8) for piece in [*MARKS, *letters, "▁the", "▁c", "at", "cat"]
        ]
        made = tokenizers.Tokenizer(models.Unigram(scores, unk_id=3))
        made.pre_tokenizer = cutters.Metaspace(prepend_scheme=scheme)
        made.decoder = decoders.Metaspace(prepend_scheme=scheme)
    steps = [
        normalizers.NFKC(),
        normalizers.Lowercase(),
        normalizers.Prepend("▁"),
        normalizers.BertNormalizer(),
    ]
    if draw.random() < 0.5:
        made.normalizer = draw.choice(steps)
    ends = [("<s>", 0), ("</s>", 2)]
    frames = [
        processors.ByteLevel(trim_offsets=draw.random() < 0.5),
        processors.BertProcessing(*ends),
        processors.RobertaProcessing(*ends),
        processors.TemplateProcessing("<s> $A", "<s> $A <s>:1 $B:1", ends),
        processors.TemplateProcessing("$A </s>", "$A </s> $B </s>", ends),
    ]
    if draw.random() < 0.7:
        made.post_processor = draw.choice(frames)
    made.add_tokens([tokenizers.AddedToken(**draw_flags(draw, mark)) for mark in some(draw, MARKS + NEW)])
    if draw.random() < 0.15:
        made.enable_padding(direction=draw.choice(["left", "right"]), pad_token=draw.choice(MARKS + NEW))
    if draw.random() < 0.15:
        made.enable_truncation(5, direction=draw.choice(["left", "right"]))
    return made


def some(draw, items, most=4):
    return draw.sample(list(items), draw.randint(0, most))


def draw_flags(draw, content):
    flags = {name: draw.random() < 0.2 for name in ("lstrip", "rstrip", "single_word", "normalized")}
    return {"content": content, **flags, "special": draw.random() < 0.6}


def draw_special_tokens(draw, in_config):
    def token():
        content = draw.choice(MARKS + NEW)
        if draw.random() < 0.7:
            return content
        return draw_flags(draw, content) | ({"__type": "AddedToken"} if in_config else {})

    tokens = {name: token() if draw.random() < 0.9 else None for name in some(draw, [*ROLES, "image_token"])}
    if draw.random() < 0.3:
        tokens["additional_special_tokens"] = some(draw, MARKS + NEW)
    if draw.random() < 0.3:
        tokens["extra_special_tokens"] = draw.choice([some(draw, NEW), {}, {"audio_token": draw.choice(NEW)}])
    return tokens


def draw_folder(draw, folder):
    kind = draw.choice(list(KINDS))
    classes, types = KINDS[kind]
    made = draw_tokenizer(draw, kind)
    names = [f"{name}Tokenizer{draw.choice(['', 'Fast'])}" for name in classes * 2]
    name = draw.choice(
        [*names, "TokenizersBackend", "PreTrainedTokenizerFast", "HomeMadeTokenizer", None, None]
    )
    model = {"model_type": draw.choice(types)}
    config = {key: draw.choice(CHOICES[key]) for key in some(draw, CHOICES, 9)} | draw_special_tokens(
        draw, True
    )
    if name:
        (model if draw.random() < 0.15 else config)["tokenizer_class"] = name
    size = made.get_vocab_size()
    numbered = {
        mark: made.token_to_id(mark) or size + i for i, mark in enumerate(some(draw, MARKS[1:] + NEW))
    }
    if draw.random() < 0.4:
        config["added_tokens_decoder"] = {index: draw_flags(draw, mark) for mark, index in numbered.items()}
    files = {
        "tokenizer_config.json": (0.9, config),
        "special_tokens_map.json": (0.4, draw_special_tokens(draw, False)),
        "added_tokens.json": (0.3, numbered),
        "config.json": (1, model),
    }
    folder.mkdir()
    for file, (chance, content) in files.items():
        if draw.random() < chance:
            (folder / file).write_text(json.dumps(content))
    has_older = kind in ("pieces", "bytes") and draw.random() < 0.6
    if has_older:
        made.model.save(str(folder))
    if not has_older or draw.random() < 0.4:
        made.save(str(folder / "tokenizer.json"))


def outcome(probe, folder):
    try:
        theirs = transformers.AutoTokenizer.from_pretrained(folder)
        theirs(TEXTS)
    except Exception:
        return "fails in transformers"
    try:
        compare.check(probe, folder, theirs, TEXTS)
    except RuntimeError as refusal:
        if "; " not in str(refusal):  # no remedy is named, so it crashed
            raise
        return "refused"
    return "equal"


def test_drawn_folders(qtool, tmp_path):
    outcomes = []
    for seed in {*range(DRAWS), 160, 1146, 1729}:  # the three are rare corners
        draw_folder(random.Random(seed), tmp_path / str(seed))
        try:
            outcomes.append(outcome(qtool.parent / "tokenizer_probe", tmp_path / str(seed)))
        except AssertionError as difference:
            raise AssertionError(f"{tmp_path / str(seed)} differs") from difference
    assert outcomes.count("equal") > 0.75 * DRAWS


def test_no_class_of_transformers_is_taken_for_a_plain_one(qtool, tmp_path):
    """A class that qtool did not know of would get tokenizer.json as it is, and so its upper case kept."""
    made = tokenizers.Tokenizer(tokenizers.models.WordLevel({"A": 0}, "A"))
    made.save(str(tmp_path / "tokenizer.json"))
    registered = transformers.models.auto.tokenization_auto.TOKENIZER_MAPPING_NAMES.values()
    names = {name for name in [*registered, *dir(transformers)] if name and name.endswith("Tokenizer")}
    helpers = {"Auto", "PreTrained", "Basic", "Wordpiece", "Character", "Mecab"}
    for name in sorted(names - {f"{helper}Tokenizer" for helper in helpers}):
        (tmp_path / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": name}))
        with pytest.raises(RuntimeError, match="tokenizer_class"):
            compare.ask(qtool.parent / "tokenizer_probe", "facts", tmp_path)
