"""Measures what each layer's errors do to a model's output."""

import contextlib
import functools
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from qtool import _transformers
from qtool._errors import FileError, Notice, UsageError
from qtool._state_dict import save
from qtool._types import Path
from qtool.torch import _layers, _unfused
from qtool.torch._layers import Kind

# As in qtool's own calibration of a table: the share of lookups that is spread over all rows, since a token
# that the data lacks may come later, and the power that favours rare ones.
UNSEEN_SHARE = 0.1
FREQUENCY_POWER = 0.85
BAND = 192  # rows of a sum of products

Place = tuple[int, int | None]  # the identity of a weight, and in a stack the number of the matrix


class Layer(NamedTuple):
    """Errors e[i] in its rows move the output by about the sum of sensitivity[i] e[i] moments e[i]."""

    kind: Kind
    axis: int = 1  # of its inputs
    samples: float = 0
    moments: Any = None
    sensitivity: Any = None


class Sums:
    """Over all uses of one weight, or of one matrix in a stack."""

    def __init__(self, shape: torch.Size, kind: Kind, axis: int) -> None:
        self.shape, self.kind, self.axis = shape, kind, axis
        self.lookups = 0
        self.inputs = self.squares = 0.0  # the sums of the inputs' weights, and of their squares
        self.sums: dict[str, torch.Tensor] = {}

    def add(self, name: str, values: torch.Tensor) -> None:
        self.sums[name] = self.sums[name].add_(values) if name in self.sums else values

    def add_products(self, name: str, rows: torch.Tensor) -> None:
        """The sum is symmetric, so each band of it starts at the diagonal. `finish` fills in the rest."""
        width = rows.shape[1]
        if name not in self.sums:
            self.sums[name] = rows.new_zeros(width, width)
        for first in range(0, width, BAND):
            band = self.sums[name][first : first + BAND, first:]
            band.addmm_(rows[:, first : first + BAND].T, rows[:, first:])

    def observe_lookup(self, ids: torch.Tensor, gradient: torch.Tensor) -> None:
        self.kind = Kind.TABLE
        self.lookups += ids.numel()
        self.add_products("lookups", gradient.reshape(ids.numel(), -1).float())
        self.add("counts", torch.bincount(ids.flatten(), minlength=self.shape[0]))

    def observe_product(self, module: Any, weighs: bool, x: torch.Tensor, gradient: torch.Tensor) -> None:
        """With `weighs`, an input counts by the size of its gradient, so that padding does not."""
        squares = _layers.by_position(gradient, module).float().square()
        rows = _layers.inputs_of(module, x).float()
        weights = rows.new_ones(len(rows))
        if weighs and len(rows) == len(squares):
            weights = squares.sum(1).sqrt()
            rows = (rows * weights.sqrt()[:, None])[weights != 0]
        self.inputs += float(weights.sum())
        self.squares += float(weights.double().square().sum())
        self.add_products("products", rows)
        self.add("energies", squares.sum(0))

    def evidence(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The moments and the sensitivities. It uses the sums up."""
        if not self.lookups:
            rows = self.shape[0] if self.axis else self.shape[1:].numel()
            energies = self.sums["energies"]
            if not self.axis:  # the groups of a transposed convolution share their rows
                energies = energies.reshape(-1, self.shape[1]).sum(0)
            return self.sums["products"].div_(self.inputs), energies.repeat_interleave(rows // len(energies))
        seen = self.sums["counts"].float() ** FREQUENCY_POWER
        shares = (1 - UNSEEN_SHARE) * seen / seen.sum() + UNSEEN_SHARE / len(seen)
        energy = self.sums["energies"].sum() if self.inputs else 0
        if not energy:
            return self.sums["lookups"], shares
        moments = self.sums["lookups"] + self.sums["products"] * energy / self.inputs
        return moments, (shares + self.sums["energies"] / energy) / 2

    def finish(self, outputs: int, is_output: bool) -> Layer:
        kind = _layers.AS_OUTPUT.get(self.kind, self.kind) if is_output else self.kind
        if not self.lookups and not self.squares:
            return Layer(kind, self.axis)
        moments, sensitivity = self.evidence()
        moments.triu_().add_(moments.triu(1).T)
        return Layer(
            kind, self.axis, self.lookups or self.inputs**2 / self.squares, moments, sensitivity / outputs
        )


class Watcher(TorchFunctionMode):
    """Sees linear products and lookups wherever they are made. Other layers need a hook on their module."""

    def __init__(self, model: nn.Module, weighs_inputs: bool) -> None:
        super().__init__()
        self.weighs_inputs = weighs_inputs
        self.unhooked = {id(weight) for weight in model.parameters() if weight.is_floating_point()}
        self.sums: dict[Place, Sums] = {}
        self.layers: dict[Place, Layer] = {}  # made of the sums at the end
        # Added to each output, so that a backward pass reaches them all without the weights' gradients.
        self.anchor = torch.zeros((), requires_grad=True)

    def layer_of(self, weight: torch.Tensor | None, index: int | None = None) -> Layer | None:
        return self.layers.get((id(weight), index))

    def mark(self, output: Any, observe: Callable[..., None], x: torch.Tensor) -> Any:
        if not (torch.is_tensor(output) and output.numel() and torch.is_grad_enabled()):
            return output
        marked = output + self.anchor
        marked.register_hook(functools.partial(observe, x.detach()))
        return marked

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        if (func is not nn.functional.linear and func is not nn.functional.embedding) or len(args) < 2:
            return output
        x, weight = args[:2]
        place: Place = id(weight), None
        stack = weight._base
        if (
            stack is not None
            and stack.dim() == 3
            and stack.shape[1:] == weight.shape
            and weight.is_contiguous()
        ):
            place = id(stack), (weight.storage_offset() - stack.storage_offset()) // max(weight.numel(), 1)
        if place[0] not in self.unhooked or weight.dim() != 2:
            return output
        sums = self.sums.setdefault(place, Sums(weight.shape, Kind.LINEAR, 1))
        if func is nn.functional.embedding:
            return self.mark(output, sums.observe_lookup, x)
        return self.mark(output, functools.partial(sums.observe_product, None, self.weighs_inputs), x)

    def hook(self, sums: Sums, module: nn.Module, args: Any, kwargs: dict[str, Any], output: Any) -> Any:
        x = args[0] if args else next(iter(kwargs.values()))
        return self.mark(output, functools.partial(sums.observe_product, module, self.weighs_inputs), x)


def unfuse(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], _: Any) -> Any:
    return _unfused.FORWARDS[type(module).forward](module, nn.functional.linear, *args, **kwargs)


@contextlib.contextmanager
def watching(model: nn.Module, weighs_inputs: bool = False) -> Iterator[Watcher]:
    """The model is left as it was."""
    watcher = Watcher(model, weighs_inputs)
    with contextlib.ExitStack() as undo:
        for module in model.modules():
            undo.callback(setattr, module, "training", module.training)
            # A subclass with a forward of its own may do anything, so it is not unfused.
            fused = type(module).forward in _unfused.FORWARDS
            if fused:
                undo.enter_context(module.register_forward_hook(unfuse, with_kwargs=True))
            kind = Kind.LINEAR if fused else _layers.kind_of(module)
            is_seen = fused or kind == Kind.TABLE or type(module).forward is nn.Linear.forward
            for name, weight in module.named_parameters(recurse=False):
                multiplies = weight.dim() == 2 if fused else name == "weight"
                if not (kind and multiplies and weight.is_floating_point()):
                    continue
                sums = watcher.sums.setdefault(
                    (id(weight), None), Sums(weight.shape, kind, _layers.input_axis(module))
                )
                if not is_seen:
                    watcher.unhooked.discard(id(weight))
                    hook = functools.partial(watcher.hook, sums)
                    undo.enter_context(module.register_forward_hook(hook, with_kwargs=True))
        model.eval()
        yield watcher


def run(model: nn.Module, batch: Any) -> Any:
    if isinstance(batch, Mapping):
        return model(**batch)
    return model(*batch) if isinstance(batch, tuple | list) else model(batch)


def main_output(output: Any) -> torch.Tensor:
    while isinstance(output, Mapping | tuple | list) and output:
        output = (
            output.get("logits", next(iter(output.values()))) if isinstance(output, Mapping) else output[0]
        )
    if not torch.is_tensor(output) or not output.requires_grad:
        raise UsageError(
            "the model's output has no gradient; give collect a forward(model, batch) "
            "that returns the tensor to keep accurate"
        )
    return output


def measure(
    model: nn.Module,
    batches: Iterable[Any],
    forward: Callable[[Any, Any], Any],
    seed: int,
    weighs_inputs: bool = False,
) -> Watcher:
    generator = torch.Generator().manual_seed(seed)
    outputs = 0
    with watching(model, weighs_inputs) as watcher, torch.enable_grad():
        if not watcher.sums:
            raise UsageError(
                "the model has no linear, convolutional, recurrent or embedding layer to measure"
            )
        for batch in batches:
            with watcher:
                output = main_output(forward(model, batch))
            # The gradients of random signs have the curvature of the output's squared error as their moments.
            signs = torch.randint(2, output.shape, generator=generator, dtype=torch.int8).to(output) * 2 - 1
            torch.autograd.grad(output, [watcher.anchor], signs, allow_unused=True)
            outputs += output.numel()
    if not outputs:
        raise UsageError("there are no batches; give collect some that are like the model's real inputs")
    head = model.get_output_embeddings() if _transformers.is_model(model) else None
    watcher.layers = {
        place: sums.finish(outputs, place[0] == id(getattr(head, "weight", None)))
        for place, sums in watcher.sums.items()
    }
    return watcher


def describe(model: nn.Module, watcher: Watcher) -> dict[str, Layer]:
    """By the names of the model's state dict."""
    buffers = {id(buffer) for buffer in model.buffers()}
    layers = {
        name: Layer(Kind.BUFFER) if id(values) in buffers else watcher.layer_of(values)
        for name, values in model.state_dict(keep_vars=True).items()
    }
    return {name: layer for name, layer in layers.items() if layer}


def write(layers: Mapping[str, Layer], path: Path, force: bool = False) -> None:
    file = {"qtool/statistics": torch.ones(1)}
    for name, layer in layers.items():
        file[f"{name}/layer"] = torch.tensor([layer.kind, layer.axis, float(layer.samples)])
        if layer.moments is not None:
            file |= {f"{name}/moments": layer.moments, f"{name}/sensitivity": layer.sensitivity}
    save(file, path, to="qtool", force=force)


def collect(
    model: nn.Module,
    batches: Iterable[Any],
    path: Path = "statistics.bin",
    *,
    forward: Callable[[Any, Any], Any] = run,
    seed: int = 1,
    force: bool = False,
) -> Path:
    """Runs the batches, and writes the file that `qtool quantize --calibration` takes in place of data.

    A dict is passed to the model as keywords, a tuple or a list as arguments, and anything else as it is.
    `forward(model, batch)` can do otherwise. What is kept accurate is its first tensor, or its `logits`.
    """
    if os.path.exists(path) and not force:
        raise FileError(f"{path}: already exists; choose another name or pass force=True")
    watcher = measure(model, batches, forward, seed)
    layers = {name: watcher.layer_of(weight) for name, weight in model.named_parameters()}
    unmeasured = [name for name, layer in layers.items() if layer and layer.moments is None]
    if unmeasured:
        warnings.warn(
            f"{len(unmeasured)} weights, such as {unmeasured[0]}, get no statistics, "
            "since no product or lookup with them reached the output",
            Notice,
            stacklevel=2,
        )
    write(describe(model, watcher), path, force)
    return path
