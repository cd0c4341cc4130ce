"""Where each tensor of a file goes in a module.

transformers 5 renames many tensors as it loads them, and joins or splits some. Its own tables say how, so
they are followed here, for each of its models within the module.
"""

import copy
import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from torch import nn

from qtool import _transformers


@dataclasses.dataclass
class Route:
    """From some names of the file to `target`. A converter may fill further names of the module."""

    target: str
    sources: list[str] = dataclasses.field(default_factory=list)
    converter: Any = None
    patterns: list[str] = dataclasses.field(default_factory=list)  # the converter's, for each source
    model: Any = None  # whose converter it is,
    prefix: str = ""  # and where that lies in the module

    def follow(self, state: Mapping[str, Any]) -> dict[str, Any]:
        if not self.converter:
            return {self.target: state[self.sources[0]]}
        converter, target = copy.deepcopy(self.converter), self.target.removeprefix(self.prefix)
        for source, pattern in zip(self.sources, self.patterns, strict=True):
            converter.add_tensor(target, source.removeprefix(self.prefix), pattern, state[source])
        made = converter.convert(target, model=self.model, config=self.model.config)
        return {
            self.prefix + name: each[0] if isinstance(each, list) else each for name, each in made.items()
        }


def models_in(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The outermost ones of transformers, each with the start of its names."""
    if _transformers.is_model(module):
        yield prefix, module
        return
    for name, child in module.named_children():
        yield from models_in(child, f"{prefix}{name}.")


def _routes_into(model: Any, prefix: str, names: Iterable[str], wanted: Collection[str]) -> Iterator[Route]:
    try:
        from transformers import conversion_mapping, core_model_loading
    except ImportError:  # before 5, whose names are those of its files
        return
    transforms = conversion_mapping.get_model_conversion_mapping(model)
    renamings = [each for each in transforms if isinstance(each, core_model_loading.WeightRenaming)]
    converters = [each for each in transforms if isinstance(each, core_model_loading.WeightConverter)]
    by_pattern = {pattern: each for each in converters for pattern in each.source_patterns}
    own = {name.removeprefix(prefix): True for name in wanted if name.startswith(prefix)}
    # In this order, expert 10 comes after expert 9.
    for name in sorted(names, key=core_model_loading.dot_natural_key):
        key = name.removeprefix(prefix)
        target, pattern = core_model_loading.rename_source_key(
            key, renamings, converters, model.base_model_prefix, own
        )
        if target in own:
            yield Route(prefix + target, [name], by_pattern.get(pattern), [pattern], model, prefix)


def find_routes(module: nn.Module, names: Collection[str], wanted: Collection[str]) -> list[Route]:
    """`wanted` has the module's names. A name of the file that is on no route has no place there."""
    steps = [
        step
        for prefix, model in models_in(module)
        for step in _routes_into(model, prefix, [name for name in names if name.startswith(prefix)], wanted)
    ]
    placed = {step.sources[0] for step in steps}
    steps += [Route(name, [name]) for name in names if name in wanted and name not in placed]
    routes: dict[str, Route] = {}
    for step in steps:
        route = routes.setdefault(step.target, step)
        if route is not step and route.converter and step.converter:
            route.sources += step.sources
            route.patterns += step.patterns
    return list(routes.values())
