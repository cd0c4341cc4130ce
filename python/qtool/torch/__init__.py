"""Quant-Noise, calibration and fine-tuning for any PyTorch model, in its own training loop."""

from qtool.torch._collect import collect
from qtool.torch._noise import QuantNoise, quant_noise
from qtool.torch._tune import tune

__all__ = ["QuantNoise", "collect", "quant_noise", "tune"]
