"""A dense random Llama with the layers of Llama 3 8B. It reads bytes, so that its table costs nothing."""

import json
import struct
from pathlib import Path
from typing import Any

import numpy as np

from peers.random_llama import DEVIATION, shapes

BF16_ONE = 0x3F80


def byte_tokenizer() -> dict[str, Any]:
    """GPT-2's alphabet, in which the bytes that do not print come after the first 256 code points."""
    printing = [*range(33, 127), *range(161, 173), *range(174, 256)]
    letters = [*printing, *range(256, 512 - len(printing))]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    model = {"type": "BPE", "vocab": {chr(letter): i for i, letter in enumerate(letters)}, "merges": []}
    return {"version": "1.0", "pre_tokenizer": byte_level, "decoder": byte_level, "model": model}


def write(sizes: dict[str, int], path: str) -> None:
    folder = Path(path)
    folder.mkdir()
    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": 256}
    settings = config | {"tie_word_embeddings": True, "max_position_embeddings": 8192} | sizes
    (folder / "config.json").write_text(json.dumps(settings))
    (folder / "tokenizer.json").write_text(json.dumps(byte_tokenizer()))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "PreTrainedTokenizerFast"}))
    header, end = {}, 0
    for name, shape in shapes(settings).items():
        start, end = end, end + 2 * int(np.prod(shape))
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    rng = np.random.default_rng(1)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for shape in shapes(settings).values():
            values = rng.standard_normal(shape, np.float32) * np.float32(DEVIATION)
            halves = values.view(np.uint32) >> 16 if len(shape) == 2 else np.full(shape, BF16_ONE)
            file.write(halves.astype("<u2").tobytes())
