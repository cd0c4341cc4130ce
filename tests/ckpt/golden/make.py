"""Writes the golden checkpoints from docs/format.md alone, without qtool. Existing files are kept."""

import json
import math
import random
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
    return container(manifest, arrays, version)


def container(manifest: Json, arrays: dict[str, Array], version: int = 1) -> bytes:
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


# The byte curve's T, and its A and G for the rates from 2 to 32.
TAIL = [0, 2, 3, 5, 6, 8, 11, 13, 16, 19, 23, 27, 33, 40, 50, 64]
MULTIPLIERS = [1773, 1883, 1961, 1875, 1889, 1709, 1061, 1063, 1061, 1143, 1529]
MULTIPLIERS += [525, 525, 535, 265, 263, 245, 495, 1407, 125, 119]
MULTIPLIERS += [761, 269, 1385, 1335, 1335, 1355, 665, 1245, 639, 1579]
GAINS = [0.697, 0.799, 0.906, 0.973, 1.006, 1.012, 1.012, 1.028, 1.043, 1.056, 1.069]
GAINS += [1.081, 1.114, 1.127, 1.140, 1.154, 1.208, 1.204, 1.239, 1.256, 1.293]
GAINS += [1.311, 1.350, 1.350, 1.370, 1.392, 1.394, 1.416, 1.440, 1.444, 1.470]


def byte_value(hashed: int) -> float:
    level = hashed // 32
    return (level - 64 - TAIL[max(15 - level, 0)] + TAIL[max(level - 112, 0)]) / 44.5


def smooth_value(hashed: int) -> float:
    u = (2 * hashed + 1) / 4096 - 1
    return 1.1543 * u * (1 + u**2 / 2 + u**16)


def tile_values(ring: bytes, start: int, rate: int, byte_curve: bool) -> list[float]:
    if rate == 0:
        return [0.0] * 32
    multiplier, gain = 1591, math.sqrt(1 - 2 ** (-rate / 2)) * (1.04 + 0.0004 * rate**2)
    if byte_curve:
        multiplier, gain = MULTIPLIERS[rate - 2], GAINS[rate - 2]
    curve = byte_value if byte_curve and rate <= 20 else smooth_value
    bits = int.from_bytes(ring * 2, "little") >> 8 * start
    values = []
    for e in range(32):
        power = 2 if e and e * rate // 4 == (e - 1) * rate // 4 else 1
        values.append(curve((bits >> e * rate // 4) * multiplier**power % 4096) * gain)
    return values


def trellis(
    rows: int,
    columns: int,
    bits: float,
    centred: bool,
    steps: int = 16,
    seed: int = 0,
    byte_curve: bool = False,
) -> tuple[bytes, list[list[float]]]:
    """Random codes, and the matrix that they stand for."""

    def scale(byte: int) -> float:
        return float(byte and 2 ** ((byte - 255) / steps))

    def parity(number: int) -> int:
        return -1 if number.bit_count() % 2 else 1

    draw = random.Random(rows + seed)
    gain, row_scales = 0.75, [0] + [draw.randrange(200, 256) for _ in range(rows - 1)]
    shares = [draw.randrange(32) for _ in range(rows)]
    order = sorted(range(rows), key=lambda row: -shares[row])
    head, streams = struct.pack("<f", gain) + bytes(row_scales) + pack(shares, 5)[2], b""
    matrix = [[0.0] * columns for _ in range(rows)]
    for band in range(0, rows, 256):
        if band % 2048 == 0:
            column_scales = [draw.randrange(230, 256) for _ in range(columns)]
            column_shares = [(31 - 11 * column - band // 2048) % 32 for column in range(columns)]
            means = [draw.randrange(-8, 8) / 8 * centred for _ in range(columns)]
            head += bytes(column_scales) + pack(column_shares, 5)[2]
            head += struct.pack(f"<{columns}e", *means) * centred
        groups = [order[top : top + 32] for top in range(band, min(band + 256, rows), 32)]
        for column in range(columns):
            sums = [shares[group[0]] + column_shares[column] - 24 for group in groups]
            rates = [0 if rate < 2 else min(rate, 32) for rate in sums]
            ring = draw.randbytes(sum(rates))
            streams += ring
            for index, group in enumerate(groups):
                tile = tile_values(ring, sum(rates[:index]), rates[index], byte_curve)
                for i, row in enumerate(group):
                    mixed = (
                        sum(parity(i & e) * tile[e] for e in range(32)) * parity(i & i >> 1) / math.sqrt(32)
                    )
                    scaled = mixed * scale(column_scales[column]) * scale(row_scales[row])
                    matrix[row][column] = gain * (means[column] + scaled)
    return head + streams.ljust(int(math.ceil(rows / 32) * columns * 4 * bits), b"\0"), matrix


def trellis_checkpoint(layouts: list[tuple[str, int, int, float, int]], byte_curve: bool = False) -> bytes:
    """Each encoded tensor is followed by a dense one with its values."""
    dense: dict[str, Array] = {}
    coded: dict[str, Array] = {}
    tensors: list[Json] = []
    for name, rows, columns, bits, axis in layouts:
        codes, matrix = trellis(rows, columns, bits, centred=axis == 1, byte_curve=byte_curve)
        lines = matrix if axis else zip(*matrix, strict=True)
        values = struct.pack(f"<{rows * columns}f", *(value for line in lines for value in line))
        shape = [rows, columns] if axis else [columns, rows]
        coded[f"{name}:codes"], dense[f"{name}.decoded"] = ("U8", [len(codes)], codes), ("F32", shape, values)
        encoding = {"kind": "trellis", "input_axis": axis, "bits": bits, "centred": axis == 1}
        encoding |= {"byte_curve": True} if byte_curve else {}
        for key, kind, stored in [(name, encoding, codes), (f"{name}.decoded", {"kind": "dense"}, values)]:
            tensors += [{"name": key, "shape": shape, "dtype": "F32", "encoding": kind}]
            tensors[-1]["crc32"] = [zlib.crc32(stored)]
    return container({"tensors": tensors, "attachments": []}, dense | coded)


def move_inputs(encoding: Json, axes: list[int]) -> None:
    del encoding["input_axis"]
    encoding["input_axes"] = axes


def stack_checkpoint() -> bytes:
    """Two matrices of 40 rows with wide scales, stored as [matrix, input, output], and then their values."""
    parts = [trellis(40, 3, 8.0, centred=False, steps=3, seed=seed) for seed in (1, 2)]
    codes = b"".join(part for part, _ in parts)
    values = struct.pack(
        "<240f", *(v for _, matrix in parts for line in zip(*matrix, strict=True) for v in line)
    )
    encoding = {"kind": "trellis", "input_axes": [1], "bits": 8.0, "centred": False}
    encoding |= {"wide_scales": True, "matrices": 2}
    tensors = [
        {"name": name, "shape": [2, 3, 40], "dtype": "F32", "encoding": kind, "crc32": [zlib.crc32(stored)]}
        for name, kind, stored in [("experts", encoding, codes), ("decoded", {"kind": "dense"}, values)]
    ]
    arrays: dict[str, Array] = {"decoded": ("F32", [2, 3, 40], values)}
    arrays["experts:codes"] = ("U8", [len(codes)], codes)
    return container({"tensors": tensors, "attachments": []}, arrays)


def small_float(code: int, exponent_bits: int, mantissa_bits: int) -> float:
    sign, rest = divmod(code, 1 << exponent_bits + mantissa_bits)
    exponent, mantissa = divmod(rest, 1 << mantissa_bits)
    fraction = (exponent > 0) + mantissa / (1 << mantissa_bits)
    return math.ldexp(-fraction if sign else fraction, max(exponent, 1) + 1 - (1 << exponent_bits - 1))


def variants_checkpoint(last_group: int = 0) -> bytes:
    """The further parameters of `int`, on matrices of 6 x 5. Each is followed by its values."""
    draw = random.Random(17)
    arrays: dict[str, Array] = {}
    tensors: list[Json] = []

    def some(count: int, end: int) -> list[int]:
        return [draw.randrange(end) for _ in range(count)]

    def eighths(count: int) -> list[float]:
        return [number / 8 - 1 for number in some(count, 17)]

    def numbers(dtype: str, values: list[Any]) -> Array:
        letter = {"F32": "f", "BF16": "f", "F16": "e", "I32": "i", "I8": "b"}.get(dtype, "B")
        return (
            dtype,
            [len(values)],
            b"".join(struct.pack(f"<{letter}", v)[2 * (dtype == "BF16") :] for v in values),
        )

    def add(
        name: str, parameters: Json, parts: dict[str, Array], value: Callable[[int, int, int], float]
    ) -> None:
        codes = some(30, 1 << parameters["bits"])
        codes = [code - 4 * (code % 128 > 123) for code in codes]  # no NaN or infinity
        parts = {"codes": pack(codes, parameters["bits"])} | parts
        values = numbers("F32", [value(code, *divmod(at, 5)) for at, code in enumerate(codes)])[2]
        arrays.update({f"{name}:{part}": array for part, array in parts.items()})
        arrays[f"{name}.decoded"] = ("F32", [6, 5], values)
        encoding = {"kind": "int", "input_axis": 1, "scope": "group", "zero_point": False} | parameters
        for key, kind, stored in [
            (name, encoding, [array[2] for array in parts.values()]),
            (f"{name}.decoded", {"kind": "dense"}, [values]),
        ]:
            crcs = [zlib.crc32(data) for data in stored]
            tensors.append({"name": key, "shape": [6, 5], "dtype": "F32", "encoding": kind, "crc32": crcs})

    s, o = eighths(12), eighths(12)
    add(
        "offsets",
        {"bits": 1, "group_size": 3, "scale_dtype": "BF16", "offsets": True},
        {"scales": numbers("BF16", s), "offsets": numbers("BF16", o)},
        lambda code, r, c: s[2 * r + c // 3] * code + o[2 * r + c // 3],
    )
    zeros, groups = some(12, 8), [1, 0, 0, 1, last_group]
    add(
        "act_order",
        {"bits": 3, "group_size": 3, "scale_dtype": "F16", "zero_point": True, "act_order": True},
        {"scales": numbers("F16", s), "zero_points": pack(zeros, 3), "column_groups": numbers("I32", groups)},
        lambda code, r, c: s[2 * r + groups[c] % 2] * (code - zeros[2 * r + groups[c] % 2]),
    )
    activations = {"input_bits": 8, "input_scope": "tensor", "input_zero_point": True, "input_static": True}
    add(
        "blocks",
        {"bits": 8, "group_size": 2, "block_rows": 4, "scale_dtype": "F32", "levels": "e4m3"}
        | activations
        | {"cache_scales": 2, "cache_levels": "e4m3"},
        {"scales": numbers("F32", s[:6]), "input_scale": numbers("F32", [0.5])}
        | {"input_zero_point": numbers("I8", [-3]), "cache_scales": numbers("F32", [1, 2])},
        lambda code, r, c: s[r // 4 * 3 + c // 2] * small_float(code, 4, 3),
    )
    small = some(12, 120)
    add(
        "global",
        {
            "bits": 4,
            "group_size": 4,
            "scale_dtype": "F8_E4M3",
            "levels": "e2m1",
            "global": "divides",
            "matrices": 2,
        },
        {"scales": numbers("F8_E4M3", small), "global": numbers("F32", [4, 32])},
        lambda code, r, c: small_float(small[2 * r + c // 4], 4, 3)
        / [4, 32][r // 3]
        * small_float(code, 2, 1),
    )
    powers = [120 + number for number in some(6, 9)]
    for levels, bits, mantissa in [("e5m2", 8, 2), ("e2m3", 6, 3), ("e3m2", 6, 2)]:

        def scaled(code: int, r: int, _: int, bits: int = bits, mantissa: int = mantissa) -> float:
            return math.ldexp(3 * small_float(code, bits - 1 - mantissa, mantissa), powers[r] - 127)

        add(
            levels,
            {
                "bits": bits,
                "scope": "row",
                "scale_dtype": "F8_E8M0",
                "levels": levels,
                "global": "multiplies",
            },
            {"scales": numbers("F8_E8M0", powers), "global": numbers("F32", [3])},
            scaled,
        )
    table, scale_table, indices = eighths(4), eighths(256), some(8, 256)
    add(
        "tables",
        {"bits": 2, "group_size": 4, "flat": True, "levels": "table", "scale_dtype": "coded", "scale_run": 3},
        {"scales": numbers("U8", indices), "levels": numbers("F32", table)}
        | {"scale_table": numbers("F32", scale_table), "scale_factors": numbers("F32", s[:3])}
        | {"scale_offset": numbers("F32", [0.25])},
        lambda code, r, c: (scale_table[indices[(5 * r + c) // 4]] * s[(5 * r + c) // 12] + 0.25)
        * table[code],
    )
    return container({"tensors": tensors, "attachments": []}, arrays)


def main() -> None:
    files = {
        "valid": checkpoint(),
        "trellis": trellis_checkpoint([("table", 2100, 2, 4.515625, 1), ("turned", 70, 5, 5.0, 0)]),
        # 32 columns have every share, so that two whole groups have every rate between them.
        "byte_curve": trellis_checkpoint([("rates", 64, 32, 4.5, 1)], byte_curve=True),
        "stack": stack_checkpoint(),
        "variants": variants_checkpoint(),
        "group_out_of_range": variants_checkpoint(last_group=2),
        "offsets_with_zero_points": checkpoint(lambda m: m["tensors"][1]["encoding"].update(offsets=True)),
        "newer_version": checkpoint(version=2),
        "unknown_encoding": checkpoint(lambda m: m["tensors"][0]["encoding"].update(kind="lattice")),
        "unknown_parameter": checkpoint(lambda m: m["tensors"][0]["encoding"].update(twist=4)),
        "axis_out_of_range": checkpoint(lambda m: move_inputs(m["tensors"][0]["encoding"], [2])),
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
