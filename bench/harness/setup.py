"""Where the programs and the inputs are. Each is installed or made when it is first asked for."""

import contextlib
import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

from harness.processes import Failure, Process, Variables, run, started
from harness.reference import PRETRAINED, ROOT, read_data
from harness.rows import Sample, Samples

ENVIRONMENTS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "qtool"  # of scripts/peers
INPUTS = ENVIRONMENTS / "bench"

# Otherwise glibc hands each large tensor back to the system, and PyTorch faults it in again.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(1 << 32), "MALLOC_TRIM_THRESHOLD_": str(1 << 34)}

THIS_PYTHON = ""  # in place of an environment's name

Size = TypeVar("Size")


@functools.cache
def peer(environment: str, program: str = "python") -> Path:
    if subprocess.run([ROOT / "scripts" / "peers", environment], stdout=sys.stderr).returncode:
        raise Failure(f"scripts/peers {environment} failed")
    return ENVIRONMENTS / environment / "bin" / program


@functools.cache
def pretrained(name: str, with_weights: bool = True) -> Path:
    """The folder of one of PRETRAINED."""
    files = ["*.json", "*.txt", "model.safetensors"] if with_weights else ["*.json", "*.txt"]
    command = [peer("formats", "hf"), "download", "--quiet", PRETRAINED[name]]
    return Path(run([*command, "--include", *files, "--exclude", "[!0-9]*/*"]).output.strip())


def made(path: Path, make: Callable[[Path], object]) -> Path:
    """Unless it exists, `make` writes a file or a folder, at a path that is alone in a temporary folder."""
    if not path.exists():
        print(f"making {path}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            make(Path(folder, path.name))
            shutil.move(Path(folder, path.name), path)
    return path


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """An input, which is kept from run to run."""
    return made(INPUTS / name, make)


@dataclass
class Worker:
    """A module of peers/ in its own Python. It starts only once, and is paused between calls."""

    process: Process

    def call(self, function: str, *arguments: object) -> Any:
        self.process.resume()
        (answer,), _ = self.process.ask([json.dumps([function, *arguments], default=str)])
        self.process.pause()
        return json.loads(answer)


@dataclass(frozen=True)
class Setup:
    qtool: Path
    data: Path  # Multi30k
    work: Path
    threads: int
    is_trial: bool
    models: tuple[Path, ...]  # that the user gave

    @property
    def scratch(self) -> Path:
        """It is emptied after each group."""
        return self.work / f"scratch-{os.getpid()}"

    @property
    def reference_model(self) -> Path:
        return self.data.parent.parent / "reference" / "dense.pt"

    def data_set(self, name: str) -> Path:
        return self.data.parent / name

    def unpacked(self, name: str) -> Path:
        """A file of the data, for programs that read no gzip."""
        return made(self.scratch / name, lambda path: path.write_bytes(read_data(self.data_set(name))))

    def given_models_or(self, names: list[str], with_weights: bool = True) -> dict[str, Callable[[], Path]]:
        """Folders by name. One of PRETRAINED is fetched only when it is asked for."""
        if self.models:
            return {folder.name: folder.resolve for folder in self.models}
        return {name: functools.partial(pretrained, name, with_weights) for name in names}

    def size(self, whole: Size, trial: Size) -> Size:
        return trial if self.is_trial else whole

    def program(self, name: str) -> Path:
        """One of `scripts/build --bench`, from the same build as qtool if it has one."""
        for folder in (self.qtool.parent, ROOT / "build"):
            if (folder / name).exists():
                return folder / name
        raise Failure(f"{name} is not built; run scripts/build --bench")

    def command(self, *words: object) -> list[object]:
        return [self.qtool, *words, "-q", f"--threads={self.threads}"]

    def events(self, *words: object) -> list[Any]:
        """Runs qtool, and gives each line of its JSON."""
        return [json.loads(line) for line in run(self.command(*words, "--json")).output.splitlines()]

    def report(self, *words: object) -> Any:
        return self.events(*words)[-1]

    def quantized(self, name: str, source: Callable[[], Path], encoding: str) -> Path:
        """`encoding` is a preset, or the fields of a rule for every matrix."""

        def make(path: Path) -> None:
            recipe = path.with_name("recipe.yaml")
            recipe.write_text(f"rules: [{{match: '.*', {encoding}}}]\n")
            how = ["--config", recipe] if ":" in encoding else ["--preset", encoding]
            run(self.command("quantize", source(), *how, "--no-calibration", "--allow-collapse", "-o", path))

        return cached(f"{name}.bin", make)

    def kept(self, name: str, measure: Callable[[], Sample]) -> Sample:
        """A sample that takes long, so that an interrupted run goes on where it stopped."""
        path = made(self.work / f"{name}.json", lambda path: path.write_text(json.dumps(asdict(measure()))))
        return Sample(**json.loads(path.read_text()))

    def variables(self, more: Variables | None = None) -> Variables:
        """For a peer."""
        return {"OMP_NUM_THREADS": str(self.threads), "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1", **(more or {})}

    @contextlib.contextmanager
    def worker(self, environment: str, module: str, more: Variables | None = None) -> Iterator[Worker]:
        variables = {**self.variables(more), "PYTHONPATH": f"{ROOT / 'bench'}:{ROOT / 'python'}"}
        python = sys.executable if environment == THIS_PYTHON else peer(environment)
        with started([python, "-m", "peers", module], variables) as process:
            yield Worker(process)

    def call(self, environment: str, name: str, *arguments: object) -> Any:
        """One call of a function of peers/, named as module.function."""
        module, function = name.split(".")
        with self.worker(environment, module) as worker:
            return worker.call(function, *arguments)

    def calls(
        self, environment: str, name: str, *arguments: object, more: Variables | None = None
    ) -> Samples:
        """Likewise, again and again in one process, of a function that returns the fields of a Sample."""
        module, function = name.split(".")
        with self.worker(environment, module, more) as worker:
            while True:
                yield Sample(**worker.call(function, *arguments), megabytes=worker.process.peak_megabytes())


class SharedWorker:
    """One process for several sides, which lives as long as the side that was the first to need it."""

    def __init__(self, setup: Setup, environment: str, module: str, more: Variables) -> None:
        self.start = functools.partial(setup.worker, environment, module, more)
        self.worker: Worker | None = None

    def samples(self, function: str, arguments: Callable[[], list[object]]) -> Samples:
        """`function` returns the fields of a Sample."""
        with contextlib.ExitStack() as stack:
            self.worker = self.worker or stack.enter_context(self.start())
            stack.callback(setattr, self, "worker", None)
            while True:
                yield Sample(**self.worker.call(function, *arguments()))
