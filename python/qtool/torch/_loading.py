"""Checkpoints into PyTorch's modules, with their linear layers and tables still in their codes."""

import functools
import math
import re
import weakref
from collections.abc import Collection, Mapping
from typing import Any, Literal

import torch
from torch import nn

from qtool import _arrays, _transformers
from qtool._calls import warn
from qtool._checkpoint import Checkpoint
from qtool._errors import InputError, UsageError
from qtool._types import Path
from qtool.torch import _layers, _renaming
from qtool.torch._coded import CodedTensor, linear_forward
from qtool.torch._codes import Codes

ActivationBits = Literal[8, 16, 32]

LEAST_HALVES = 1 << 20  # a matrix of so many 16-bit values is not widened either
MOST_DECODED_SHARE = 0.1  # of the quantized weights, that may be held decoded without a notice
NAMES_SHOWN = 3


def _some(names: Collection[str]) -> str:
    shown = ", ".join(sorted(names)[:NAMES_SHOWN])
    return shown + (f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else "")


def read_state(checkpoint: Checkpoint, activation_bits: int, widens: bool) -> dict[str, Any]:
    """Tied names share one tensor. Codes are not read yet."""
    if activation_bits not in (8, 16, 32):
        raise UsageError(f"activation_bits is {activation_bits!r}; give 8 or 16, or 32 to decode the weights")
    state: dict[str, Any] = {}
    for tensor in checkpoint.tensors():
        is_half = widens and tensor.dtype in ("F16", "BF16") and math.prod(tensor.shape) >= LEAST_HALVES
        if tensor.tied_to:
            state[tensor.name] = state[tensor.tied_to]
        elif activation_bits < 32 and len(tensor.shape) == 2 and (tensor.encoding != "dense" or is_half):
            codes = Codes(checkpoint, tensor, activation_bits)
            state[tensor.name] = CodedTensor([codes], tensor.shape, torch.float32)
        else:
            state[tensor.name] = checkpoint.read(tensor, "torch")
    return state


def _unused(module: nn.Module, state: Mapping[str, Any], routes: list[_renaming.Route]) -> list[str]:
    """Without a second name of what is used, and without the buffers that the module computes for itself."""
    used = {id(state[source]) for route in routes for source in route.sources}
    left = [name for name, values in state.items() if id(values) not in used]
    stored = module.state_dict(keep_vars=True)
    computed = {name for name, _ in module.named_buffers(remove_duplicate=False) if name not in stored}
    for route in _renaming.find_routes(module, left, computed) if left and computed else []:
        left.remove(route.sources[0])
    return left


def _is_transposed(module: nn.Module, name: str, weight: CodedTensor) -> bool | None:
    """Whether the module's inputs meet the weight's axis 0. None if it does not multiply or look it up."""
    if weight.is_flipped:
        return None
    if weight.dim() == 3 or isinstance(module, nn.MultiheadAttention):
        return False
    is_matrix = name == "weight" and _layers.kind_of(module) and getattr(module, "max_norm", None) is None
    return _layers.input_axis(module) == 0 if is_matrix else None


_DECODED: "weakref.WeakValueDictionary[object, torch.Tensor]" = weakref.WeakValueDictionary()


def _decode_state(module: nn.Module, state: dict[str, Any], prefix: str, _: object) -> None:
    """Whoever takes a state dict will save it, so it gets plain tensors. Ties stay ties."""
    for name in module._parameters:
        values = state.get(prefix + name)
        if isinstance(values, CodedTensor) and not isinstance(values, nn.Parameter):  # as with keep_vars
            key = _arrays.identity(values)
            decoded = _DECODED.get(key)
            if decoded is None or not any(decoded is each for each in state.values()):
                decoded = _DECODED[key] = values.decoded()
            state[prefix + name] = decoded


def _settle(model: nn.Module) -> None:
    """Loads the codes of each weight as its module will use them, and decodes the others."""
    settled: dict[int, tuple[torch.Tensor, nn.Parameter]] = {}
    has_stacks = False
    for module in model.modules():
        for name, buffer in module._buffers.items():
            module._buffers[name] = buffer.decoded() if isinstance(buffer, CodedTensor) else buffer
        for name, weight in list(module._parameters.items()):
            if not isinstance(weight, CodedTensor):
                continue
            if id(weight) not in settled:
                transposed = _is_transposed(module, name, weight)
                stays = transposed is not None and all(part.load(transposed) for part in weight.parts)
                values = weight.detach() if stays else weight.decoded()
                settled[id(weight)] = (
                    weight,
                    nn.Parameter(values, requires_grad=weight.requires_grad and not stays),
                )
                has_stacks |= stays and weight.dim() == 3
            setattr(module, name, settled[id(weight)][1])
            if type(module).forward is nn.Linear.forward:
                vars(module).setdefault("forward", functools.partial(linear_forward, module))
            if _decode_state not in module._state_dict_hooks.values():
                module._register_state_dict_hook(_decode_state)
    for _, inner in _renaming.models_in(model) if has_stacks else []:
        inner.set_experts_implementation("eager")  # the others would decode all experts at each step


def _notice_decoded(checkpoint: Checkpoint, state: Mapping[str, Any], path: Path) -> None:
    quantized = [each for each in checkpoint.tensors() if each.encoding != "dense" and not each.tied_to]
    sizes = {tensor.name: math.prod(tensor.shape) for tensor in quantized}
    decoded = {
        name: size
        for name, size in sizes.items()
        if not isinstance(state[name], CodedTensor) or state[name].parts[0].transposed is None
    }
    share = sum(decoded.values()) / max(sum(sizes.values()), 1)
    if share > MOST_DECODED_SHARE:
        warn(
            f"{path}: {share:.0%} of its quantized weights are held decoded, "
            f"since no linear layer or table multiplies them as they are stored: {_some(decoded)}"
        )


def load_transformers_model(
    checkpoint: Checkpoint, path: Path, model_class: Any, activation_bits: int, settings: Mapping[str, Any]
) -> Any:
    transformers = _transformers.require()
    # With these, transformers neither fetches nor runs any code that the file names.
    settings = {
        "dtype": torch.float32,
        "use_kernels": False,
        "attn_implementation": None,
        "experts_implementation": None,
        **settings,
    }
    with _transformers.unpacked(checkpoint, path) as folder:
        config = _transformers.read_config(folder, path)
        if (folder / "generation_config.json").exists() and "generation_config" not in settings:
            settings["generation_config"] = transformers.GenerationConfig.from_pretrained(folder)
    model_class = model_class or _transformers.class_of(config, path)
    state = read_state(checkpoint, activation_bits, settings["dtype"] == torch.float32)
    model, report = model_class.from_pretrained(
        None,
        config=config,
        state_dict=dict(state),
        output_loading_info=True,
        ignore_mismatched_sizes=True,
        **settings,
    )
    name = type(model).__name__
    if report["mismatched_keys"]:
        key, stored, wanted = min(report["mismatched_keys"])
        raise InputError(f"{path}: {key}: is {list(stored)}, where its config asks for {list(wanted)}")
    if report["missing_keys"]:
        raise InputError(
            f"{path}: lacks what {name} needs: {_some(report['missing_keys'])}; give another model_class, "
            "or build the model and call load_into with strict=False"
        )
    if unused := _unused(model, state, _renaming.find_routes(model, state, model.state_dict(keep_vars=True))):
        warn(f"{path}: {name} has no place for {_some(unused)}")
    _settle(model)
    if activation_bits < 32:
        _notice_decoded(checkpoint, state, path)
    return model


def from_pretrained(
    path: Path,
    model_class: Any = None,
    *,
    activation_bits: ActivationBits = 8,
    select: str | None = None,
    **settings: Any,
) -> Any:
    """The transformers model of a checkpoint, whose linear layers and tables multiply from their codes.

    Its class is the one that the config names, unless `model_class` gives another. Further keywords go to
    its from_pretrained. `activation_bits=32` decodes every weight, so that it can be trained or changed.
    """
    checkpoint = Checkpoint(path, select=select)
    return load_transformers_model(checkpoint, path, model_class, activation_bits, settings)


def load_processor(path: Path) -> Any:
    """What transformers' AutoProcessor makes of a checkpoint: its tokenizer, image processor or the like."""
    return _transformers.read_processor(Checkpoint(path), path)


def _is_declared(module: nn.Module, attribute: str, name: str) -> bool:
    """Whether a transformers model lists the name among those that its files may have or lack."""
    return any(
        name.startswith(prefix) and re.search(pattern, name.removeprefix(prefix))
        for prefix, model in _renaming.models_in(module)
        for pattern in getattr(model, attribute, None) or ()
    )


def _check_names(module: nn.Module, path: Path, missing: list[str], unused: list[str], strict: bool) -> None:
    faults = [f"it lacks {_some(missing)}"] if missing else []
    faults += [f"the module has no place for {_some(unused)}"] if unused else []
    is_expected = all(
        _is_declared(module, "_keys_to_ignore_on_load_missing", name) for name in missing
    ) and all(_is_declared(module, "_keys_to_ignore_on_load_unexpected", name) for name in unused)
    if strict and not is_expected:
        raise InputError(f"{path}: {'; '.join(faults)}; pass strict=False to load the rest")
    if faults:
        warn(f"{path}: {'; '.join(faults)}")


def _fill(name: str, old: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """A dense tensor is filled in place, so that an optimizer keeps it."""
    is_coded = isinstance(values, CodedTensor)
    values = values.to(old.dtype) if is_coded else _arrays.cast_like(name, values, old)
    if old.is_meta or (old.is_cpu and (is_coded or isinstance(old, CodedTensor))):
        if not isinstance(old, nn.Parameter):
            return values
        return nn.Parameter(values, requires_grad=old.requires_grad or isinstance(old, CodedTensor))
    with torch.no_grad():
        return old.copy_(values)


def load_into(
    module: nn.Module,
    path: Path,
    *,
    strict: bool = True,
    activation_bits: ActivationBits = 8,
    select: str | None = None,
) -> nn.Module:
    """Fills a module of your own, whose linear layers and tables then multiply from their codes.

    Within a transformers model, names are changed as transformers changes them. A name that only one side has
    raises InputError before anything is loaded, or with `strict=False` gives a Notice.
    """
    wanted = module.state_dict(keep_vars=True)
    buffers = module.named_buffers(remove_duplicate=False)
    if empty := [name for name, each in buffers if each.is_meta and name not in wanted]:
        raise UsageError(f"{_some(empty)}: is on the meta device, and no file holds it; compute it first")
    widens = any(
        torch.is_tensor(each) and each.dtype == torch.float32 and each.dim() == 2 for each in wanted.values()
    )
    checkpoint = Checkpoint(path, select=select)
    state = read_state(checkpoint, activation_bits, widens)
    routes = _renaming.find_routes(module, state, wanted)
    renamed = {name: values for route in routes for name, values in route.follow(state).items()}
    unused = _unused(module, state, routes) + [name for name in renamed if name not in wanted]
    given: dict[int, tuple[str, torch.Tensor]] = {}  # by the identity of the module's tensor
    for name, values in renamed.items():
        if name not in wanted:
            continue
        if values.shape != wanted[name].shape:
            raise InputError(
                f"{path}: {name}: is {list(values.shape)}, where the module has {list(wanted[name].shape)}"
            )
        first, shared = given.setdefault(id(wanted[name]), (name, values))
        if shared is not values and not torch.equal(shared, values):
            raise InputError(f"{path}: {first} and {name} differ, but the module ties them; untie them there")
    _check_names(module, path, [name for name in wanted if id(wanted[name]) not in given], unused, strict)
    filled = {id(wanted[name]): _fill(name, wanted[name], values) for name, values in given.values()}
    for name, old in wanted.items():
        if filled.get(id(old), old) is not old:
            owner, _, attribute = name.rpartition(".")
            setattr(module.get_submodule(owner), attribute, filled[id(old)])
    _settle(module)
    if activation_bits < 32:
        _notice_decoded(checkpoint, state, path)
    return module
