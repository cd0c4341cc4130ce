"""Drawn models, tasks and searches against transformers. Each draw is equal or refused.

QTOOL_DRAWS=N draws N of each. transformers loads the same folder as qtool, after its files have been edited.
"""

import csv
import json
import math
import os
import random
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
DRAWS = int(os.environ.get("QTOOL_DRAWS", "0"))
DECODERS = ["GPT2", "Llama", "Mistral", "Qwen2", "Qwen3", "Gemma2", "Gemma3", "Phi3"]
ENCODERS = ["Bert", "Roberta", "XLMRoberta", "DistilBert"]
CLASSIFIERS = [
    f"{stem}ForSequenceClassification".replace("Gemma3", "Gemma3Text")
    for stem in [*DECODERS, *ENCODERS, "XLNet"]
]
WRITERS = ["GPT2LMHeadModel", *(f"{stem}ForCausalLM" for stem in DECODERS[1:])]
CLASSES = [
    *WRITERS * 3,
    *CLASSIFIERS,
    *(stem + head for stem in ENCODERS for head in ["ForMaskedLM", "ForQuestionAnswering"]),
    "XLNetForQuestionAnswering",
    "XLNetForQuestionAnsweringSimple",
]
ACTIVATIONS = ["gelu", "gelu_new", "gelu_fast", "gelu_python_tanh", "relu", "silu", "tanh", "mish"]
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LONGROPE = {"rope_type": "longrope", "short_factor": [1, 1.5], "long_factor": [2.5, 6]}
ROPES = [
    None,
    {},
    {"rope_type": "default"},
    {"rope_type": "default", "rope_theta": 7.0},
    {"type": "linear", "factor": 3.0},
    {"rope_type": "linear", "type": "dynamic", "factor": 2.0, "rope_theta": 50.0},
    {"rope_type": "dynamic", "factor": 2.0},
    LLAMA3,
    {**LLAMA3, "original_max_position_embeddings": 16, "rope_theta": 20.0},
    {"rope_type": "yarn", "factor": 2.0},
    {
        "rope_type": "yarn",
        "factor": 3.0,
        "beta_fast": 2,
        "beta_slow": 0.1,
        "truncate": False,
        "rope_theta": 9.0,
    },
    {
        "rope_type": "yarn",
        "factor": 4.0,
        "mscale": 3.0,
        "mscale_all_dim": 0.5,
        "original_max_position_embeddings": 16,
    },
    {"rope_type": "yarn", "factor": None, "attention_factor": 0.8, "original_max_position_embeddings": 12},
    LONGROPE | {"original_max_position_embeddings": 7},
    LONGROPE | {"factor": 9.0},
]
ABSENT = object()
# Edits of config.json that leave the tensors' shapes alone.
OF_ALL = {"is_causal": [None, None, True, False], "use_cache": [False], "a_stray_key": [3]}
OF_DECODERS = {
    "sliding_window": [ABSENT, None, 4, 30],
    "layer_types": [None, ["full_attention"] * 2, ["full_attention", "sliding_attention"]],
    "pad_token_id": [ABSENT, None, 0, 1, 2],
}
OF_LLAMAS = OF_DECODERS | {
    "rope_scaling": ROPES,
    "rope_parameters": [ABSENT, *ROPES],
    "rope_theta": [3.0, 500],
    "original_max_position_embeddings": [8, 64],
    "max_position_embeddings": [ABSENT, 64],
    "rms_norm_eps": [ABSENT, 0.1],
    "hidden_act": [ABSENT, *ACTIVATIONS],
    "use_sliding_window": [True, True, False],
    "max_window_layers": [0, 1, 2],
}
OF_GEMMAS = OF_LLAMAS | {
    "hidden_activation": [ABSENT, *ACTIVATIONS],
    "query_pre_attn_scalar": [ABSENT, 1, 3],
    "final_logit_softcapping": [ABSENT, None, 1.5],
    "sliding_window": [ABSENT, 2, 4],
}
OF_GEMMA3 = OF_GEMMAS | {
    "rope_parameters": [ABSENT] * 6
    + [{"full_attention": a, "sliding_attention": b} for a, b in zip(ROPES, ROPES[::-1], strict=True)],
    "rope_local_base_freq": [2.0],
    "sliding_window_pattern": [1, 2],
}
OF_PHI3 = OF_LLAMAS | {
    "rope_scaling": [LONGROPE, LONGROPE | {"rope_type": "su"}, LONGROPE | {"attention_factor": 1.4}],
    "rope_parameters": [ABSENT],
    "original_max_position_embeddings": [ABSENT, 3, 7],
    "partial_rotary_factor": [0.5, 0.7],
}
OF_BERTS = {
    "layer_norm_eps": [ABSENT, 0.1],
    "hidden_act": [ABSENT, *ACTIVATIONS],
    "num_attention_heads": [1, 4],
}
EDITS = {
    "gpt2": OF_DECODERS
    | {
        "activation_function": [ABSENT, *ACTIVATIONS],
        "layer_norm_epsilon": [ABSENT, 0.1],
        "scale_attn_weights": [False],
        "scale_attn_by_inverse_layer_idx": [True],
        "reorder_and_upcast_attn": [True],
        "num_attention_heads": [1, 4],
    },
    **dict.fromkeys(["llama", "mistral", "qwen2", "qwen3"], OF_LLAMAS),
    "gemma2": OF_GEMMAS | {"attn_logit_softcapping": [ABSENT, None, 0.7]},
    "gemma3_text": OF_GEMMA3,
    "phi3": OF_PHI3,
    "bert": OF_BERTS,
    **dict.fromkeys(["roberta", "xlm-roberta"], OF_BERTS | {"pad_token_id": [ABSENT, 0, 2]}),
    "distilbert": {"activation": ACTIVATIONS, "num_attention_heads": [1, 4], "layer_norm_eps": [0.1]},
    "xlnet": {
        "ff_activation": ACTIVATIONS,
        "layer_norm_eps": [0.1],
        "clamp_len": [0, 2],
        "same_length": [True],
        "mem_len": [None, 2],
        "attn_type": ["bi", "uni"],
        "summary_type": ["first", "last", "mean"],
        "summary_activation": [ABSENT, "relu"],
    },
}
ROTARY = [family for family, edits in EDITS.items() if "rope_theta" in edits]
SPECIALS = ["<s>", "<pad>", "</s>"]
PIECES = ["a", "b", "c", "d", "Ġ", "Ċ", "Ã", "©", "ab", "Ġa", "Ġab", "cd"]
SYMBOLS = len(SPECIALS + PIECES)


@pytest.fixture(scope="module")
def reference(peer):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [*sys.path, str(ROOT / "bench" / "peers")])
        module = peer("pretrained_scores")
    module.torch.set_num_threads(1)
    module.transformers.logging.disable_progress_bar()
    return module


def edit(path, changes):
    settings = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in settings.items() if value is not ABSENT}))


def some_of(draw, choices, share):
    return {key: draw.choice(values) for key, values in choices.items() if draw.random() < share}


def drawn_sizes(draw, family):
    sizes = {"vocab_size": SYMBOLS, "num_hidden_layers": 2, "hidden_size": 8, "num_attention_heads": 2}
    if family == "xlnet":
        return {"vocab_size": SYMBOLS, "n_layer": 2, "d_model": 8, "n_head": 2, "d_inner": 12}
    sizes |= {"max_position_embeddings": 48, "tie_word_embeddings": draw.random() < 0.6}
    if family == "gpt2":
        return sizes | {"n_inner": draw.choice([None, 12]), "bos_token_id": 0, "eos_token_id": 2}
    if family == "distilbert":
        return sizes | {"hidden_dim": 12}
    if "bert" in family:
        return sizes | {"intermediate_size": 12, "type_vocab_size": draw.choice([2, 3])}
    sizes |= {"intermediate_size": 12, "num_key_value_heads": draw.choice([1, 2])}
    if family.startswith("gemma"):
        sizes |= {"head_dim": 4, "sliding_window": 3, "query_pre_attn_scalar": 2}
    if family == "phi3":
        sizes |= {"pad_token_id": 1, "eos_token_id": 2}
    return sizes | some_of(draw, {"head_dim": [6], "attention_bias": [True], "mlp_bias": [True]}, 0.3)


def store_ties(peer, draw, model, path):
    """Of each tied pair: the first name, the second, both, or both with different values."""
    state = {name: value.clone() for name, value in model.state_dict().items()}
    for copy, original in model.all_tied_weights_keys.items():
        how = draw.choice(["original", "copy", "both", "different"])
        if how == "different":
            state[copy] = state[copy].flip(0)
        elif how != "both":
            del state[copy if how == "original" else original]
    peer("safetensors.torch").save_file(state, path, {"format": "pt"})


def eager_if_capped(folder):
    is_gemma2 = json.loads((folder / "config.json").read_text())["model_type"] == "gemma2"
    return {"attn_implementation": "eager"} if is_gemma2 else {}


def save_model(peer, draw, class_name, folder, share):
    """Returns what transformers then loads, or None if it refuses the folder."""
    torch, kind = peer("torch"), getattr(peer("transformers"), class_name)
    family = kind.config_class.model_type
    torch.manual_seed(draw.randrange(1 << 30))
    labels = draw.choice([1, 2, 3]) if class_name in CLASSIFIERS else 2
    model = kind(kind.config_class(**drawn_sizes(draw, family), num_labels=labels))
    for name, parameter in model.named_parameters():
        torch.nn.init.normal_(parameter, "norm.weight" in name.lower() or "ln_f.weight" in name, 0.4)
    model.save_pretrained(folder)
    store_ties(peer, draw, model, folder / "model.safetensors")
    edit(folder / "config.json", some_of(draw, OF_ALL, share / 2) | some_of(draw, EDITS[family], share))
    try:
        # Only the Auto classes heed a Mistral's layer_types, and only eager attention has soft-capping.
        config = peer("transformers").AutoConfig.from_pretrained(folder)
        if config.model_type == "ministral":
            kind = getattr(peer("transformers"), class_name.replace("Mistral", "Ministral"))
        model = kind.from_pretrained(folder, **eager_if_capped(folder)).eval()
        model(torch.tensor([[3, 4]]))
    except Exception:  # noqa: BLE001 (its checks raise errors of many types)
        return None
    return model


def save_tokenizer(peer, draw, folder, **settings):
    library = peer("tokenizers")
    vocabulary = {piece: number for number, piece in enumerate(SPECIALS + PIECES)}
    core = library.Tokenizer(
        library.models.BPE(vocabulary, [("a", "b"), ("Ġ", "a"), ("Ġ", "ab"), ("c", "d")])
    )
    core.pre_tokenizer = library.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = library.decoders.ByteLevel()
    core.add_special_tokens(SPECIALS)
    first, last = draw.choice(["", "<s> "]), draw.choice(["", "", " </s>"])
    core.post_processor = library.processors.TemplateProcessing(
        f"{first}$A{last}", f"{first}$A </s> $B:1{last}", [("<s>", 0), ("</s>", 2)]
    )
    transformers = peer("transformers")
    roles = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=core, **roles).save_pretrained(folder)
    edit(folder / "tokenizer_config.json", settings)
    return transformers.AutoTokenizer.from_pretrained(folder)


def text_of(draw, most, extra=()):
    return "c" + "".join(draw.choices(["a", "b", "c", "d", " ", " ab", "é", *extra], k=draw.randint(0, most)))


def answers(qtool, *arguments, stdin=""):
    """The lines of --json, or None for a refusal."""
    command = [str(word) for word in (qtool, *arguments, "--json", "--threads=1")]
    result = subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8")
    if result.returncode == 1 and "qtool cannot" in result.stderr:
        return None
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def check_draws(tmp_path, usual, compare):
    """`compare` says whether the draw ran on both sides, which most must."""
    count, compared, faults = DRAWS or usual, 0, []
    for seed in range(count):
        folder = tmp_path / str(seed)
        try:
            compared += compare(random.Random(seed), folder)
        except AssertionError as fault:
            faults.append(f"{folder}: {str(fault)[:400]}")
    print(f"{compared} of {count} draws were equal, {len(faults)} differed, and one side refused the rest")
    assert not faults, "\n".join(faults)
    assert compared > count / 2


def test_logits_and_gradients(qtool, peer, reference, tmp_path):
    record = runpy.run_path(ROOT / "tests/model/fixtures/make_transformers.py")["record"]

    def compare(draw, folder):
        model = save_model(peer, draw, draw.choice(CLASSES), folder, 0.3)
        if model is None or "cannot_run" in answers(qtool, "inspect", folder)[0]:
            return False
        with reference.torch.enable_grad():
            record(model, folder, [9, 4])
        checker = qtool.parent / "test_model_transformers"
        result = subprocess.run(
            [checker, folder, "1e-4" if model.config.model_type in ROTARY else "1e-3"],
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stderr
        return True

    check_draws(tmp_path, 30, compare)


def test_perplexity_of_texts_and_tables(qtool, peer, reference, tmp_path):
    def compare(draw, folder):
        model = save_model(peer, draw, draw.choice(WRITERS), folder, 0.2)
        tokenizer = save_tokenizer(peer, draw, folder, **some_of(draw, {"model_max_length": [8]}, 0.3))
        edit(folder / "generation_config.json", {"eos_token_id": 2})
        context = draw.choice([None, 4, 12])
        stride = context and draw.randint(1, context)
        texts = [text_of(draw, 16) for _ in range(3)]
        if draw.random() < 0.5:
            path = folder / "valid.jsonl"
            path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
            sequences = [ids + [2] * (ids[-1] != 2) for ids in tokenizer(texts).input_ids]
        else:
            path = folder / "valid.txt"
            path.write_text(texts[0] + "\n", encoding="utf-8")
            sequences = tokenizer([texts[0] + "\n"]).input_ids
        if model is None:
            return False
        ours = answers(
            qtool, "eval", folder, path, *([f"--context={context}", f"--stride={stride}"] if context else [])
        )
        if ours is None:
            return False
        parts = [
            reference.perplexity(model, ids, context or 48, stride or 48, ids[0] == 0) for ids in sequences
        ]
        tokens = sum(part["tokens"] for part in parts)
        nats = sum(part["tokens"] * math.log(part["perplexity"]) for part in parts)
        assert ours[0]["tokens"] == tokens
        assert ours[0]["perplexity"] == pytest.approx(math.exp(nats / tokens), rel=1e-4)
        return True

    check_draws(tmp_path, 16, compare)


def test_classifiers_with_padding_and_truncation(qtool, peer, reference, tmp_path):
    tokenizing = {
        "model_max_length": [9, 10],
        "truncation_side": ["left", "right"],
        "padding_side": ["left"],
        "model_input_names": [["input_ids", "token_type_ids", "attention_mask"]],
    }

    def compare(draw, folder):
        model = save_model(peer, draw, draw.choice(CLASSIFIERS), folder, 0.2)
        tokenizer = save_tokenizer(peer, draw, folder, **some_of(draw, tokenizing, 0.6))
        names = ["text", "text_pair"][: draw.randint(1, 2)]
        rows = [[text_of(draw, 7, ["<pad>", "</s>"]) for _ in names] for _ in range(6)]
        with (folder / "rows.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, quoting=csv.QUOTE_ALL).writerows([names, *rows])
        ours = model is not None and answers(qtool, "predict", folder, folder / "rows.csv")
        if not ours:
            return False
        for row, answer in zip(rows, ours, strict=True):
            logits = model(**tokenizer(*row, truncation=True, return_tensors="pt")).logits[0].detach()
            if len(logits) == 1:
                assert answer["prediction"] == pytest.approx(logits.item(), abs=1e-3)
            else:
                assert list(answer["probabilities"].values()) == pytest.approx(
                    logits.softmax(0).tolist(), abs=1e-4
                )
        return True

    check_draws(tmp_path, 20, compare)


SEARCHES = {
    "num_beams": [1, 2, 3, 5],
    "early_stopping": [True, False, "never"],
    "length_penalty": [-1.0, 0.0, 0.6, 2.0],
    "repetition_penalty": [0.8, 1.3, 3.0],
    "no_repeat_ngram_size": [2, 3],
    "max_new_tokens": [1, 5, 12],
    "max_length": [20, 24],
    "min_new_tokens": [0, 4],
    "min_length": [9],
    "eos_token_id": [ABSENT, None, 4, [2, 6], [5, 7, 11]],
}
CONSTRAINTS = {
    "suppress_tokens": [[], [2], [3, 4, 99]],
    "begin_suppress_tokens": [[2, 3, 4, 5, 6, 7]],
    "bad_words_ids": [[[2], [5]], [[3, 3], [4, 4], [5, 6], [6, 6, 6], [8, 2]]],
    "forced_bos_token_id": [7],
    "forced_eos_token_id": [8, [12]],
    "stop_strings": ["\n", ["b a", "dd"], ["é", "ca"], ["<pad>"], [" a"]],
    "temperature": [0.5],
    "typical_p": [0.5],
    "prompt_lookup_num_tokens": [2],
}


@pytest.mark.parametrize("stop", [" a", "a ", "é"])
def test_stop_strings_across_marked_spaces_and_bytes(qtool, reference, tmp_path, stop):
    transformers = reference.transformers
    pieces = ["<unk>", "<s>", "</s>", "<0x0A>", "<0xC3>", "<0xA9>", "▁", *"abcdef", "▁a"]
    tokenizer = transformers.LlamaTokenizer({piece: i for i, piece in enumerate(pieces)}, [("▁", "a")])
    config = transformers.LlamaConfig(**drawn_sizes(random.Random(0), "llama"), initializer_range=0.5)
    reference.torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(config).eval()
    model.generation_config.update(
        stop_strings=[stop], max_new_tokens=30, no_repeat_ngram_size=2, suppress_tokens=[0, 1, 2, 9, 10, 11]
    )
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    prompts, lengths = list("bcdef"), []
    for prompt in prompts:
        inputs = tokenizer(prompt, return_tensors="pt")
        lengths.append(model.generate(**inputs, tokenizer=tokenizer).shape[1] - inputs.input_ids.shape[1])
    assert min(lengths) < 30
    ours = answers(qtool, "generate", tmp_path, stdin="\n".join(prompts) + "\n")
    assert [line["tokens"] for line in ours] == lengths


def test_generation(qtool, peer, reference, tmp_path):
    def compare(draw, folder):
        save_model(peer, draw, draw.choice(WRITERS), folder, 0.05)
        tokenizer = save_tokenizer(peer, draw, folder)
        settings = {"eos_token_id": 2, "pad_token_id": 1, "num_beams": draw.choice([1, 3])}
        settings |= some_of(draw, SEARCHES, 0.4) | some_of(draw, CONSTRAINTS, 0.2)
        if "stop_strings" in settings:  # a lookup checks for them only after a run of tokens
            settings.pop("prompt_lookup_num_tokens", None)
        own = folder / "generation_config.json"
        own.write_text("{}")
        if draw.random() < 0.25:
            own.unlink()
        edit(own if own.exists() else folder / "config.json", settings)
        prompts = [text_of(draw, most) for most in (0, 3, 6)]
        try:
            model = reference.transformers.AutoModelForCausalLM.from_pretrained(
                folder, **eager_if_capped(folder)
            )
            outputs = [
                model.generate(**tokenizer(prompt, return_tensors="pt"), tokenizer=tokenizer)[0]
                for prompt in prompts
            ]
        except Exception:  # noqa: BLE001 (its checks raise errors of many types)
            return False
        ours = answers(qtool, "generate", folder, stdin="\n".join(prompts) + "\n")
        if ours is None:
            return False
        assert [line["text"] for line in ours] == tokenizer.batch_decode(outputs, skip_special_tokens=True)
        return True

    check_draws(tmp_path, 30, compare)
