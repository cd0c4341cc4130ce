"""The `qtool` command that pip installs. It lies outside the package, so that it starts without NumPy."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    """Becomes the program, which must be the process itself to receive signals and to start ranks."""
    program = Path(__file__).parent / "qtool" / "qtool"
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, which the program would inherit
    os.environ.setdefault("QTOOL_PYTHON", sys.executable)  # the one that has the module
    os.execv(program, ["qtool", *sys.argv[1:]])
