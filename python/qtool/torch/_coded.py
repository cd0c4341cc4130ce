"""A tensor whose values stay in their codes.

It takes the place of a module's weight, so the module and its class stay as they are. Products and lookups go
to qtool's kernels. Every other operation gets the decoded values, which is slow but right.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map_only

from qtool._arrays import identity
from qtool._errors import UsageError
from qtool.torch._codes import Codes

aten = torch.ops.aten
_LINEAR = nn.functional.linear
_PLAIN = (torch.Tensor, nn.Parameter)
_FLOATS = (torch.float32, torch.bfloat16, torch.float16)


class CodedTensor(torch.Tensor):
    """The rows of its `parts`, one below the other: a matrix, or a stack of them, such as a layer's experts.

    It cannot be changed or trained, but gradients pass through it to its inputs.
    """

    parts: tuple[Codes, ...]
    is_flipped: bool  # it is the transpose of that matrix

    @staticmethod
    def __new__(
        cls: type["CodedTensor"],
        parts: Sequence[Codes],
        shape: Sequence[int],
        dtype: torch.dtype,
        is_flipped: bool = False,
    ) -> "CodedTensor":
        made: CodedTensor = torch.Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device="cpu")
        made.parts, made.is_flipped = tuple(parts), is_flipped
        return made

    def decoded(self) -> torch.Tensor:
        parts = [part.decode() for part in self.parts]
        values = torch.cat(parts) if len(parts) > 1 else parts[0]
        return (values.T.contiguous() if self.is_flipped else values.view(self.shape)).to(self.dtype)

    def __repr__(self, **_: object) -> str:
        return f"CodedTensor({self.parts[0].name}, shape={tuple(self.shape)}, dtype={self.dtype})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        twin = self.detach()
        return nn.Parameter(twin, requires_grad=False) if isinstance(self, nn.Parameter) else twin

    def __reduce_ex__(self, protocol: Any) -> Any:
        values = self.decoded()
        kept = nn.Parameter(values, requires_grad=False) if isinstance(self, nn.Parameter) else values
        return kept.__reduce_ex__(protocol)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is _LINEAR and len(args) == 3:
            y = _linear(*args)
            if y is not None:
                return y
        elif func is torch._has_compatible_shallow_copy_type:
            return False  # so Module.to() makes a new parameter, and does not swap this one's memory
        elif func is torch.Tensor.__setitem__ and isinstance(args[0], cls):
            raise _refusal(args[0])
        elif func in _NEED_MEMORY:
            raise UsageError(
                f"{args[0].parts[0].name}: stays in its codes; call its decoded() for the values"
            )
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **(kwargs or {}))

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = _OPERATIONS[func](*args, **kwargs) if func in _OPERATIONS else None
        if result is not None:
            return result
        for place, argument in enumerate(func._schema.arguments):
            if argument.alias_info and argument.alias_info.is_write:
                for leaf in tree_leaves(args[place] if place < len(args) else kwargs.get(argument.name)):
                    if isinstance(leaf, cls):
                        raise _refusal(leaf)
        result = func.decompose(*args, **kwargs)  # in inference mode, matmul and its like arrive whole
        if result is not NotImplemented:
            return result
        with _like(args[0] if func.is_view else None):
            args, kwargs = tree_map_only(cls, cls.decoded, (args, kwargs))
            return func(*args, **kwargs)


_NEED_MEMORY = frozenset({torch.Tensor.data_ptr, torch.Tensor.numpy, torch.Tensor.__array__})


def _refusal(tensor: CodedTensor) -> UsageError:
    return UsageError(
        f"{tensor.parts[0].name}: stays in its codes, which cannot be changed; load with activation_bits=32"
    )


def _like(base: torch.Tensor | None) -> Any:
    """For making a view, which must be an inference tensor just if its base is."""
    if base is None or base.is_inference() == torch.is_inference_mode_enabled():
        return torch.set_grad_enabled(torch.is_grad_enabled())
    return torch.inference_mode(base.is_inference())


def _product(x: torch.Tensor, weight: CodedTensor, bias: Any, transposed: bool) -> torch.Tensor | None:
    """`transposed` says that x meets axis 0 of the parts. None if they were loaded the other way."""
    parts = weight.parts
    if len(parts) == 1:
        return parts[0].multiply(x, bias) if parts[0].transposed is transposed else None
    if transposed or bias is not None or any(part.transposed is not False for part in parts):
        return None
    products = [part.multiply(x, None) for part in parts]
    return None if products[0] is None else torch.cat(products, -1)


def _linear(x: Any, weight: Any, bias: Any) -> torch.Tensor | None:
    """A short cut past PyTorch's dispatcher. None if that must see the product, as for its gradient."""
    if type(weight) is not CodedTensor or type(x) not in _PLAIN or not (bias is None or type(bias) in _PLAIN):
        return None
    if torch.is_grad_enabled() and (x.requires_grad or (bias is not None and bias.requires_grad)):
        return None
    if torch._C._is_tracing() or len(weight.parts) > 1:
        return None
    return _product(x, weight, bias, weight.is_flipped)


def linear_forward(module: nn.Linear, input: torch.Tensor) -> Any:
    """The same as nn.Linear's own, with fewer steps between Python and C++."""
    parameters = module._parameters
    y = _linear(input, parameters.get("weight"), parameters["bias"]) if "bias" in parameters else None
    return nn.Linear.forward(module, input) if y is None else y


# Each of the following gives None for what it does not do.


def _addmm(bias: Any, x: Any, weight: Any, *, beta: float = 1, alpha: float = 1) -> Any:
    if isinstance(x, CodedTensor) or isinstance(bias, CodedTensor) or beta != 1 or alpha != 1:
        return None
    return _product(x, weight, bias, not weight.is_flipped) if x.dim() == weight.dim() == 2 else None


def _rows(table: Any, ids: Any, *_: object) -> Any:
    if isinstance(ids, CodedTensor) or ids.dtype not in (torch.int32, torch.int64):
        return None
    if table.dim() != 2 or table.is_flipped or len(table.parts) > 1 or table.parts[0].transposed is not False:
        return None
    return table.parts[0].look_up(ids).to(table.dtype)


def _index(table: Any, indices: Sequence[Any]) -> Any:
    if not isinstance(table, CodedTensor) or len(indices) != 1 or not indices[0].is_signed():
        return None
    return _rows(table, torch.where(indices[0] < 0, indices[0] + len(table), indices[0]))


def _slice(table: CodedTensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Any:
    with _like(table):
        return None if dim else _rows(table, torch.arange(len(table), device="cpu")[start:end:step])


def _same(tensor: CodedTensor, **_: object) -> Any:
    with _like(tensor):
        return CodedTensor(tensor.parts, tensor.shape, tensor.dtype, tensor.is_flipped)


def _copy(tensor: CodedTensor, *, dtype: Any = None, device: Any = None, **_: object) -> Any:
    """On another device it is dense."""
    if (dtype or tensor.dtype) not in _FLOATS or (device is not None and torch.device(device).type != "cpu"):
        return None
    return CodedTensor(tensor.parts, tensor.shape, dtype or tensor.dtype, tensor.is_flipped)


def _transpose(tensor: CodedTensor, first: int = 0, second: int = 1) -> Any:
    if tensor.dim() != 2 or first % 2 == second % 2:
        return None
    with _like(tensor):
        return CodedTensor(tensor.parts, tensor.shape[::-1], tensor.dtype, not tensor.is_flipped)


def _parts_of(stack: CodedTensor, index: int) -> tuple[Codes, ...]:
    each = len(stack.parts) // len(stack)
    return stack.parts[index * each : (index + 1) * each]


def _select(stack: CodedTensor, dim: int, index: int) -> Any:
    if stack.dim() != 3 or dim != 0 or not 0 <= index < len(stack):
        return None
    with _like(stack):
        return CodedTensor(_parts_of(stack, index), stack.shape[1:], stack.dtype)


def _are_alike(tensors: Sequence[Any]) -> bool:
    if not all(isinstance(each, CodedTensor) and not each.is_flipped for each in tensors):
        return False
    return len({(each.shape[:-2], each.shape[-1], each.dtype) for each in tensors}) == 1


def _stack(tensors: Sequence[Any], dim: int = 0) -> Any:
    if dim != 0 or not _are_alike(tensors) or tensors[0].dim() != 2:
        return None
    if len({(each.shape, len(each.parts)) for each in tensors}) > 1:
        return None
    parts = [part for each in tensors for part in each.parts]
    return CodedTensor(parts, (len(tensors), *tensors[0].shape), tensors[0].dtype)


def _cat(tensors: Sequence[Any], dim: int = 0) -> Any:
    """Of stacks, along their rows. That is how transformers joins the experts' gates and their inputs."""
    first = tensors[0]
    if not _are_alike(tensors) or first.dim() != 3 or dim not in (1, -2):
        return None
    parts = [part for index in range(len(first)) for each in tensors for part in _parts_of(each, index)]
    shape = len(first), sum(each.shape[1] for each in tensors), first.shape[2]
    return CodedTensor(parts, shape, first.dtype)


def _equal(first: Any, second: Any) -> Any:
    are_coded = isinstance(first, CodedTensor) and isinstance(second, CodedTensor)
    return True if are_coded and identity(first) == identity(second) else None


_OPERATIONS: dict[Any, Callable[..., Any]] = {
    aten.addmm.default: _addmm,
    aten.mm.default: lambda x, weight: _addmm(None, x, weight),
    aten.embedding.default: _rows,
    aten.index_select.default: lambda table, dim, ids: None if dim or ids.dim() != 1 else _rows(table, ids),
    aten.index.Tensor: _index,
    aten.slice.Tensor: _slice,
    aten.detach.default: _same,
    aten.alias.default: _same,
    aten._to_copy.default: _copy,
    aten.t.default: _transpose,
    aten.transpose.int: _transpose,
    aten.permute.default: lambda tensor, axes: _transpose(tensor) if list(axes) == [1, 0] else None,
    aten.select.int: _select,
    aten.stack.default: _stack,
    aten.cat.default: _cat,
    aten.equal.default: _equal,
}
