"""Running from the codes, Quant-Noise, calibration and fine-tuning for any PyTorch model."""

from qtool.torch._coded import CodedTensor
from qtool.torch._collect import collect
from qtool.torch._loading import from_pretrained, load_into, load_processor
from qtool.torch._noise import QuantNoise, quant_noise
from qtool.torch._tune import tune

__all__ = [
    "CodedTensor",
    "QuantNoise",
    "collect",
    "from_pretrained",
    "load_into",
    "load_processor",
    "quant_noise",
    "tune",
]
