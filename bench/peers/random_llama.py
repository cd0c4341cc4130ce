"""A random Llama, for timing a size of model that takes too long to fetch and to search.

Its file is laid out by docs/format.md. Any bits are valid codes, and a product takes as long whatever they
are. Only a trellis's rates matter, and those are spread like the rates of a calibrated model.
"""

import json
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np

Json = dict[str, Any]
Array = tuple[str, list[int], bytes]  # dtype, shape, content

DEVIATION = 0.02  # of a weight
GROUP_ROWS, SECTION_ROWS, SHARE_BITS, RATE_OFFSET = 32, 2048, 5, 24
ROW_SPREAD, COLUMN_SPREAD = 2.0, 1.1  # the shares' deviations, as in distilgpt2 at 3.25 bits
RUN = 8  # the search gives each share to a multiple of so many columns
MANIFEST, CONFIG = "qtool/manifest", "hf/config.json"


def shapes(config: Json) -> dict[str, list[int]]:
    width, inner = config["hidden_size"], config["intermediate_size"]
    key_width = width // config["num_attention_heads"] * config["num_key_value_heads"]
    layer = {
        "input_layernorm": [width],
        "self_attn.q_proj": [width, width],
        "self_attn.k_proj": [key_width, width],
        "self_attn.v_proj": [key_width, width],
        "self_attn.o_proj": [width, width],
        "post_attention_layernorm": [width],
        "mlp.gate_proj": [inner, width],
        "mlp.up_proj": [inner, width],
        "mlp.down_proj": [width, inner],
    }
    layers = range(config["num_hidden_layers"])
    named = {f"layers.{index}.{name}": shape for index in layers for name, shape in layer.items()}
    named |= {"embed_tokens": [config["vocab_size"], width], "norm": [width]}
    return {f"model.{name}.weight": shape for name, shape in named.items()}


def packed(shares: Any) -> bytes:
    return bytes(np.packbits(shares[:, None] >> np.arange(SHARE_BITS) & 1, bitorder="little"))


def trellis_codes(rows: int, columns: int, bits: float, rng: np.random.Generator) -> bytes:
    """`rows` is a multiple of GROUP_ROWS."""
    group_shares = np.sort(rng.normal(20, ROW_SPREAD, rows // GROUP_ROWS).round().astype(int))[::-1]
    row_shares = rng.permutation(np.repeat(group_shares, GROUP_ROWS))
    codes = struct.pack("<f", DEVIATION) + rng.integers(248, 256, rows, "u1").tobytes() + packed(row_shares)
    for first in range(0, rows, SECTION_ROWS):
        groups = group_shares[first // GROUP_ROWS :][: SECTION_ROWS // GROUP_ROWS]
        ideal = rng.normal(4 * bits + RATE_OFFSET - groups.mean(), COLUMN_SPREAD, columns // RUN)
        ideal = rng.permutation(np.repeat(ideal, RUN))
        room = int(len(groups) * columns * 4 * bits)
        while (groups[:, None] + ideal.round() - RATE_OFFSET).sum() > room:
            ideal -= 0.01
        codes += rng.integers(248, 256, columns, "u1").tobytes() + packed(ideal.round().astype(int))
    return bytes(codes + rng.bytes(int(len(group_shares) * columns * 4 * bits)))


def trellis_parts(rows: int, columns: int, encoding: Json, rng: np.random.Generator) -> dict[str, Array]:
    codes = trellis_codes(rows, columns, encoding["bits"], rng)
    return {"codes": ("U8", [len(codes)], codes)}


def int_parts(rows: int, columns: int, encoding: Json, rng: np.random.Generator) -> dict[str, Array]:
    """In groups, with F16 scales of either sign and no zero points."""
    codes, count = rng.bytes(rows * columns * encoding["bits"] // 8), rows * columns // encoding["group_size"]
    scales = rng.uniform(0.5, 1, count) * rng.choice([-1, 1], count) * DEVIATION / 4
    return {"codes": ("U8", [len(codes)], codes), "scales": ("F16", [count], scales.astype("<f2").tobytes())}


def read_description(path: str) -> tuple[Json, dict[str, Array]]:
    """A checkpoint's manifest, and its attachments as they are stored."""
    arrays = {}
    with Path(path).open("rb") as file:
        (length,) = struct.unpack("<Q", file.read(8))
        for name, entry in json.loads(file.read(length)).items():
            if name.startswith("qtool/"):
                start, end = entry["data_offsets"]
                file.seek(8 + length + start)
                arrays[name] = entry["dtype"], entry["shape"], file.read(end - start)
    return json.loads(zlib.decompress(arrays.pop(MANIFEST)[2], -15)), arrays


def write_checkpoint(path: str, manifest: Json, arrays: dict[str, Array]) -> None:
    text = json.dumps(manifest).encode()
    deflater = zlib.compressobj(wbits=-15)
    stored = deflater.compress(text) + deflater.flush()
    arrays = dict(sorted(arrays.items(), key=lambda item: item[1][0] == "U8"))  # the widest first
    arrays[MANIFEST] = "U8", [len(stored)], stored
    metadata = {
        "format": "pt",
        "qtool.version": "1",
        "qtool.header_crc32": "00000000",
        "qtool.manifest_crc32": f"{zlib.crc32(stored):08x}",
        "qtool.manifest_bytes": str(len(text)),
    }
    entries: Json = {"__metadata__": metadata}
    offset = 0
    for name, (dtype, shape, data) in arrays.items():
        entries[name] = {"dtype": dtype, "shape": shape, "data_offsets": [offset, offset + len(data)]}
        offset += len(data)
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    header = struct.pack("<Q", len(header)) + header
    with Path(path).open("wb") as file:
        file.write(header.replace(b"00000000", b"%08x" % zlib.crc32(header), 1))
        file.writelines(data for _, _, data in arrays.values())


def write(example: str, sizes: Json, bits: float, path: str) -> None:
    """`example` is a quantized Llama with tied tables. It gives all but `sizes` and the encoding's `bits`."""
    manifest, attachments = read_description(example)
    first_matrix = next(tensor for tensor in manifest["tensors"] if "q_proj" in tensor["name"])
    encoding = first_matrix["encoding"] | {"bits": bits}
    if encoding["kind"] == "trellis":
        encoding |= {"centred": False, "input_axis": 1}
    make_parts = {"int": int_parts, "trellis": trellis_parts}[encoding["kind"]]
    architecture = manifest["architecture"] | sizes
    rng = np.random.default_rng(1)
    tensors: list[Json] = []
    arrays: dict[str, Array] = {}
    for name, shape in shapes(architecture).items():
        if len(shape) == 1:
            stored, parts = {"kind": "dense"}, {name: ("F16", shape, np.ones(shape, "<f2").tobytes())}
        else:
            made = make_parts(shape[0], shape[1], encoding, rng)
            stored, parts = encoding, {f"{name}:{part}": array for part, array in made.items()}
        checksums = [zlib.crc32(data) for _, _, data in parts.values()]
        tensors.append({"name": name, "shape": shape, "dtype": "F16", "encoding": stored, "crc32": checksums})
        arrays |= parts
    del attachments[f"qtool/{CONFIG}"]  # it has the example's sizes
    listed = [each for each in manifest["attachments"] if each["name"] != CONFIG]
    manifest = {"tensors": tensors, "attachments": listed, "architecture": architecture}
    write_checkpoint(path, manifest, arrays | attachments)
