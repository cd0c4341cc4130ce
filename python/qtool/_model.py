"""A model that qtool runs."""

import os
import threading
import weakref
from collections.abc import Mapping, Sequence
from ctypes import byref, c_char_p, c_size_t, c_void_p
from typing import TYPE_CHECKING, Any

from qtool._calls import Call, call
from qtool._errors import UsageError
from qtool._keywords import GenerateOptions, ModelOptions, PredictOptions
from qtool._library import library, options, text
from qtool._types import Path, ProgressChoice, Record

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from typing_extensions import Unpack

# A list of messages, or a record that has them and any tools.
Conversation = Sequence[Mapping[str, Any]] | Mapping[str, Any]


class Model:
    """Loaded once, and run straight from its codes. Several threads may use it at once."""

    def __init__(self, path: Path, **settings: "Unpack[ModelOptions]") -> None:
        self._handle = self._as_parameter_ = c_void_p()
        call("load_model", text(path), options(settings), byref(self._handle))
        closer: Any = weakref.finalize(self, library().qtool_close_model, self._handle)
        closer.atexit = False  # a daemon thread may still be using it

    def generate(
        self,
        prompts: Sequence[str] | Sequence[Conversation],
        *,
        progress: ProgressChoice = None,
        **settings: "Unpack[GenerateOptions]",
    ) -> list[Record]:
        """For each prompt or conversation: `text`, `tokens`, `score` and `too_long`.

        The keywords are the command's flags.
        """
        inputs = list(_listed(prompts, "prompt"))
        if any(isinstance(each, Mapping) and "role" in each for each in inputs):
            raise UsageError("give a list of conversations, even for one conversation")
        if any(isinstance(each, list | tuple | Mapping) for each in inputs):
            settings["messages"] = True
            inputs = [each if isinstance(each, str) else options(each).decode() for each in inputs]
        encoded = [text(prompt) for prompt in inputs]
        pointers = (c_char_p * len(encoded))(*encoded)
        running = Call(lengthy=len(encoded) > 1 or _hears_interrupts(), progress=progress)
        return list(running.ask("generate", self, pointers, c_size_t(len(encoded)), options(settings)))

    def predict(
        self,
        rows: "Sequence[str | Mapping[str, object]] | os.PathLike[str] | NDArray[Any]",
        *,
        progress: ProgressChoice = None,
        **settings: "Unpack[PredictOptions]",
    ) -> list[Record]:
        """For each text or row of columns: `prediction`, and a classifier's `probabilities`.

        An embedder gives `embedding` in their place, and a token classifier `entities` and `words`.
        A `pathlib.Path` names a file of them. A NumPy array of numbers holds series, like an .npz file's x.
        """
        if isinstance(rows, os.PathLike):
            running = Call(lengthy=True, progress=progress)
            return list(running.ask("predict_file", self, text(rows), options(settings)))
        if _holds_numbers(rows):
            return self._predict_array(rows, progress, options(settings))
        table = [{"text": row} if isinstance(row, str) else row for row in _listed(rows, "row")]
        running = Call(lengthy=len(table) > 1, progress=progress)
        return list(running.ask("predict", self, options(table), options(settings)))

    def _predict_array(self, series: Any, progress: ProgressChoice, settings: bytes) -> list[Record]:
        import tempfile

        import numpy

        with tempfile.NamedTemporaryFile(prefix="qtool-", suffix=".npz") as file:
            numpy.savez(file, x=series)
            file.flush()
            running = Call(lengthy=len(series) > 1, progress=progress, stand_ins={file.name: "the array"})
            return list(running.ask("predict_file", self, text(file.name), settings))


def _holds_numbers(rows: Any) -> bool:
    return hasattr(rows, "ctypes") and rows.ndim > 0 and rows.dtype.kind in "biuf"


def _hears_interrupts() -> bool:
    return threading.current_thread() is threading.main_thread()


def _listed(items: Any, kind: str) -> Any:
    if isinstance(items, str | Mapping):
        raise UsageError(f"give a list of {kind}s, even for one {kind}")
    return items
