"""Statistics under the names of the file from which transformers has loaded a model."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from qtool.torch import _renaming
from qtool.torch._collect import Layer, Watcher, describe


def _trace(
    route: _renaming.Route, shapes: Mapping[str, Sequence[int]], watcher: Watcher, named: Any
) -> dict[str, Layer]:
    """Matrices that are joined, split or reordered by rows keep their inputs. So each row is numbered, and
    the numbers are sent through the conversion, to see where it went."""
    shape = shapes[route.sources[0]]
    if any(len(shapes[name]) != 2 or shapes[name][1] != shape[1] for name in route.sources):
        return {}
    owners = torch.cat([torch.full((shapes[name][0],), place) for place, name in enumerate(route.sources)])
    numbers = torch.arange(len(owners), dtype=torch.int32).split([shapes[name][0] for name in route.sources])
    numbered = {
        name: rows[:, None].expand(shapes[name]) for name, rows in zip(route.sources, numbers, strict=True)
    }
    sensitivity = torch.zeros(len(owners))
    uses: dict[int, list[tuple[float, Layer]]] = {}  # of each source, with how much they matter
    for name, arrived in route.follow(numbered).items():
        for index, matrix in enumerate(arrived) if arrived.dim() == 3 else [(None, arrived)]:
            layer = watcher.layer_of(named.get(name), index)
            if not layer or layer.moments is None or layer.axis != 1 or matrix.shape[1:] != (shape[1],):
                continue
            rows = matrix[:, 0].long()
            if bool((matrix == matrix[:, :1]).all()):
                sensitivity[rows] += layer.sensitivity
                for owner in owners[rows].unique().tolist():
                    uses.setdefault(owner, []).append(
                        (float(sensitivity[rows[owners[rows] == owner]].sum()), layer)
                    )
    found = {}
    for owner, layers in uses.items():
        first, total = layers[0][1], sum(share for share, _ in layers)
        moments = (
            sum(share / total * each.moments for share, each in layers)
            if layers[1:] and total
            else first.moments
        )
        found[route.sources[owner]] = first._replace(
            moments=moments, sensitivity=sensitivity[owners == owner]
        )
    return found


def describe_as_stored(
    model: nn.Module, watcher: Watcher, shapes: Mapping[str, Sequence[int]]
) -> dict[str, Layer]:
    named, layers = model.state_dict(keep_vars=True), describe(model, watcher)
    found: dict[str, Layer] = {}
    for route in _renaming.find_routes(model, shapes, named):
        if route.converter:
            found |= _trace(route, shapes, watcher, named)
        elif route.target in layers:
            found[route.sources[0]] = layers[route.target]
    return found
