"""The functions of qtool.h, through ctypes."""

import ctypes
import functools
import json
import os
import re
import sys
from collections.abc import Mapping
from ctypes import CFUNCTYPE, POINTER, c_char, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

from qtool import _errors, _locate
from qtool._types import Path

OnText = CFUNCTYPE(None, c_void_p, c_char_p)
OnProgress = CFUNCTYPE(None, c_void_p, c_char_p, c_int64, c_int64, c_char_p)
OnFailure = CFUNCTYPE(None, c_void_p, c_int, c_char_p)


class Report(ctypes.Structure):
    _fields_ = [
        ("on_notice", OnText),
        ("should_stop", c_void_p),
        ("user", c_void_p),
        ("message", c_char * 2048),
    ]


class Watcher(ctypes.Structure):
    _fields_ = [
        ("on_progress", OnProgress),
        ("on_status", OnText),
        ("on_record", OnText),
        ("on_failure", OnFailure),
        ("user", c_void_p),
        ("stop", POINTER(c_int)),
    ]


class TensorFields(ctypes.Structure):
    _fields_ = [
        ("name", c_char_p),
        ("dtype", c_char_p),
        ("encoding", c_char_p),
        ("tied_to", c_char_p),
        ("shape", POINTER(c_int64)),
        ("rank", c_int),
        ("bytes", c_size_t),
    ]


@functools.cache
def library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(_locate.library())
    loaded.qtool_version.restype = c_char_p
    loaded.qtool_count.restype = c_size_t
    if sys.executable:  # for the models that only transformers runs
        loaded.qtool_choose_python(
            text(sys.executable), text(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))), None
        )
    return loaded


def version() -> str:
    return str(library().qtool_version().decode())


def text(value: Path) -> bytes:
    encoded = os.fsencode(value)
    if b"\0" in encoded:
        raise _errors.UsageError(f"{os.fspath(value)[:100]!r} holds a NUL character; remove it")
    return encoded


TORCH_DTYPES = {"torch.float32": "f32", "torch.float16": "f16", "torch.bfloat16": "bf16"}


def _plain(value: Any) -> object:
    if type(value).__name__ == "dtype" and str(value) in TORCH_DTYPES:
        return TORCH_DTYPES[str(value)]
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, range):
        return list(value)
    if isinstance(value, re.Pattern) and value.flags == re.UNICODE:
        return value.pattern
    return value.tolist() if hasattr(value, "tolist") else os.fspath(value)


def options(values: object) -> bytes:
    try:
        return json.dumps(values, default=_plain, allow_nan=False).encode()
    except (TypeError, ValueError) as error:
        raise _errors.UsageError(f"give texts, paths and finite numbers ({error})") from None
