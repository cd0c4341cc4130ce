"""Fixtures for the tests that hold qtool against its Python peers. scripts/test runs them."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def qtool():
    """The path of the program: $QTOOL, or build/qtool."""
    path = Path(os.environ.get("QTOOL", ROOT / "build" / "qtool")).resolve()
    assert path.is_file(), f"{path} is missing; run scripts/build"
    return path


@pytest.fixture(scope="session")
def run(qtool):
    """run("inspect", path, "--json") gives the finished process, once its exit status has been checked."""

    def run_qtool(*arguments, status=0, stdin="", cwd=None):
        command = [str(word) for word in (qtool, *arguments)]
        result = subprocess.run(
            command, input=stdin, cwd=cwd, capture_output=True, encoding="utf-8", timeout=900
        )
        assert result.returncode == status, f"{command} exited with {result.returncode}:\n{result.stderr}"
        return result

    return run_qtool


@pytest.fixture(scope="session")
def shared():
    """The folder ../shared, or $QTOOL_SHARED. A test that asks for it skips when it is absent."""
    path = Path(os.environ.get("QTOOL_SHARED", ROOT.parent / "shared"))
    if not path.is_dir():
        pytest.skip("../shared is absent")
    return path
