"""Finds the shared library."""

import os
from pathlib import Path


def library() -> str:
    """QTOOL_LIBRARY, the package's own, that of a checkout's build, or else the system's."""
    package = Path(__file__).resolve().parent
    candidates = [package / "libqtool.so", package.parents[1] / "build" / "libqtool.so"]
    found = next((str(path) for path in candidates if path.exists()), "libqtool.so.0")
    return os.environ.get("QTOOL_LIBRARY") or found
