"""The functions of qtool.h, through ctypes."""

import concurrent.futures
import ctypes
import functools
import json
import os
import threading
import warnings
from ctypes import CFUNCTYPE, POINTER, c_char, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

from qtool import _errors, _locate

Path = str | os.PathLike[str]

OnNotice = CFUNCTYPE(None, c_void_p, c_char_p)
ShouldStop = CFUNCTYPE(c_int, c_void_p)


class Report(ctypes.Structure):
    _fields_ = [
        ("on_notice", OnNotice),
        ("should_stop", ShouldStop),
        ("user", c_void_p),
        ("message", c_char * 2048),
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
    return loaded


def version() -> str:
    return str(library().qtool_version().decode())


def text(value: Path) -> bytes:
    encoded = os.fsencode(value)
    if b"\0" in encoded:
        raise _errors.UsageError(f"{os.fspath(value)[:100]!r} holds a NUL character; remove it")
    return encoded


def options(values: object) -> bytes:
    def plain(value: Any) -> object:
        return value.item() if hasattr(value, "item") else os.fspath(value)

    try:
        return json.dumps(values, default=plain, allow_nan=False).encode()
    except (TypeError, ValueError) as error:
        raise _errors.UsageError(f"give texts, paths and finite numbers ({error})") from None


def _call_until_interrupted(function: Any, arguments: tuple[object, ...], report: Report) -> int:
    """Python handles Ctrl-C only between its own steps, so the work goes to another thread."""
    stop = threading.Event()
    report.should_stop = ShouldStop(lambda _: stop.is_set())
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        try:
            return int(pool.submit(lambda: function(*arguments, ctypes.byref(report))).result())
        finally:
            stop.set()


def call(name: str, *arguments: object, lengthy: bool = False, alias: tuple[str, str] = ("", "")) -> None:
    """Calls qtool_NAME, whose last argument is the report. Sizes and pointers must be ctypes' own types.

    `alias` is a temporary path, and what messages are to call it.
    """
    notices: list[bytes] = []
    report = Report(on_notice=OnNotice(lambda _, notice: notices.append(notice)))
    function = getattr(library(), f"qtool_{name}")
    status = (
        _call_until_interrupted(function, arguments, report)
        if lengthy
        else function(*arguments, ctypes.byref(report))
    )
    for notice in notices:
        warnings.warn(notice.decode(errors="replace").replace(*alias), _errors.Notice, stacklevel=3)
    if status:
        raise _errors.BY_STATUS.get(status, _errors.Error)(
            report.message.decode(errors="replace").replace(*alias)
        )


def ask(name: str, *arguments: object, lengthy: bool = False, alias: tuple[str, str] = ("", "")) -> Any:
    """The same for a function that answers in JSON."""
    answer = c_char_p()
    try:
        call(name, *arguments, ctypes.byref(answer), lengthy=lengthy, alias=alias)
        return json.loads(answer.value or b"null")
    finally:
        library().qtool_free(answer)
