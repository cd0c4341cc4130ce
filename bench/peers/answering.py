"""Each family answers raw inputs in its home library, or in qtool's Python module.

A loader takes a model's path, and gives the function that answers a list of texts or rows. Peers get their
inputs sorted by length, in batches, and compute no gradients.
"""

import functools
import itertools
import json
import os
import shutil
import time
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

Answer = Callable[[list[Any]], object]

LEAST_SECONDS = 0.2
BATCH = 64
THREADS = int(os.environ["OMP_NUM_THREADS"])


def make_transformer(family: str, settings: dict[str, Any], generates: bool, like: str, folder: str) -> None:
    """A random model, with the tokenizer of the folder `like`."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(like)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    ids = {f"{role}_token_id": getattr(tokenizer, f"{role}_token_id") for role in ("pad", "bos", "eos")}
    config = transformers.AutoConfig.for_model(family, vocab_size=len(tokenizer), **ids, **settings)
    kind = transformers.AutoModelForCausalLM if generates else transformers.AutoModelForSequenceClassification
    kind.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def export_onnx(folder: str, output: str) -> None:
    import torch
    import transformers

    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder).eval()
    example = {"input_ids": torch.full((2, 8), 9), "attention_mask": torch.tril(torch.ones(2, 8).long(), 6)}
    axes = {name: {0: "texts", 1: "tokens"} for name in example}
    shutil.copytree(folder, output, ignore=shutil.ignore_patterns("*.safetensors"))
    names = {"input_names": list(example), "dynamic_axes": axes}
    torch.onnx.export(model, tuple(example.values()), f"{output}/model.onnx", **names, dynamo=False)


def batches(texts: list[str]) -> Iterator[list[str]]:
    ordered = sorted(texts, key=len)
    return (ordered[first : first + BATCH] for first in range(0, len(ordered), BATCH))


def texts_of(rows: list[dict[str, str]]) -> list[str]:
    return [row["text"] for row in rows]


def without_gradients(answer: Answer) -> Answer:
    import torch

    return torch.inference_mode()(answer)  # type: ignore[no-any-return]


def qtool(path: str, verb: str, options: dict[str, Any]) -> Answer:
    from qtool import Model

    return functools.partial(getattr(Model(path, threads=THREADS), verb), **options)


def transformers_generator(folder: str, tokens: int) -> Answer:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)

    def answer(texts: list[str]) -> object:
        inputs = tokenizer(texts, padding=True, return_tensors="pt", return_token_type_ids=False)
        return tokenizer.batch_decode(model.generate(**inputs, min_new_tokens=tokens, max_new_tokens=tokens))

    return without_gradients(lambda texts: list(map(answer, batches(texts))))


def transformers_classifier(folder: str) -> Answer:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)

    def answer(texts: list[str]) -> object:
        return model(**tokenizer(texts, padding=True, return_tensors="pt")).logits.softmax(1).tolist()

    return without_gradients(lambda rows: list(map(answer, batches(texts_of(rows)))))


def onnx_classifier(folder: str) -> Answer:
    import numpy as np
    import onnxruntime
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    tokenizer.enable_padding()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(f"{folder}/model.onnx", options)

    def answer(texts: list[str]) -> object:
        encoded = tokenizer.encode_batch(texts)
        ids, mask = (
            np.array([each.ids for each in encoded]),
            np.array([each.attention_mask for each in encoded]),
        )
        return session.run(None, {"input_ids": ids, "attention_mask": mask})[0].tolist()

    return lambda rows: list(map(answer, batches(texts_of(rows))))


def fairseq(file: str, languages: dict[str, str], search: dict[str, Any]) -> Answer:
    """The dictionaries lie beside the file."""
    import numpy as np
    from fairseq import hub_utils

    np.compat = types.SimpleNamespace(long=int)  # which fairseq's language models use, and NumPy 2 lacks
    loaded = hub_utils.from_pretrained(str(Path(file).parent), Path(file).name, ".", **languages)
    hub = hub_utils.GeneratorHubInterface(loaded["args"], loaded["task"], loaded["models"]).eval()
    hub.cfg.dataset.batch_size = BATCH
    return without_gradients(lambda texts: hub.sample(texts, **search))


def series(_: str, is_quantized: bool, hidden: int, features: str) -> Answer:
    import torch

    from peers import recurrent_models as models

    sizes = len(features), hidden, [64, 32, 1]
    model = models.QuantSeries(*sizes, 4) if is_quantized else models.FloatSeries(*sizes)
    model(torch.randn(2, 2, len(features)))  # Brevitas takes its thresholds from this
    model.eval()

    def answer(rows: Any) -> object:
        if not isinstance(rows, list):
            return model(torch.from_numpy(rows)).sigmoid().tolist()
        sequences = itertools.groupby(rows, lambda row: row["sequence"])
        values = [[[row[name] for name in features] for row in steps] for _, steps in sequences]
        return model(torch.tensor(values)).sigmoid().tolist()

    return without_gradients(answer)


def awd_lstm(_: str, sizes: list[int], tokens: int) -> Answer:
    """Greedily, on prompts of one length. Any ids take as long as the true ones."""
    import torch

    from peers import recurrent_models as models

    words, embedding, hidden, layers = sizes
    encoder, decoder = models.awd_lstm(words, embedding, hidden, layers, drop_mult=0).eval()

    def answer(texts: list[str]) -> object:
        ids = torch.tensor([[2, *(hash(word) % words for word in text.split())] for text in texts])
        encoder.reset()
        written = []
        for _ in range(tokens):
            ids = decoder(encoder(ids)[:, -1:])[0].argmax(2)
            written.append(ids.tolist())
        return written

    return without_gradients(lambda texts: list(map(answer, batches(texts))))


def bilstm(_: str, embedding: int, hidden: int) -> Answer:
    from peers import recurrent_models as models

    characters = models.Characters(100, [(length, 100) for length in (2, 3, 4, 5)], 2, 100)
    model = models.Sentences(["", "", "<SOS>", "<EOS>"], embedding, characters, hidden)
    model.add_head("task", (512, 512, 2))
    model.eval()
    return without_gradients(
        lambda rows: [model("task", texts).tolist() for texts in batches(texts_of(rows))]
    )


@functools.lru_cache(maxsize=1)
def loaded(loader: str, arguments: str) -> Answer:
    answer: Answer = globals()[loader](*json.loads(arguments))
    return answer


def milliseconds(
    loader: str, arguments: list[Any], inputs_file: str, counts_loading: bool
) -> dict[str, float]:
    """The mean of the calls after the first, so that no import is counted. Nested lists become an array."""
    inputs, key = json.loads(Path(inputs_file).read_text()), json.dumps(arguments)
    if isinstance(inputs[0], list):
        import numpy as np

        inputs = np.array(inputs, "f4")
    loaded(loader, key)(inputs)
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < LEAST_SECONDS:
        if counts_loading:
            loaded.cache_clear()
        loaded(loader, key)(inputs)
        count += 1
    return {"value": 1000 * (time.perf_counter() - start) / count}
