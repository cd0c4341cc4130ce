"""qtool's GGUF files, of tiny random models, against the gguf package, llama.cpp and transformers."""

import json
import math
import os
import random
import re
import shutil
import subprocess

import pytest
from conftest import ENVIRONMENTS

np = pytest.importorskip("numpy")
torch = pytest.importorskip("torch")

CONTEXT = 64
TEXT = " ".join(f"The {n * 37} quick foxes can't jump over {n} lazy dogs, said Zoë." for n in range(14))
ODD_TEXT = "  Naïve 12345 日本語 🙂 DON'T\t<s>x\n\n  <extra> camelCase/end "
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
PATTERNS = {
    "llama-bpe": WORDS % r"\p{N}{1,3}",
    "qwen2": WORDS % r"\p{N}",
    "tekken": rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*|"
    r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    "unknown": r"\w+|\W+",
}
LLAMA = {
    "hidden_size": 256,
    "intermediate_size": 96,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
GEMMA = {**LLAMA, "num_hidden_layers": 2, "head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 11}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}


def longrope(pairs):
    short, long = ([1 + step * pair for pair in range(pairs)] for step in (0.125, 0.5))
    return {"rope_type": "longrope", "short_factor": short, "long_factor": long}


# The model type, the kind of tokenizer, and the settings.
MODELS = {
    "gpt2": ("gpt2", "gpt-2", {"n_embd": 256, "n_inner": 96, "n_layer": 1, "n_head": 4, "n_positions": 128}),
    "smollm": (
        "llama",
        "smollm",
        {**LLAMA, "tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True},
    ),
    "llama3": (
        "llama",
        "llama-bpe",
        {**LLAMA, "head_dim": 32, "rope_scaling": {**LLAMA3, "original_max_position_embeddings": 32}},
    ),
    "llama2": ("llama", "sentencepiece", {**LLAMA, "rope_scaling": {"rope_type": "linear", "factor": 4.0}}),
    "mistral": ("mistral", "tekken", {**LLAMA, "sliding_window": 96}),
    # llama.cpp's context is short for this one, and long for Phi-3.
    "longrope": (
        "llama",
        "smollm",
        {
            **LLAMA,
            "max_position_embeddings": 2048,
            "rope_scaling": longrope(32) | {"original_max_position_embeddings": 512},
        },
    ),
    "yarn": ("qwen2", "qwen2", {**LLAMA, "rope_scaling": YARN | {"attention_factor": 1.25}}),
    "gemma2": (
        "gemma2",
        "sentencepiece",
        {
            **GEMMA,
            "attn_logit_softcapping": 3.0,
            "final_logit_softcapping": 5.0,
            "attn_implementation": "eager",
        },
    ),
    "gemma3": (
        "gemma3_text",
        "sentencepiece",
        {
            **GEMMA,
            "num_hidden_layers": 6,
            "hidden_size": 64,
            "rope_local_base_freq": 100.0,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        },
    ),
    "phi3": (
        "phi3",
        "sentencepiece",
        {
            **LLAMA,
            "partial_rotary_factor": 0.75,
            "rope_scaling": longrope(24),
            "original_max_position_embeddings": 32,
            "pad_token_id": None,
            "eos_token_id": 2,
        },
    ),
    "qwen2": ("qwen2", "qwen2", {**LLAMA, "rope_theta": 1e6}),
    "qwen3": ("qwen3", "qwen2", {**LLAMA, "head_dim": 96, "rms_norm_eps": 0.01, "tie_word_embeddings": True}),
}


def make_sentencepiece(tk):
    tokenizer = tk.Tokenizer(tk.models.BPE())
    tokenizer.pre_tokenizer = tk.pre_tokenizers.Metaspace()
    tokenizer.train_from_iterator([TEXT], tk.trainers.BpeTrainer(vocab_size=90, show_progress=False))
    learned = json.loads(tokenizer.to_str())["model"]
    names = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *learned["vocab"]]
    merges = [tuple(pair) for pair in learned["merges"]]
    ids = {name: index for index, name in enumerate(names)}
    tokenizer = tk.Tokenizer(tk.models.BPE(ids, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.normalizer = tk.normalizers.Sequence(
        [tk.normalizers.Prepend("▁"), tk.normalizers.Replace(" ", "▁")]
    )
    steps = [
        tk.decoders.Replace("▁", " "),
        tk.decoders.ByteFallback(),
        tk.decoders.Fuse(),
        tk.decoders.Strip(" ", 1),
    ]
    tokenizer.decoder = tk.decoders.Sequence(steps)
    return tokenizer


def make_byte_level(tk, kind):
    tokenizer, splitters = tk.Tokenizer(tk.models.BPE()), tk.pre_tokenizers
    # Merges that cross the borders of words show whether both programs draw the same borders.
    tokenizer.pre_tokenizer = splitters.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = tk.trainers.BpeTrainer(
        vocab_size=370,
        initial_alphabet=splitters.ByteLevel.alphabet(),
        max_token_length=4,
        show_progress=False,
    )
    tokenizer.train_from_iterator([TEXT, *[ODD_TEXT] * 20], trainer)
    steps = [splitters.Digits(individual_digits=True)] if kind == "smollm" else []
    steps += [splitters.Split(tk.Regex(PATTERNS[kind]), "isolated")] if kind in PATTERNS else []
    last = splitters.ByteLevel(add_prefix_space=False, use_regex=kind not in PATTERNS)
    tokenizer.pre_tokenizer = splitters.Sequence([*steps, last])
    tokenizer.model.ignore_merges = kind in ("llama-bpe", "tekken")
    tokenizer.decoder = tk.decoders.ByteLevel()
    return tokenizer


def save_tokenizer(tk, kind, folder):
    tokenizer = make_sentencepiece(tk) if kind == "sentencepiece" else make_byte_level(tk, kind)
    tokenizer.add_special_tokens(["<s>", "</s>"])
    tokenizer.add_tokens([tk.AddedToken("<extra>", normalized=False)])
    if kind in ("sentencepiece", "llama-bpe"):
        start = [("<s>", tokenizer.token_to_id("<s>"))]
        tokenizer.post_processor = tk.processors.TemplateProcessing(single="<s> $A", special_tokens=start)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": "<s>",
        "eos_token": "</s>",
        "chat_template": "{{ messages[0].content }}",
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return tokenizer


@pytest.fixture(scope="module")
def tiny(peer, tmp_path_factory):
    """tiny("gpt2") gives a folder, its model and its tokenizer. Large weights make each matter."""
    transformers, made = peer("transformers"), {}

    def make(name):
        if name not in made:
            family, kind, settings = MODELS[name]
            folder = tmp_path_factory.mktemp(name)
            torch.manual_seed(0)
            config = transformers.AutoConfig.for_model(family, vocab_size=384, **settings)
            model = transformers.AutoModelForCausalLM.from_config(config).eval()
            for weight in model.parameters():
                weight.data += torch.randn_like(weight) * (0.1 if weight.dim() == 2 else 0.3)
            model.save_pretrained(folder)
            made[name] = folder, model, save_tokenizer(peer("tokenizers"), kind, folder)
        return made[name]

    return make


@pytest.fixture(scope="module")
def llama():
    folder = ENVIRONMENTS / "llama.cpp" / "bin"
    if not folder.is_dir():
        pytest.skip("llama.cpp is not installed; run scripts/peers llama.cpp")

    def run_program(program, *arguments):
        command = [str(word) for word in (folder / f"llama-{program}", *arguments)]
        result = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", timeout=300)
        assert result.returncode == 0, result.stderr[-3000:]
        return result

    return run_program


def their_loss(llama, path):
    text = path.with_name("text.txt")
    text.write_text(TEXT)
    # Batches of 16 go through the integer kernels, where larger ones would be decoded for BLAS.
    flags = ["-c", CONTEXT, "-b", CONTEXT, "-ub", 16, "--chunks", 1, "-t", 1, "--no-warmup"]
    for _ in range(8):  # on a busy machine it may exit before its logging thread has printed the result
        if found := re.search(r"PPL = ([\d.]+)", llama("perplexity", "-m", path, "-f", text, *flags).stderr):
            return math.log(float(found[1]))
    pytest.fail("llama-perplexity printed no result")


def loss_of(model, tokenizer):
    ids = torch.tensor(tokenizer.encode(TEXT).ids[:CONTEXT])
    with torch.no_grad():
        logits = model(ids[None]).logits[0]
    return torch.nn.functional.cross_entropy(logits[CONTEXT // 2 : -1], ids[CONTEXT // 2 + 1 :]).item()


def decoded_tensors(gguf, path):
    return {each.name: gguf.dequantize(each.data, each.tensor_type) for each in gguf.GGUFReader(path).tensors}


@pytest.mark.parametrize("name", MODELS)
def test_llama_cpp_computes_and_tokenizes_as_transformers(run, tiny, llama, tmp_path, name):
    folder, model, tokenizer = tiny(name)
    result = run("convert", folder, "--dtype", "f32", "-o", tmp_path / "a.gguf")
    assert ("window's 96 tokens" in result.stderr) == (name == "mistral")
    (tmp_path / "odd.txt").write_text(ODD_TEXT + TEXT)
    ids = llama(
        "tokenize", "-m", tmp_path / "a.gguf", "-f", tmp_path / "odd.txt", "--ids", "--no-escape"
    ).stdout
    assert json.loads(ids) == tokenizer.encode(ODD_TEXT + TEXT).ids
    assert their_loss(llama, tmp_path / "a.gguf") == pytest.approx(loss_of(model, tokenizer), abs=1e-3)


@pytest.mark.parametrize(
    ("name", "preset"),
    [
        ("gpt2", "q4_k"),
        ("gpt2", "int8"),
        ("llama3", "q6_k"),
        ("qwen2", "int4"),
        ("qwen3", "q8_0"),
        ("phi3", "int4"),
    ],
)
def test_llama_cpp_runs_our_codes(run, peer, tiny, llama, tmp_path, name, preset):
    folder, _, tokenizer = tiny(name)
    run("quantize", folder, "--preset", preset, "-o", tmp_path / "a.bin")
    assert "decoded" not in run("convert", tmp_path / "a.bin", "-o", tmp_path / "a.gguf").stderr
    run("convert", tmp_path / "a.bin", "--to", "hf", "-o", tmp_path / "decoded")
    decoded = peer("transformers").AutoModelForCausalLM.from_pretrained(tmp_path / "decoded")
    assert their_loss(llama, tmp_path / "a.gguf") == pytest.approx(loss_of(decoded, tokenizer), abs=0.02)


@pytest.mark.parametrize("name", ["gpt2", "smollm", "qwen3", "gemma2"])
def test_llama_cpp_runs_what_a_budget_chooses(run, peer, tiny, llama, tmp_path, name):
    folder, model, tokenizer = tiny(name)
    output = tmp_path / "a.gguf"
    flags = ["--bits=7", "--calibration-tokens=1000", "--json"]
    assert 6.86 < json.loads(run("quantize", folder, *flags, "-o", output).stdout)["bits_per_weight"] <= 7
    assert len({each.tensor_type for each in peer("gguf").GGUFReader(output).tensors}) > 2
    assert their_loss(llama, output) == pytest.approx(loss_of(model, tokenizer), rel=0.03)
    assert "GGUF's block types" in run("quantize", folder, "--bits=2", "-o", "b.gguf", status=1).stderr


@pytest.mark.parametrize(
    "kind",
    ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS"],
)
def test_our_codes_are_no_worse_than_llama_quantizes(run, peer, tiny, llama, tmp_path, kind):
    gguf, folder = peer("gguf"), tiny("gpt2")[0]
    (tmp_path / "a.yaml").write_text(f"rules: [{{match: .*c_attn, encoding: {kind}}}]")
    run("convert", folder, "--dtype", "f32", "-o", tmp_path / "exact.gguf")
    run(
        "quantize",
        folder,
        "--config",
        tmp_path / "a.yaml",
        "--no-calibration",
        "--no-calibration",
        "-o",
        tmp_path / "ours.gguf",
    )
    llama(
        "quantize",
        "--tensor-type",
        f"attn_qkv={kind}",
        tmp_path / "exact.gguf",
        tmp_path / "theirs.gguf",
        kind,
        1,
    )
    exact, ours, theirs = (
        decoded_tensors(gguf, tmp_path / f"{name}.gguf")["blk.0.attn_qkv.weight"]
        for name in ("exact", "ours", "theirs")
    )
    assert 0 < np.square(ours - exact).sum() < np.square(theirs - exact).sum()


def test_qwen3_has_the_gguf_package_s_names(run, peer, tiny, tmp_path):
    gguf = peer("gguf")
    folder, model, _ = tiny("qwen3")
    run("convert", folder, "--dtype", "f32", "-o", tmp_path / "a.gguf")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, 1)
    ours = decoded_tensors(gguf, tmp_path / "a.gguf")
    theirs = {names.get_name(key, [".weight"]): value.detach() for key, value in model.named_parameters()}
    assert ours.keys() == theirs.keys()
    assert all(np.array_equal(ours[name], theirs[name]) for name in ours)
    fields, arch = gguf.GGUFReader(tmp_path / "a.gguf").fields, gguf.MODEL_ARCH_NAMES[gguf.MODEL_ARCH.QWEN3]
    assert fields[gguf.Keys.General.ARCHITECTURE].contents() == arch
    attention = gguf.Keys.Attention
    wanted = {attention.KEY_LENGTH: 96, attention.VALUE_LENGTH: 96, attention.LAYERNORM_RMS_EPS: 0.01}
    assert {key: fields[key.format(arch=arch)].contents() for key in wanted} == pytest.approx(wanted)


def test_the_file_names_its_special_tokens_and_template(run, peer, tiny, tmp_path):
    folder, _, tokenizer = tiny("smollm")
    run("quantize", folder, "--preset", "q4_k", "-o", tmp_path / "a.gguf")
    reader = peer("gguf").GGUFReader(tmp_path / "a.gguf")
    fields = {name: field.contents() for name, field in reader.fields.items()}
    assert fields["tokenizer.chat_template"] == "{{ messages[0].content }}"
    assert fields["tokenizer.ggml.eos_token_id"] == tokenizer.token_to_id("</s>")
    assert fields["general.file_type"] == peer("gguf").LlamaFileType.MOSTLY_Q4_K_S
    assert len(set(fields["tokenizer.ggml.tokens"])) == 384
    assert "output.weight" not in [tensor.name for tensor in reader.tensors]


def fields_of(peer, path):
    return {name: field.contents() for name, field in peer("gguf").GGUFReader(path).fields.items()}


def test_every_stop_token_and_template_goes_along(run, peer, tiny, llama, tmp_path):
    folder, tokenizer = shutil.copytree(tiny("smollm")[0], tmp_path / "model"), tiny("smollm")[2]
    tokenizer = peer("tokenizers").Tokenizer.from_str(tokenizer.to_str())
    names = ["<|im_end|>", "<turn>", "<call>", "<last>"]
    tokenizer.add_special_tokens(names)
    tokenizer.save(str(folder / "tokenizer.json"))
    stops = [tokenizer.token_to_id(name) for name in ["</s>", *names]]
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": stops[:-1]}))
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    settings["chat_template"] = [{"name": name, "template": name.upper()} for name in ("tool use", "default")]
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    run("convert", folder, "-o", tmp_path / "a.gguf")
    fields = fields_of(peer, tmp_path / "a.gguf")
    assert fields["tokenizer.chat_templates"] == ["tool_use"]
    assert (fields["tokenizer.chat_template"], fields["tokenizer.chat_template.tool_use"]) == (
        "DEFAULT",
        "TOOL USE",
    )
    loading = llama("tokenize", "-m", tmp_path / "a.gguf", "-p", "a").stderr
    assert sorted(map(int, re.findall(r"EOG token\s*= (\d+)", loading))) == stops[:-1]

    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": stops}))
    assert f"past token {stops[-1]}" in run("convert", folder, "-o", tmp_path / "b.gguf", status=1).stderr


def test_a_tokenizer_that_cannot_be_read_is_not_left_behind(run, tiny, tmp_path):
    folder = shutil.copytree(tiny("llama2")[0], tmp_path / "model")
    (folder / "tokenizer.json").rename(folder / "tokenizer.model")
    assert "tokenizer.model" in run("convert", folder, "-o", tmp_path / "a.gguf", status=1).stderr


def draw_tokenizer(tk, draw, folder):
    """One that GGUF has a name for, and often a change to it that may or may not matter."""
    kind = draw.choice(["gpt-2", "smollm", "llama-bpe", "qwen2", "tekken", "sentencepiece", "sentencepiece"])
    tokenizer = save_tokenizer(tk, kind, folder)
    cutters, normalizers = tk.pre_tokenizers, tk.normalizers
    others = [cutters.Punctuation(), cutters.Digits(False), cutters.Digits(True), cutters.WhitespaceSplit()]
    change = draw.choice(
        ["none", "none", "cut", "behavior", "normalizer", "whole words", "merge", "added", "frame"]
    )
    if change == "cut":
        own = [tokenizer.pre_tokenizer] if tokenizer.pre_tokenizer else []
        tokenizer.pre_tokenizer = cutters.Sequence([draw.choice(others), *own])
    elif change == "behavior" and kind in PATTERNS:
        behavior, inverted = draw.choice(
            [("removed", True), ("contiguous", False), ("merged_with_next", False)]
        )
        tokenizer.pre_tokenizer[0] = cutters.Split(tk.Regex(PATTERNS[kind]), behavior, inverted)
    elif change == "normalizer":
        step = draw.choice([normalizers.NFC(), normalizers.Replace("1", "2"), normalizers.Lowercase()])
        tokenizer.normalizer = normalizers.Sequence([step, *filter(None, [tokenizer.normalizer])])
    elif change == "whole words":
        tokenizer.model.ignore_merges = not tokenizer.model.ignore_merges
    elif change == "added":
        tokenizer.add_tokens([tk.AddedToken("<extra>", normalized=False, lstrip=True)])
    elif change == "frame":
        ends = [(name, tokenizer.token_to_id(name)) for name in ("<s>", "</s>")]
        single = draw.choice(["$A", "$A </s>", "<s> $A </s>"])
        tokenizer.post_processor = tk.processors.TemplateProcessing(single=single, special_tokens=ends)
    description = json.loads(tokenizer.to_str())
    if change == "merge" or draw.random() < 0.2:
        del description["model"]["merges"][-9:]
    (folder / "tokenizer.json").write_text(json.dumps(description))
    if kind == "sentencepiece" and draw.random() < 0.5:
        settings = {
            "tokenizer_class": "LlamaTokenizer",
            "legacy": True,
            "add_prefix_space": draw.random() < 0.5,
        }
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def test_drawn_tokenizers_are_llama_cpp_s_or_refused(qtool, peer, tiny, llama, tmp_path):
    folder = shutil.copytree(tiny("smollm")[0], tmp_path / "model")
    # No space opens the text or follows an added token: there SentencePiece and Metaspace differ.
    text = "A" + ODD_TEXT.replace("> ", ">") + TEXT
    (tmp_path / "odd.txt").write_text(text)
    draws, written = int(os.environ.get("QTOOL_DRAWS", "16")), 0
    for seed in range(draws):
        draw_tokenizer(peer("tokenizers"), random.Random(seed), folder)
        command = [qtool, "convert", folder, "-o", tmp_path / "a.gguf", "--force"]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode:
            assert "llama.cpp would give other tokens" in result.stderr, seed
            continue
        ids = llama("tokenize", "-m", tmp_path / "a.gguf", "-f", tmp_path / "odd.txt", "--ids", "--no-escape")
        theirs = peer("transformers").AutoTokenizer.from_pretrained(folder)
        ids, fields = json.loads(ids.stdout), fields_of(peer, tmp_path / "a.gguf")
        if fields["tokenizer.ggml.add_eos_token"] and not fields["tokenizer.ggml.add_bos_token"]:
            ids.append(fields["tokenizer.ggml.eos_token_id"])  # this program frames only where there is a BOS
        assert ids == theirs(text).input_ids, seed
        written += 1
    assert written > draws / 4


@pytest.mark.parametrize("fault", ["pattern", "lower case", "too many"])
def test_a_tokenizer_that_would_differ_is_refused(run, peer, tiny, tmp_path, fault):
    tk, folder = peer("tokenizers"), shutil.copytree(tiny("gpt2")[0], tmp_path / "model")
    tokenizer = save_tokenizer(tk, "unknown" if fault == "pattern" else "gpt-2", folder)
    if fault == "lower case":
        tokenizer.normalizer = tk.normalizers.Lowercase()
    if fault == "too many":
        tokenizer.add_tokens([f"<{index}>" for index in range(99)])
    tokenizer.save(str(folder / "tokenizer.json"))
    message = run("convert", folder, "-o", tmp_path / "a.gguf", status=1).stderr
    assert {"pattern": "pattern", "lower case": "changes the text", "too many": "384 embeddings"}[
        fault
    ] in message
    assert not (tmp_path / "a.gguf").exists()


def test_a_qwen3_with_biases_is_refused(run, tiny, tmp_path):
    """llama.cpp does not load the bias of its output projection."""
    folder = shutil.copytree(tiny("qwen3")[0], tmp_path / "model")
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"attention_bias": True}))
    assert "attention_bias" in run("convert", folder, "-o", tmp_path / "a.gguf", status=1).stderr
