"""NumPy's arrays and PyTorch's tensors, as memory with a dtype."""

from collections.abc import Hashable
from ctypes import c_void_p
from typing import Any

from qtool._errors import NumericError, UnsupportedError, UsageError

# qtool's names, and those that both libraries use.
DTYPES = {
    "F32": "float32",
    "F16": "float16",
    "BF16": "bfloat16",
    "F64": "float64",
    "BOOL": "bool",
    "C64": "complex64",
    "C128": "complex128",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E8M0": "float8_e8m0fnu",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
}
DTYPES |= {
    f"{letter}{bits}": f"{word}{bits}"
    for letter, word in (("I", "int"), ("U", "uint"))
    for bits in (8, 16, 32, 64)
}
NAMES = {theirs: ours for ours, theirs in DTYPES.items()}


def is_tensor(values: object) -> bool:
    return hasattr(values, "data_ptr")


def address(array: Any) -> c_void_p:
    return c_void_p(array.data_ptr() if is_tensor(array) else array.ctypes.data)


def empty(name: str, shape: tuple[int, ...], dtype: str, framework: str) -> tuple[Any, bool]:
    """Also says whether it is float32 in place of a dtype that NumPy lacks."""
    if framework == "numpy":
        import numpy

        widened = dtype == "BF16" or dtype.startswith(("F8", "F6_", "F4"))
        return numpy.empty(shape, "float32" if widened else DTYPES[dtype]), widened
    import torch

    if not hasattr(torch, DTYPES.get(dtype, "?")):
        raise UnsupportedError(
            f"{name}: this PyTorch has no dtype for {dtype}; load it with framework='numpy'"
        )
    return torch.empty(shape, dtype=getattr(torch, DTYPES[dtype]), device="cpu"), False


def contiguous(name: str, values: Any) -> tuple[Any, str]:
    """In host memory, with qtool's name for its dtype. It is copied only if it has to be."""
    if is_tensor(values):
        values = values.decoded() if hasattr(values, "decoded") else values  # a qtool.torch.CodedTensor
        if values.is_meta or values.is_quantized or str(values.layout) != "torch.strided":
            raise UnsupportedError(f"{name}: is a meta, sparse or quantized tensor; give its dense values")
        array = values.detach().cpu().resolve_conj().resolve_neg().contiguous()
        dtype = str(array.dtype).removeprefix("torch.")
    else:
        import numpy

        array = numpy.asarray(values)
        array = array.astype(array.dtype.newbyteorder("="), order="C", copy=False)
        dtype = array.dtype.name
    if dtype not in NAMES:
        raise UsageError(
            f"{name}: is a {type(values).__name__} of {dtype}; give an array of numbers, or leave it out"
        )
    return array, NAMES[dtype]


def cast_like(name: str, values: Any, model_values: Any) -> Any:
    """In the dtype of a model's tensor. Floats are rounded, and any other change of a value is refused."""
    if is_tensor(values):
        cast = values.to(model_values.dtype)
        if cast is values:
            return values
        rounds = values.is_floating_point() and cast.is_floating_point()
        if rounds and cast.element_size() > values.element_size():
            return cast
        back = cast.to(values.dtype)
        is_lost = (back.isfinite() != values.isfinite() if rounds else back != values).any()
    else:
        import numpy

        wanted = str(model_values.dtype).removeprefix("torch.")
        with numpy.errstate(all="ignore"):
            cast = values.astype(getattr(numpy, wanted.replace("bool", "bool_"), "float32"), copy=False)
            rounds = values.dtype.kind == cast.dtype.kind == "f"
            is_lost = (numpy.isfinite(cast) != numpy.isfinite(values) if rounds else cast != values).any()
    if is_lost:
        raise NumericError(
            f"{name}: has values that the model's {model_values.dtype} cannot hold; "
            "give the model a wider dtype, or leave out like"
        )
    return cast


def identity(values: Any) -> Hashable | None:
    """Equal for two names of the same values in the same memory. None where that cannot be told."""
    if hasattr(values, "decoded"):
        return values.parts, values.shape, values.dtype, values.is_flipped
    if is_tensor(values) and str(values.layout) == "torch.strided":
        place = values.data_ptr() or id(values)  # a meta tensor has no memory
        return (
            (
                place,
                values.device,
                values.dtype,
                values.shape,
                values.stride(),
                values.is_conj(),
                values.is_neg(),
            )
            if values.numel()
            else None
        )
    if hasattr(values, "ctypes") and values.size:
        return values.ctypes.data, values.dtype, values.shape, values.strides
    return None


def find_ties(named: Any) -> dict[str, str]:
    """For each name that repeats an earlier one's values, that name."""
    first: dict[Hashable, str] = {}
    owners = {name: first.setdefault(identity(values) or name, name) for name, values in named.items()}
    return {name: owner for name, owner in owners.items() if owner != name}
