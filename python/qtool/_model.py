"""A model that qtool runs."""

import weakref
from collections.abc import Mapping, Sequence
from ctypes import byref, c_char_p, c_size_t, c_void_p
from typing import Any, Literal

from qtool._errors import UsageError
from qtool._library import Path, ask, call, library, options, text


class Model:
    """Loaded once, and run straight from its codes. Several threads may use it at once."""

    def __init__(
        self, path: Path, *, threads: int = 0, device: Literal["cpu", "cuda", "auto"] = "cpu", **more: object
    ) -> None:
        self._handle = c_void_p()
        call(
            "load_model",
            text(path),
            options({"threads": threads, "device": device, **more}),
            byref(self._handle),
        )
        closer: Any = weakref.finalize(self, library().qtool_close_model, self._handle)
        closer.atexit = False  # a daemon thread may still be using it

    def generate(self, prompts: Sequence[str], **settings: object) -> list[dict[str, Any]]:
        """For each prompt: `text`, `tokens`, `score` and `too_long`. docs/api.md has the settings."""
        encoded = [text(prompt) for prompt in _listed(prompts, "prompt")]
        pointers = (c_char_p * len(encoded))(*encoded)
        return list(
            ask(
                "generate",
                self._handle,
                pointers,
                c_size_t(len(encoded)),
                options(settings),
                lengthy=len(encoded) > 1,
            )
        )

    def predict(self, rows: Sequence[str | Mapping[str, object]], **settings: object) -> list[dict[str, Any]]:
        """For each text or row of columns: `prediction`, and a classifier's `probabilities`."""
        table = [{"text": row} if isinstance(row, str) else row for row in _listed(rows, "row")]
        return list(ask("predict", self._handle, options(table), options(settings)))


def _listed(items: Sequence[Any], kind: str) -> Sequence[Any]:
    if isinstance(items, str | Mapping):
        raise UsageError(f"give a list of {kind}s, even for one {kind}")
    return items
