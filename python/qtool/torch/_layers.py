"""How each kind of layer uses its weight, seen as a matrix of [outputs, inputs]."""

import enum

import torch
from torch import nn

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
TRANSPOSED_CONVOLUTIONS = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)


class Kind(enum.IntEnum):
    """As a file of statistics numbers them."""

    LINEAR = 1
    CONVOLUTION = 2
    TABLE = 3
    BUFFER = 4
    OUTPUT_LAYER = 5
    TIED_TABLE = 6  # which is the output layer too


AS_OUTPUT = {Kind.LINEAR: Kind.OUTPUT_LAYER, Kind.TABLE: Kind.TIED_TABLE}


def is_conv1d_of_transformers(module: nn.Module) -> bool:
    return type(module).__name__ == "Conv1D" and hasattr(module, "nf")


def kind_of(module: nn.Module) -> Kind | None:
    if isinstance(module, nn.Linear) or is_conv1d_of_transformers(module):
        return Kind.LINEAR
    if isinstance(module, CONVOLUTIONS + TRANSPOSED_CONVOLUTIONS):
        return Kind.CONVOLUTION
    return Kind.TABLE if isinstance(module, nn.Embedding) else None


def input_axis(module: nn.Module) -> int:
    return 0 if isinstance(module, TRANSPOSED_CONVOLUTIONS) or is_conv1d_of_transformers(module) else 1


def by_position(values: torch.Tensor, module: nn.Module) -> torch.Tensor:
    """A layer's inputs or outputs as [positions, channels]."""
    if kind_of(module) == Kind.CONVOLUTION:
        values = values.movedim(-1 - len(module.kernel_size), -1)
    return values.reshape(-1, values.shape[-1])


def inputs_of(module: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """What the rows of the weight meet, one below the other. A convolution's groups count as more of them."""
    if not isinstance(module, CONVOLUTIONS):
        return by_position(x, module)
    axes = len(module.kernel_size)
    mode = "constant" if module.padding_mode == "zeros" else module.padding_mode
    x = nn.functional.pad(x.reshape(-1, *x.shape[-1 - axes :]), module._reversed_padding_repeated_twice, mode)
    for axis, (size, stride, gap) in enumerate(
        zip(module.kernel_size, module.stride, module.dilation, strict=True)
    ):
        x = x.unfold(2 + axis, (size - 1) * gap + 1, stride)[..., ::gap]
    return x.movedim(1, 1 + axes).reshape(-1, module.weight[0].numel())
