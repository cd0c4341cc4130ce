"""Writes the golden checkpoints from docs/format.md alone, without qtool. Existing files are kept."""

import json
import struct
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Array = tuple[str, list[int], bytes]


def deflate(data: bytes) -> bytes:
    stream = zlib.compressobj(wbits=-15)
    return stream.compress(data) + stream.flush()


def pack(codes: list[int], bits: int) -> Array:
    number = sum(code << (index * bits) for index, code in enumerate(codes))
    size = (len(codes) * bits + 7) // 8
    return "U8", [size], number.to_bytes(size, "little")


def checkpoint(edit: Callable[[Json], object] = len, version: int = 1, last_code: int = 1) -> bytes:
    vocabulary = b"ein 2\nHund 1\n"
    arrays: dict[str, Array] = {
        "bias": ("F32", [2], struct.pack("<2f", 1.5, -2)),
        "embed:codebook": ("F16", [3, 2], struct.pack("<6e", 1, 2, 3, 4, 5, 6)),
        "fc:scales": ("F16", [4], struct.pack("<4e", 0.5, 1, 2, 4)),
        "embed:codes": pack([2, 1, 0, last_code], 2),
        "fc:codes": pack([0, 7, 3, 1, 2, 6], 3),
        "fc:zero_points": pack([4, 0, 1, 7], 3),
        "qtool/vocabulary": ("U8", [len(deflate(vocabulary))], deflate(vocabulary)),
    }

    def tensor(name: str, shape: list[int], encoding: Json, *parts: str) -> Json:
        crcs = [zlib.crc32(arrays[name + part][2]) for part in parts]
        return {"name": name, "shape": shape, "dtype": "F32", "encoding": encoding, "crc32": crcs}

    pq = {"kind": "pq", "input_axis": 1, "block_size": 2, "centroids": 3, "codebook_dtype": "F16"}
    integer = {"kind": "int", "input_axis": 0, "bits": 3, "scope": "group", "group_size": 2}
    integer |= {"zero_point": True, "scale_dtype": "F16"}
    crc = zlib.crc32(arrays["qtool/vocabulary"][2])
    manifest = {
        "tensors": [
            tensor("embed", [2, 3], pq, ":codes", ":codebook"),
            tensor("fc", [3, 2], integer, ":codes", ":scales", ":zero_points"),
            tensor("bias", [2], {"kind": "dense"}, "") | {"later_field": 7},
            {"name": "output", "tied_to": "embed"},
        ],
        "attachments": [{"name": "vocabulary", "bytes": len(vocabulary), "deflated": True, "crc32": crc}],
        "architecture": {"name": "golden"},
        "later_section": [1, 2],
    }
    edit(manifest)
    text = json.dumps(manifest).encode()
    arrays["qtool/manifest"] = ("U8", [len(deflate(text))], deflate(text))
    metadata = {
        "format": "pt",
        "qtool.version": str(version),
        "qtool.header_crc32": "00000000",
        "qtool.manifest_crc32": f"{zlib.crc32(deflate(text)):08x}",
        "qtool.manifest_bytes": str(len(text)),
    }
    entries: Json = {"__metadata__": metadata}
    data = b""
    for name, (dtype, shape, stored) in arrays.items():
        entries[name] = {"dtype": dtype, "shape": shape, "data_offsets": [len(data), len(data) + len(stored)]}
        data += stored
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    header = struct.pack("<Q", len(header)) + header
    return header.replace(b"00000000", b"%08x" % zlib.crc32(header), 1) + data


def main() -> None:
    files = {
        "valid": checkpoint(),
        "newer_version": checkpoint(version=2),
        "unknown_encoding": checkpoint(lambda m: m["tensors"][0]["encoding"].update(kind="lattice")),
        "unknown_parameter": checkpoint(lambda m: m["tensors"][0]["encoding"].update(twist=4)),
        "wrong_part_size": checkpoint(lambda m: m["tensors"][0].update(shape=[20, 3])),
        "tie_to_nothing": checkpoint(lambda m: m["tensors"][3].update(tied_to="absent")),
        "unlisted_array": checkpoint(lambda m: m["tensors"].pop(2)),
        "code_out_of_range": checkpoint(last_code=3),
    }
    for name, content in files.items():
        path = Path(__file__).with_name(f"{name}.bin")
        if not path.exists():
            path.write_bytes(content)


if __name__ == "__main__":
    main()
