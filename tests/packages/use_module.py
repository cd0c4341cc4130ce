"""Reads and quantizes what use-program has written, with the installed module."""

import os
import sys
from pathlib import Path

import numpy as np
import qtool

package = Path(qtool.__file__).parent
assert package.is_relative_to(sys.prefix)
assert (package / "py.typed").exists()

quantized, decoded = qtool.load("model.bin"), qtool.load("model.safetensors")
assert "decoder.layers.0.fc1.weight" in quantized
assert quantized.keys() == decoded.keys()
for name, values in quantized.items():
    np.testing.assert_array_equal(values, decoded[name])

os.environ["QTOOL_CPU"] = "portable"  # which is what loads OpenBLAS
qtool.quantize("run/checkpoint_last.bin", "by-module.bin", preset="int4", calibration="data")
loaded = Path("/proc/self/maps").read_text()
assert str(package / "libqtool.so") in loaded
assert str(package / "libopenblas_stub.so") in loaded
