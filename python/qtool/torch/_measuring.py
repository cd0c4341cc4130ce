"""The worker's two jobs: a model's statistics on data, and its comparison with a quantized one."""

import math
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from qtool import _transformers
from qtool._calls import warn
from qtool._checkpoint import Checkpoint
from qtool._errors import InputError, Notice, UsageError
from qtool._types import Progress
from qtool._worker import Request
from qtool.torch import _collect
from qtool.torch._batches import HELD_OUT_SHARE, Batcher, Example, take
from qtool.torch._layers import Kind
from qtool.torch._loading import from_pretrained, load_transformers_model
from qtool.torch._predictions import predict
from qtool.torch._samples import read_samples
from qtool.torch._stored_names import describe_as_stored

USUAL_TOKENS = 32768
MOST_UNMEASURED_SHARE = 0.1  # of the weights, without a notice
PRIOR_TOKENS = 4096  # what it is worth to assume that all rows of a layer matter alike


def allow_for_unseen(layer: _collect.Layer, tokens: int) -> _collect.Layer:
    """Many neurons of a late layer fire only for one class or topic. Those that the data lacks seem not to
    matter, and would get almost no bits. So a share of the sensitivity is spread evenly, as in a table."""
    if layer.sensitivity is None or layer.kind in (Kind.TABLE, Kind.TIED_TABLE):
        return layer
    share = max(_collect.UNSEEN_SHARE, PRIOR_TOKENS / (PRIOR_TOKENS + tokens))
    return layer._replace(sensitivity=layer.sensitivity.lerp(layer.sensitivity.mean(), share))


class Job:
    def __init__(self, request: Request, on_progress: Callable[[Progress], None]) -> None:
        self.request, self.on_progress = request, on_progress
        paths = filter(None, (request.data, request.judge))
        self.samples = {
            path: read_samples(Path(path), request.text, request.text_pair) for path in set(paths)
        }
        checkpoint = Checkpoint(request.model, select=request.select)
        self.shapes = {tensor.name: tensor.shape for tensor in checkpoint.tensors()}
        self.weights = {
            tensor.name: math.prod(tensor.shape)
            for tensor in checkpoint.tensors()
            if sum(size > 1 for size in tensor.shape) > 1 and "F" in tensor.dtype and not tensor.tied_to
        }
        self.model = load_transformers_model(checkpoint, request.model, None, 32, {})
        processor = _transformers.read_processor(checkpoint, request.model)
        self.batcher = Batcher(self.model, processor, request.context, request.seed)

    def _examples(self, path: str, tokens: int) -> list[Example]:
        try:
            examples = take(self.batcher.examples(self.samples[path]), tokens)
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from None
        if not examples:
            raise InputError(f"{path}: has no tokens; give data like that which the model will meet")
        return examples

    def divide(self) -> tuple[list[Example], list[Example]]:
        """Those to calibrate on, and those to compare on. The seed makes them the same in each process."""
        data, judge, tokens = self.request.data, self.request.judge, self.request.tokens or USUAL_TOKENS
        held_out = max(tokens, USUAL_TOKENS) // HELD_OUT_SHARE
        if not data or data != judge:
            return self._examples(data, tokens) if data else [], self._examples(
                judge, held_out
            ) if judge else []
        examples = self._examples(data, tokens + held_out)
        spare = sum(example.tokens for example in examples) - tokens
        judges = take(iter(examples[:-1]), max(spare, (spare + tokens) // HELD_OUT_SHARE, 1))
        return examples[len(judges) :], judges

    def batches(self, examples: list[Example], task: str) -> Iterator[dict[str, Any]]:
        done = 0
        for group in self.batcher.groups(examples):
            self.on_progress(Progress(task, done, len(examples), "samples"))
            yield self.batcher.inputs(group)
            done += len(group)
        self.on_progress(Progress(task, done, len(examples), "samples"))

    def collect(self, examples: list[Example], path: str) -> dict[str, Any]:
        def probe(model: Any, inputs: dict[str, Any]) -> torch.Tensor:
            return torch.cat([prediction.probe() for prediction in predict(model, inputs)])

        if any(weight.dim() == 3 and "experts" in name for name, weight in self.model.named_parameters()):
            self.model.set_experts_implementation("eager")  # which shows each expert's product
        batches = self.batches(examples, "measuring in PyTorch")
        watcher = _collect.measure(self.model, batches, probe, self.request.seed, weighs_inputs=True)
        tokens = sum(example.tokens for example in examples)
        layers = describe_as_stored(self.model, watcher, self.shapes)
        layers = {name: allow_for_unseen(layer, tokens) for name, layer in layers.items()}
        _collect.write(layers, path)
        measured = {name for name, layer in layers.items() if layer.moments is not None}
        left = {
            name: size
            for name, size in self.weights.items()
            if name not in measured and not (name in layers and layers[name].kind == Kind.BUFFER)
        }
        share = sum(left.values()) / sum(self.weights.values())
        if share > MOST_UNMEASURED_SHARE:
            largest = max(left, key=left.__getitem__)
            warn(
                f"{self.request.model}: {share:.0%} of its weights, such as {largest}, "
                "get no statistics, since the data does not reach them or no linear layer multiplies them"
            )
        if not self.request.tokens and tokens < USUAL_TOKENS // HELD_OUT_SHARE:
            warn(f"{self.request.data}: the data is scant, at {len(examples)} samples; give more if you can")
        return {
            "layers": len(measured & self.weights.keys()),
            "unmeasured": len(left),
            "samples": len(examples),
            "tokens": tokens,
        }

    def compare(self, examples: list[Example], path: str) -> dict[str, Any]:
        """The data has no labels, so a loss is the cross-entropy with the original's predictions."""
        quantized = from_pretrained(path)
        entropy = divergence = 0.0
        count, predicts_tokens = 0, False
        vocabulary = getattr(self.model.config.get_text_config(decoder=True), "vocab_size", None)
        for inputs in self.batches(examples, "comparing in PyTorch"):
            for dense, coded in zip(predict(self.model, inputs), predict(quantized, inputs), strict=True):
                sums = dense.compare(coded)
                entropy, divergence, count = (
                    entropy + sums[0],
                    divergence + sums[1],
                    count + len(dense.values),
                )
                predicts_tokens |= dense.is_choice and dense.values.shape[1] == vocabulary
        figures = {"kl": divergence, "dense_loss": entropy, "loss": entropy + divergence}
        means = {name: total / count if math.isfinite(total) else None for name, total in figures.items()}
        return means | {"predictions": count, "predicts_tokens": predicts_tokens}


def serve(request: Request, on_progress: Callable[[Progress], None]) -> dict[str, Any]:
    """It sets up the process for itself."""
    torch.set_num_threads(request.threads)
    torch.set_flush_denormal(True)  # the gradients of unlikely tokens are that small, and slow
    torch.manual_seed(request.seed)
    torch.set_grad_enabled(False)
    if request.quantized:  # the first process has given them
        warnings.simplefilter("ignore", Notice)
    job = Job(request, on_progress)
    calibration, judges = job.divide()
    if request.quantized:
        return job.compare(judges or calibration, request.quantized) | {"held_out": bool(judges)}
    if judges:  # a fault is better found before the long work
        predict(job.model, job.batcher.inputs(judges[:1]))
    return job.collect(calibration, request.statistics) if request.statistics else {}
