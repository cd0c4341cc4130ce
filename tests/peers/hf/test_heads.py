"""Embedders, taggers and several labels, against sentence-transformers, transformers and seqeval."""

import csv
import json
import random
import subprocess
from pathlib import Path

import pytest
from conftest import ENVIRONMENTS
from test_tasks import SIZES, XLNET_SIZES, prose, reference, tokenizers  # noqa: F401

TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC", "E-LOC", "S-ORG"]
LABELS = ["joy", "anger", "mixed feelings", "fear"]
PROMPTS = {"query": "Po mi: ", "document": "ren ka lo ", "other": "ß "}
ONE_STEP = ["--optimizer", "sgd", "--lr", 1, "--lr-scheduler", "fixed", "--clip-norm", 0, "--weight-decay", 0]
ONE_STEP += ["--max-update", 1, "--batch-size", 100, "--threads", 1]


def installed(name):
    return pytest.importorskip(name, reason=f"{name} is not installed; run scripts/peers hf")


@pytest.fixture(scope="module")
def st():
    for part in ("evaluation", "losses", "modules"):
        installed(f"sentence_transformers.sentence_transformer.{part}")
    return installed("sentence_transformers.sentence_transformer")


@pytest.fixture
def make(reference, tokenizers, tmp_path):  # noqa: F811
    """Saves a random model without dropout in tmp_path/model. Its biases and gains are random too."""
    torch, transformers = reference.torch, reference.transformers

    def make_model(class_name, **settings):
        model_class = getattr(transformers, class_name)
        family = model_class.config_class.model_type
        tokenizer = tokenizers[{"distilbert": "bert", "mpnet": "bert", "qwen3": "gpt2"}.get(family, family)]
        sizes = {
            "xlnet": XLNET_SIZES,
            "distilbert": {"dim": 16, "hidden_dim": 24, "n_layers": 2, "n_heads": 2},
        }
        config = model_class.config_class(
            vocab_size=len(tokenizer), initializer_range=0.3, **sizes.get(family, SIZES) | settings
        )
        for key, value in config.to_dict().items():
            if "drop" in key and isinstance(value, float):
                setattr(config, key, 0.0)
        torch.manual_seed(0)
        model = model_class(config).eval()
        for parameter in model.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)
        model.save_pretrained(tmp_path / "model")
        tokenizer.save_pretrained(tmp_path / "model")
        return model, transformers.AutoTokenizer.from_pretrained(tmp_path / "model")

    return make_model


@pytest.fixture
def ask(run):
    def lines(*arguments):
        return [json.loads(line) for line in run(*arguments, "--json", "--threads", 1).stdout.splitlines()]

    return lines


@pytest.fixture
def check_step(run, reference, tmp_path):  # noqa: F811
    """One step of SGD at the rate 1 takes each weight down by its gradient. Gives the trained folder."""

    def check(folder, data, model, find_loss):
        run("train", data, "--finetune-from-model", folder, "--save-dir", tmp_path / "run", *ONE_STEP)
        run("convert", tmp_path / "run/checkpoint_last.bin", "--to", "hf", "-o", tmp_path / "tuned")
        tuned = dict(type(model).from_pretrained(tmp_path / "tuned").named_parameters())
        with reference.torch.enable_grad():
            find_loss().backward()
        moved = {name: value for name, value in model.named_parameters() if value.grad is not None}
        largest = max(value.grad.abs().max() for value in moved.values())
        assert largest > 1e-3
        for name, value in moved.items():
            assert (value - tuned[name] - value.grad).abs().max() < 1e-4 * largest + 1e-6, name
        return tmp_path / "tuned"

    return check


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def texts_of(seed, count, most=12):
    draw = random.Random(seed)
    return [prose(draw, draw.randint(1, most)) for _ in range(count)]


def assert_scores(scores, expected):
    assert {name: scores[name] for name in expected} == pytest.approx(expected, rel=1e-4, abs=1e-6)


def assert_embeddings(answers, expected, tolerance=1e-4):
    assert abs(expected - [answer["embedding"] for answer in answers]).max() < tolerance * abs(expected).max()


# ---- Embedders


@pytest.fixture
def embedder(st, make, tmp_path):
    """Saves one in tmp_path/embedder. `after` names the modules that follow the pooling."""

    def make_embedder(class_name, modes, after=(), include_prompt=True, sizes=None, length=24, **options):
        make(class_name, **sizes or {})
        body = st.modules.Transformer(str(tmp_path / "model"), max_seq_length=length)
        if body.tokenizer.pad_token is None:
            body.tokenizer.pad_token = "<pad>"
        modules = [body, st.modules.Pooling(body.get_embedding_dimension(), modes, include_prompt)]
        width = modules[1].get_embedding_dimension()
        for name in after:
            if name == "Normalize":
                modules.append(st.modules.Normalize())
                continue
            activation = getattr(installed("torch").nn, name)()
            modules.append(st.modules.Dense(width, width - 3, name != "Identity", activation))
            width -= 3
        model = installed("sentence_transformers").SentenceTransformer(
            modules=modules, device="cpu", **options
        )
        model.save(str(tmp_path / "embedder"), create_model_card=False)
        return model.eval(), tmp_path / "embedder"

    return make_embedder


SMALL_DECODER = {"num_key_value_heads": 1, "head_dim": 8, "tie_word_embeddings": True}
ALL_MODES = ["lasttoken", "weightedmean", "max", "cls", "mean_sqrt_len_tokens", "mean"]
EMBEDDERS = {
    "every_mode": ("BertModel", ALL_MODES, ["Tanh", "Normalize", "Identity"], False),
    "roberta": ("RobertaModel", ["weightedmean", "max"], ["GELU"], True),
    "distilbert": ("DistilBertModel", "mean", ["Normalize"], False),
    "mpnet": ("MPNetModel", ["mean", "cls"], [], True, {"max_position_embeddings": 200}, 180),
    "decoder": ("Qwen3Model", "lasttoken", ["Normalize"], True, SMALL_DECODER),
}


@pytest.mark.parametrize("name", EMBEDDERS)
def test_embeddings(embedder, ask, run, tmp_path, name):
    model, folder = embedder(*EMBEDDERS[name], prompts=PROMPTS, default_prompt_name="other", truncate_dim=15)
    texts = texts_of(1, 20, most=20) + texts_of(1, 3, most=200)
    lines = tmp_path / "texts.txt"
    lines.write_text("".join(text + "\n" for text in texts), encoding="utf-8")
    assert_embeddings(ask("predict", folder, lines), model.encode(texts))
    assert_embeddings(ask("predict", folder, lines, "--prompt-name", "query"), model.encode_query(texts))
    assert_embeddings(ask("predict", folder, lines, "--prompt", ""), model.encode(texts, prompt=""))
    run("convert", folder, "-o", tmp_path / "one.bin")
    run("convert", tmp_path / "one.bin", "--to", "hf", "-o", tmp_path / "back")
    again = type(model)(str(tmp_path / "back"), device="cpu").encode(texts)
    assert_embeddings(ask("predict", tmp_path / "one.bin", lines), again)
    assert abs(again - model.encode(texts)).max() < 1e-6


def test_older_configs(embedder, package):
    model, folder = embedder("RobertaModel", "mean")
    flags = {
        "pooling_mode_mean_tokens": True,
        "pooling_mode_cls_token": True,
        "pooling_mode_max_tokens": False,
    }
    (folder / "1_Pooling/config.json").write_text(json.dumps({"word_embedding_dimension": 16} | flags))
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 11, "do_lower_case": true}')
    texts = [*texts_of(2, 9), "", "Po PO"]
    expected = type(model)(str(folder), device="cpu").encode(texts)
    assert expected.shape[1] == 32
    assert_embeddings(package.Model(folder, threads=1).predict(texts), expected)


def test_scored_pairs(st, embedder, ask, check_step, tmp_path):
    torch = installed("torch")
    model, folder = embedder("BertModel", ALL_MODES, ["Tanh"])
    firsts, seconds = texts_of(3, 30), texts_of(4, 15) * 2
    scores = [random.Random(i).randint(0, 10) / 2 for i in range(30)]

    def write(values):
        rows = [
            {"sentence1": a, "sentence2": b, "score": s}
            for a, b, s in zip(firsts, seconds, values, strict=True)
        ]
        return write_csv(tmp_path / "pairs.csv", rows)

    binary = [int(score > 2) for score in scores]
    theirs = st.evaluation.BinaryClassificationEvaluator(firsts, seconds, binary, write_csv=False)(model)
    assert_scores(ask("eval", folder, write(binary))[0], {"ap": 100 * theirs["cosine_ap"]})

    def loss():
        features = [model.preprocess(firsts), model.preprocess(seconds)]
        return st.losses.CoSENTLoss(model)(features, torch.tensor(scores))

    theirs = st.evaluation.EmbeddingSimilarityEvaluator(firsts, seconds, scores, write_csv=False)(model)
    expected = {name: theirs[f"{name}_cosine"] for name in ("pearson", "spearman")}
    assert_scores(ask("eval", folder, write(scores))[0], expected | {"loss": loss().item() / 0.6931472})
    similarities = model.similarity_pairwise(model.encode(firsts), model.encode(seconds)).tolist()
    answers = ask("predict", folder, tmp_path / "pairs.csv")
    assert [answer["prediction"] for answer in answers] == pytest.approx(similarities, abs=1e-4)
    check_step(folder, tmp_path / "pairs.csv", model[0].model, loss)


@pytest.mark.parametrize("similarity", ["cosine", "dot", "euclidean", "manhattan"])
def test_retrieval(st, embedder, ask, tmp_path, similarity):
    model, folder = embedder("BertModel", "mean", [], False, prompts=PROMPTS, similarity_fn_name=similarity)
    draw = random.Random(5)
    queries = [f"{'7' * (i % 9)} {'ka ' * (i // 9)}{text}" for i, text in enumerate(texts_of(6, 70, most=3))]
    documents = [f"{'ka ' * i}{text}"[-40:] for i, text in enumerate(texts_of(7, 25, most=4))]
    pairs = [(query, draw.choice(documents)) for query in queries + queries[:30]]
    data = write_rows(
        tmp_path / "test.jsonl", [{"query": query, "answer": answer} for query, answer in pairs]
    )
    relevant = {query: {answer for other, answer in pairs if other == query} for query in queries}
    corpus = {answer: answer for _, answer in pairs}
    evaluator = st.evaluation.InformationRetrievalEvaluator(
        {q: q for q in queries}, corpus, relevant, write_csv=False
    )
    theirs = {name.removeprefix(f"{similarity}_"): 100 * value for name, value in evaluator(model).items()}
    expected = {name: theirs[name] for name in ("ndcg@10", "mrr@10", "recall@10")}
    assert_scores(ask("eval", folder, data)[0], expected | {"accuracy": theirs["accuracy@1"]})


def test_training_on_triplets(st, embedder, check_step, tmp_path):
    model, folder = embedder("RobertaModel", "mean", ["Normalize"], False, prompts=PROMPTS)
    columns = {"anchor": texts_of(8, 6), "positive": texts_of(9, 6), "negative": texts_of(10, 6)}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def loss():
        prompts = [PROMPTS["query"], PROMPTS["document"], PROMPTS["document"]]
        features = [
            model.preprocess(texts, prompt) for texts, prompt in zip(columns.values(), prompts, strict=True)
        ]
        return st.losses.MultipleNegativesRankingLoss(model)(features, None)

    tuned = check_step(folder, write_rows(tmp_path / "train.jsonl", rows), model[0].model, loss)
    assert type(model)(str(tuned), device="cpu").prompts == PROMPTS


def test_an_encoder_becomes_an_embedder(make, ask, run, tmp_path):
    make("BertForMaskedLM")
    texts = texts_of(11, 8)
    data = write_rows(tmp_path / "train.jsonl", [{"query": text, "document": text[::-1]} for text in texts])
    start = ["--finetune-from-model", tmp_path / "model", "--task", "embedding"]
    run("train", data, *start, "--save-dir", tmp_path / "run", "--max-update", 1, "--threads", 1)
    run("convert", tmp_path / "run/checkpoint_last.bin", "--to", "hf", "-o", tmp_path / "tuned")
    model = installed("sentence_transformers").SentenceTransformer(str(tmp_path / "tuned"), device="cpu")
    assert_embeddings(ask("predict", tmp_path / "tuned", data, "--text", "query"), model.encode(texts))


def embed_in_llama_cpp(path, texts):
    program = ENVIRONMENTS / "llama.cpp/bin/llama-embedding"
    if not program.is_file():
        pytest.skip("llama.cpp is not installed; run scripts/peers llama.cpp")
    flags = ["-t", "1", "--embd-output-format", "array", "--no-escape", "-fa", "off", "-p", "\n".join(texts)]
    for _ in range(20):  # on a busy machine it may exit before its logger has printed
        result = subprocess.run(
            [program, "-m", path, *flags], capture_output=True, encoding="utf-8", timeout=300
        )
        assert result.returncode == 0, result.stderr[-3000:]
        if result.stdout.rstrip().endswith("]]"):
            return [{"embedding": values} for values in json.loads(result.stdout)]
    pytest.fail("llama-embedding printed no result")


@pytest.mark.parametrize(
    ("class_name", "mode"), [("BertModel", "cls"), ("DistilBertModel", "mean"), ("Qwen3Model", "lasttoken")]
)
def test_gguf(embedder, ask, run, tmp_path, class_name, mode):
    model, folder = embedder(
        class_name, mode, ["Normalize"], sizes=SMALL_DECODER if mode == "lasttoken" else {}, length=64
    )
    texts = texts_of(12, 5, most=4)
    run("convert", folder, "-o", tmp_path / "a.gguf")
    # llama.cpp's GELU is the tanh approximation, from a table of 16-bit floats.
    assert_embeddings(embed_in_llama_cpp(tmp_path / "a.gguf", texts), model.encode(texts), tolerance=3e-3)
    data = write_rows(tmp_path / "texts.jsonl", [{"text": text} for text in texts])
    assert_embeddings(ask("predict", tmp_path / "a.gguf", data), model.encode(texts))
    run("convert", tmp_path / "a.gguf", "--to", "hf", "-o", tmp_path / "back")
    assert (
        abs(type(model)(str(tmp_path / "back"), device="cpu").encode(texts) - model.encode(texts)).max()
        < 1e-5
    )


def test_minilm(st, pretrained, ask, run, tmp_path):
    folder = pretrained("sentence-transformers/all-MiniLM-L6-v2")
    texts = [
        "A man is playing the guitar.",
        "Naïve café-goers pay €4.50, don't they?",
        "東京 is large",
        "word " * 300,
    ]
    expected = installed("sentence_transformers").SentenceTransformer(str(folder), device="cpu").encode(texts)
    data = write_rows(tmp_path / "texts.jsonl", [{"text": text} for text in texts])
    assert_embeddings(ask("predict", folder, data), expected)
    run("convert", folder, "-o", tmp_path / "a.gguf")
    assert_embeddings(embed_in_llama_cpp(tmp_path / "a.gguf", texts[:3]), expected[:3], tolerance=5e-3)


# ---- Token classification


@pytest.mark.parametrize("family", ["Bert", "Roberta", "DistilBert", "XLNet", "MPNet"])
def test_tags(reference, make, ask, check_step, tmp_path, family):  # noqa: F811
    torch, metrics = reference.torch, installed("seqeval.metrics")
    model, tokenizer = make(f"{family}ForTokenClassification", id2label=dict(enumerate(TAGS)))
    if family == "Roberta":
        tokenizer = type(tokenizer).from_pretrained(tmp_path / "model", add_prefix_space=True)
    sentences = [text.split() for text in texts_of(13, 24, most=6)]
    inputs = [tokenizer(words, is_split_into_words=True, return_tensors="pt") for words in sentences]

    def logits_of_words():
        return [
            model(**one).logits[0, [one.word_ids().index(i) for i in range(len(words))]]
            for one, words in zip(inputs, sentences, strict=True)
        ]

    chances = [logits.softmax(-1) for logits in logits_of_words()]
    found = [[TAGS[i] for i in own.argmax(-1)] for own in chances]
    draw = random.Random(14)
    wanted = [[draw.choice([tag, tag, draw.choice(TAGS)]) for tag in tags] for tags in found]
    numbers = [[TAGS.index(tag) for tag in tags] for tags in wanted]

    def loss():
        targets = torch.tensor([number for own in numbers for number in own])
        return torch.nn.functional.cross_entropy(torch.cat(logits_of_words()), targets)

    conll = tmp_path / "test.txt"
    blocks = [
        [f"{word} X {tag}\n" for word, tag in zip(*one, strict=True)]
        for one in zip(sentences, wanted, strict=True)
    ]
    conll.write_text("-DOCSTART- -X- O\n\n" + "\n".join(map("".join, blocks)), encoding="utf-8")
    rows = [{"id": i, "tokens": words, "ner_tags": numbers[i]} for i, words in enumerate(sentences)]
    expected = {
        name: 100 * getattr(metrics, f"{name}_score")(wanted, found)
        for name in ("f1", "precision", "recall", "accuracy")
    }
    expected |= {
        "macro_f1": 100 * metrics.f1_score(wanted, found, average="macro"),
        "loss": loss().item() / 0.6931472,
    }
    for data in (conll, write_rows(tmp_path / "test.jsonl", rows), write_csv(tmp_path / "test.csv", rows)):
        assert_scores(ask("eval", tmp_path / "model", data)[0], expected)
    for answer, tags, own in zip(ask("predict", tmp_path / "model", conll), found, chances, strict=True):
        assert [word["label"] for word in answer["words"]] == tags
        assert [word["probability"] for word in answer["words"]] == pytest.approx(
            own.amax(-1).tolist(), abs=1e-4
        )
    check_step(tmp_path / "model", conll, model, loss)


def assert_entities(answers, texts, pipeline):
    for answer, text in zip(answers, texts, strict=True):
        theirs = pipeline(text)
        ours = answer["entities"]
        assert [(e["label"], e["start"], e["end"]) for e in ours] == [
            (e["entity_group"], e["start"], e["end"]) for e in theirs
        ]
        assert [e["probability"] for e in ours] == pytest.approx([e["score"] for e in theirs], abs=1e-4)
        assert all(e["text"] == text[e["start"] : e["end"]] for e in ours)
    assert any(answer["entities"] for answer in answers)


def test_entities_of_raw_text(reference, make, package, tmp_path):  # noqa: F811
    make("BertForTokenClassification", id2label=dict(enumerate(TAGS[:5])))
    pipeline = reference.transformers.pipeline("ner", str(tmp_path / "model"), aggregation_strategy="first")
    texts = texts_of(15, 20, most=8)
    assert_entities(package.Model(tmp_path / "model", threads=1).predict(texts), texts, pipeline)


def test_bert_base_ner(reference, pretrained, package):  # noqa: F811
    folder = pretrained("dslim/bert-base-NER")
    pipeline = reference.transformers.pipeline("ner", str(folder), aggregation_strategy="first")
    texts = ["Zoë O'Connor left Düsseldorf for the U.S. (Hewlett-Packard).", "Nothing here, for €5."]
    assert_entities(package.Model(Path(folder), threads=1).predict(texts), texts, pipeline)


# ---- Several labels


@pytest.mark.parametrize("family", ["Roberta", "DistilBert"])
def test_several_labels(reference, make, ask, check_step, tmp_path, family):  # noqa: F811
    torch, metrics = reference.torch, installed("sklearn.metrics")
    settings = {"id2label": dict(enumerate(LABELS)), "problem_type": "multi_label_classification"}
    model, tokenizer = make(f"{family}ForSequenceClassification", **settings)
    texts = texts_of(16, 30, most=6)
    draw = random.Random(17)
    wanted = [[int(draw.random() < 0.4) for _ in LABELS] for _ in texts]

    def outputs():
        return model(
            **tokenizer(texts, padding=True, return_tensors="pt"), labels=torch.tensor(wanted).float()
        )

    chances = outputs().logits.sigmoid()
    found = (chances > 0.5).int().tolist()
    expected = {
        name: 100 * getattr(metrics, f"{name}_score")(wanted, found, average="micro", zero_division=0)
        for name in ("f1", "precision", "recall")
    }
    expected["macro_f1"] = 100 * metrics.f1_score(wanted, found, average="macro", zero_division=0)
    expected |= {
        "exact_match": 100 * metrics.accuracy_score(wanted, found),
        "loss": outputs().loss.item() / 0.6931472,
    }

    def names(flags):
        return [label for label, flag in zip(LABELS, flags, strict=True) if flag]

    forms = [
        (write_rows, lambda flags: {"labels": [float(flag) for flag in flags]}),
        (write_rows, lambda flags: {"labels": [i for i, flag in enumerate(flags) if flag]}),
        (write_csv, lambda flags: {"labels": names(flags)}),
        (write_csv, lambda flags: {"labels": "; ".join(names(flags))}),
        (write_csv, lambda flags: dict(reversed(list(zip(LABELS, flags, strict=True))))),
    ]
    for write, form in forms:
        path = tmp_path / ("data.csv" if write is write_csv else "data.jsonl")
        data = write(path, [{"text": text} | form(flags) for text, flags in zip(texts, wanted, strict=True)])
        assert_scores(ask("eval", tmp_path / "model", data)[0], expected)
    for answer, flags, own in zip(ask("predict", tmp_path / "model", data), found, chances, strict=True):
        assert answer["prediction"] == names(flags)
        assert list(answer["probabilities"].values()) == pytest.approx(own.tolist(), abs=1e-4)
    check_step(tmp_path / "model", data, model, lambda: outputs().loss)
