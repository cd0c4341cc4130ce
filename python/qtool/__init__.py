"""All that the qtool command does, and state dicts in any format. `qtool.torch` serves any PyTorch model."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from qtool._errors import (
    CollapseError,
    Error,
    FileError,
    InputError,
    Notice,
    NumericError,
    OutOfMemoryError,
    UnsupportedError,
    UsageError,
)
from qtool._library import version
from qtool._model import Model
from qtool._state_dict import StateDict, load, save
from qtool._types import Progress
from qtool._verbs import collect, convert, diff, evaluate, imatrix, inspect, quantize, train

if TYPE_CHECKING:
    from qtool import torch as torch

__all__ = [
    "CollapseError",
    "Error",
    "FileError",
    "InputError",
    "Model",
    "Notice",
    "NumericError",
    "OutOfMemoryError",
    "Progress",
    "StateDict",
    "UnsupportedError",
    "UsageError",
    "collect",
    "convert",
    "diff",
    "evaluate",
    "imatrix",
    "inspect",
    "load",
    "quantize",
    "save",
    "train",
    "version",
]


def __getattr__(name: str) -> ModuleType:
    if name != "torch":  # which takes seconds to import, and may not be installed
        raise AttributeError(f"module 'qtool' has no attribute '{name}'")
    return importlib.import_module("qtool.torch")
