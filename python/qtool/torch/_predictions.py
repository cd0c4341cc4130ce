"""What a transformers model predicts, as distributions whose KL divergence can be measured and probed."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import torch

from qtool._errors import UnsupportedError

# The first row of which the output has a field says what counts. Without one, all its tensors do.
ANSWERS = (
    ("start_logits", "end_logits"),
    ("text_embeds", "image_embeds", "audio_embeds"),
    ("logits", "pred_boxes"),
)
CHOICES = ("logits", "start_logits", "end_logits")


@dataclasses.dataclass
class Prediction:
    """[predictions, width]. The logits of a choice, or else numbers, each a Gaussian with their variance."""

    values: torch.Tensor
    is_choice: bool

    def probe(self) -> torch.Tensor:
        """Random signs as its gradient give the logits one whose covariance is the Fisher information."""
        if not self.is_choice:
            return (self.values / (_variance(self.values) * self.values.shape[1]) ** 0.5).flatten()
        logs = self.values.log_softmax(1)
        return ((logs.detach() / 2).exp() * logs.clamp(min=-1e4)).flatten()

    def compare(self, other: "Prediction") -> tuple[float, float]:
        """The sums of its entropies and of its divergences from `other`, in bits. Numbers have no entropy."""
        if not self.is_choice:
            errors = (self.values - other.values).square().mean(1)
            return 0, float(errors.sum()) / (2 * _variance(self.values)) / math.log(2)
        logs, other_logs = (each.values.log_softmax(1).clamp(min=-1e4) for each in (self, other))
        shares = logs.exp() / math.log(2)
        return float(-(shares * logs).sum()), max(float((shares * (logs - other_logs)).sum()), 0)


def _variance(values: torch.Tensor) -> float:
    """At least 1 for a single score, which a batch is too small to tell."""
    variance = float(values.detach().var()) if values.numel() > 1 else 0
    return max(variance, 1) if values.shape[1] == 1 else variance or 1


def predict(model: Any, inputs: Mapping[str, Any]) -> list[Prediction]:
    output = model(**inputs)
    fields = {
        name: each for name, each in output.items() if torch.is_tensor(each) and each.is_floating_point()
    }
    names = next((row for row in ANSWERS if fields.keys() & row), [name for name in fields if name != "loss"])
    chooses = getattr(model.config, "problem_type", None) not in ("regression", "multi_label_classification")
    mask = inputs.get("decoder_attention_mask" if "decoder_input_ids" in inputs else "attention_mask")
    found = []
    for name, values in ((name, fields[name]) for name in names if name in fields):
        if values.dim() == 4:  # a map of [images, channels, height, width]
            values = values.movedim(1, -1)
        elif mask is not None and values.dim() == 3 and values.shape[:2] == mask.shape:
            values = values[mask.bool()]
        elif mask is not None and name in ("start_logits", "end_logits"):
            values = values.masked_fill(~mask.bool(), -1e4)
        values = values.reshape(-1, values.shape[-1] if values.dim() > 1 else 1).float()
        found.append(Prediction(values, chooses and name in CHOICES and values.shape[1] > 1))
    if not found:
        raise UnsupportedError(
            f"{type(model).__name__} returns no tensor of floats; call qtool.torch.collect with a forward"
        )
    return found
