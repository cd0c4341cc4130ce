"""One matrix of a checkpoint, which the library multiplies and looks up without decoding it."""

import ctypes
import functools
import threading
import weakref
from ctypes import byref, c_int, c_int64, c_size_t, c_void_p
from typing import Any

import torch

from qtool import _arrays, _errors
from qtool._calls import call
from qtool._checkpoint import Checkpoint, Tensor
from qtool._library import library, text

_READING = threading.Lock()  # a checkpoint serves one thread at a time


@functools.cache
def _pool_of_pytorch() -> c_void_p | None:
    """Its OpenMP threads spin between operations, so qtool's own would compete with them for the cores."""
    if "parallel backend: OpenMP" not in torch.__config__.parallel_info():
        return None
    # The search for a symbol goes on through the libraries that this one needs.
    function = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    return ctypes.cast(function, c_void_p) if function else None


@functools.cache
def _kernels() -> tuple[Any, Any]:
    multiply, look_up = library().qtool_multiply, library().qtool_look_up
    multiply.argtypes = [c_void_p, c_void_p, c_int64, c_void_p, c_void_p, c_int]
    look_up.argtypes = [c_void_p, c_void_p, c_int64, c_void_p, c_int]
    library().qtool_matrix_bytes.restype = c_size_t
    return multiply, look_up


class Codes:
    """It keeps its checkpoint open, from which it decodes for any other use."""

    def __init__(self, checkpoint: Checkpoint, tensor: Tensor, activation_bits: int) -> None:
        self.name, self.shape = tensor.name, tensor.shape
        self.transposed: bool | None = None  # until it is loaded
        self.rows = self.columns = self.bytes = self._matrix = 0
        self._checkpoint, self._activation_bits = checkpoint, activation_bits
        self._multiply, self._look_up = _kernels()

    def load(self, transposed: bool) -> bool:
        """As W [rows, columns], or if `transposed`, from [columns, rows]. False if it must be decoded."""
        if self.transposed is None:
            matrix = c_void_p()
            settings = transposed, self._activation_bits, _pool_of_pytorch()
            try:
                with _READING:
                    call("load_matrix", self._checkpoint, text(self.name), *settings, byref(matrix))
            except _errors.UnsupportedError:
                return False
            closing: Any = weakref.finalize(self, library().qtool_close_matrix, matrix)
            closing.atexit = False  # a daemon thread may still be multiplying
            self._matrix, self.transposed = matrix.value or 0, transposed
            self.rows, self.columns = self.shape[::-1] if transposed else self.shape
            self.bytes = library().qtool_matrix_bytes(matrix)
        return self.transposed == transposed

    def decode(self) -> torch.Tensor:
        values = torch.empty(self.shape, dtype=torch.float32, device="cpu")
        with _READING:
            room = _arrays.address(values), c_size_t(values.numel())
            call("read_floats", self._checkpoint, text(self.name), *room)
        return values

    def multiply(self, x: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor | None:
        """x W^T + bias, with no gradient. None for operands that the kernels do not take."""
        *batch, columns = x.shape or (0,)
        if columns != self.columns or not x.is_cpu or x.layout is not torch.strided:
            return None
        if x.dtype is not torch.float32:
            y = self.multiply(x.float(), bias) if x.dtype in (torch.bfloat16, torch.float16) else None
            return None if y is None else y.to(x.dtype)
        if bias is not None:
            if bias.shape != (self.rows,) or not bias.is_cpu:
                return None
            bias = bias.float().contiguous()
        x = x.contiguous()
        y = x.new_empty((*batch, self.rows))
        added = None if bias is None else bias.data_ptr()
        count = x.numel() // columns
        status = self._multiply(
            self._matrix, x.data_ptr(), count, added, y.data_ptr(), torch.get_num_threads()
        )
        if status:
            raise _errors.from_status(status, f"{self.name}: no room to multiply it by {count} inputs")
        return y

    def look_up(self, ids: torch.Tensor) -> torch.Tensor:
        ids = ids.to("cpu", torch.int64).contiguous()
        rows = ids.new_empty((*ids.shape, self.columns), dtype=torch.float32)
        threads = torch.get_num_threads()
        status = self._look_up(self._matrix, ids.data_ptr(), ids.numel(), rows.data_ptr(), threads)
        if _errors.BY_STATUS.get(status) is _errors.InputError:
            raise IndexError(
                f"{self.name}: has {self.rows} rows, and the ids run from {ids.min()} to {ids.max()}"
            )
        if status:
            raise _errors.from_status(status, f"{self.name}: no room to look up {ids.numel()} rows")
        return rows
