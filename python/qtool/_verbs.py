"""The command's verbs. Their keywords are its flags, and each returns what --json prints."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping
from ctypes import c_char_p, c_size_t
from typing import TYPE_CHECKING, Any, overload

from qtool._calls import Call, warn
from qtool._errors import UsageError
from qtool._keywords import (
    CollectOptions,
    ConvertOptions,
    DiffOptions,
    EvaluateOptions,
    ImatrixOptions,
    InspectOptions,
    QuantizeOptions,
    TrainOptions,
)
from qtool._library import options, text
from qtool._state_dict import save
from qtool._types import OnRecord, Path, ProgressChoice, Record, Source

if TYPE_CHECKING:
    from typing_extensions import Unpack


def _is_one(source: object) -> bool:
    return isinstance(source, str | os.PathLike | Mapping) or hasattr(source, "state_dict")


def _is_in_memory(value: object) -> bool:
    """Whether an option's value is a model or a state dict. A recipe is a dict too, but not one of arrays."""
    is_state = isinstance(value, Mapping) and any(getattr(item, "ndim", 0) for item in value.values())
    return is_state or hasattr(value, "state_dict")


class Job:
    """One run of a verb. Models in memory reach it through temporary files."""

    def __init__(self, progress: ProgressChoice, on_record: OnRecord = None, tokenizer: Any = None) -> None:
        self._call = Call(lengthy=True, progress=progress, on_record=on_record)
        self._tokenizer = tokenizer
        self._files = contextlib.ExitStack()

    def _path_of(self, source: Any, name: str, tokenizer: Any = None) -> Path:
        if isinstance(source, str | os.PathLike):
            if tokenizer is not None:
                raise UsageError(f"{source}: a checkpoint keeps its own tokenizer; give the model itself")
            return source
        import tempfile  # which takes longer than inspecting a file

        path = os.path.join(
            self._files.enter_context(tempfile.TemporaryDirectory(prefix="qtool-")), "model.bin"
        )
        save(source, path, tokenizer=tokenizer, progress=self._call.progress)
        self._call.stand_ins[path] = name
        return path

    def _operands(self, sources: list[Any]) -> Iterator[bytes]:
        for place, source in enumerate(sources, 1):
            if not _is_one(source):
                raise UsageError(
                    f"cannot read this {type(source).__name__}; give a path, a model or a state dict"
                )
            name = f"model {place}" if len(sources) > 1 else "the model"
            yield text(self._path_of(source, name, self._tokenizer))

    def run(
        self, verb: str, sources: list[Any], output: Path | None, settings: Mapping[str, Any]
    ) -> list[Record]:
        with self._files:
            operands = list(self._operands(sources))
            flags = {
                key: self._path_of(value, f"the model given as {key}") if _is_in_memory(value) else value
                for key, value in settings.items()
            }
            arguments = (c_char_p * len(operands))(*operands), c_size_t(len(operands))
            written = None if output is None else text(output)
            return list(self._call.ask("run", verb.encode(), *arguments, written, options(flags)))

    def one(self, records: list[Record]) -> Record:
        """The result for a single model, whose failure is an exception."""
        if self._call.failures:
            self._call.failures[0].records = records
            raise self._call.failures[0]
        return records[-1]

    def many(self, records: list[Record]) -> list[Record]:
        """The results of a batch. Its failures are also warnings, so that they do not pass unseen."""
        for failure in self._call.failures:
            warn(str(failure))
        return records


def _listed(sources: Any) -> list[Any]:
    if sources is None:
        return []
    return list(sources) if isinstance(sources, Iterable) and not _is_one(sources) else [sources]


@overload
def inspect(
    source: Source,
    *,
    progress: ProgressChoice = None,
    on_record: OnRecord = None,
    **settings: "Unpack[InspectOptions]",
) -> Any: ...
@overload
def inspect(
    source: Iterable[Source],
    *,
    progress: ProgressChoice = None,
    on_record: OnRecord = None,
    **settings: "Unpack[InspectOptions]",
) -> list[Record]: ...
def inspect(
    source: Source | Iterable[Source],
    *,
    progress: ProgressChoice = None,
    on_record: OnRecord = None,
    **settings: "Unpack[InspectOptions]",
) -> Any:
    """`qtool inspect`: a dict with a model's size, history and tensors.

    A list of paths, or a folder of checkpoints, gives a list of records. One that cannot be read has `error`.
    """
    job, sources = Job(progress, on_record), _listed(source)
    records = job.run("inspect", sources, None, settings) if sources else []
    return job.one(records) if _is_one(source) and not _is_batch(records) else job.many(records)


def _is_batch(records: list[Record]) -> bool:
    """A path may hold one model or a tree of them, and only the library can tell."""
    return bool(records) and records[-1].get("status") == "summary"


def diff(
    first: Source, second: Source, *, progress: ProgressChoice = None, **settings: "Unpack[DiffOptions]"
) -> Record:
    """`qtool diff`: how two checkpoints, models or state dicts differ. `same` says whether they do not."""
    job = Job(progress)
    return job.one(job.run("diff", [first, second], None, settings))


@overload
def convert(
    source: Source | Iterable[Source],
    output: Path | None = None,
    *,
    progress: ProgressChoice = None,
    **settings: "Unpack[ConvertOptions]",
) -> Record: ...
@overload
def convert(
    source: Path | Iterable[Path],
    *,
    out_dir: Path,
    progress: ProgressChoice = None,
    on_record: OnRecord = None,
    **settings: "Unpack[ConvertOptions]",
) -> list[Record]: ...
def convert(
    source: Source | Iterable[Source],
    output: Path | None = None,
    *,
    out_dir: Path | None = None,
    progress: ProgressChoice = None,
    on_record: OnRecord = None,
    **settings: "Unpack[ConvertOptions]",
) -> Record | list[Record]:
    """`qtool convert`: writes a model in another format or under other keys, or the average of several.

    With `out_dir` it converts files and trees, and returns a record for each and then a summary.
    """
    return _write(Job(progress, on_record), "convert", source, output, out_dir, settings)


@overload
def quantize(
    source: Source | None = None,
    output: Path | None = None,
    *,
    tokenizer: Any = None,
    progress: ProgressChoice = None,
    **settings: "Unpack[QuantizeOptions]",
) -> Record: ...
@overload
def quantize(
    source: Path | Iterable[Path],
    *,
    out_dir: Path,
    tokenizer: str | None = None,
    progress: ProgressChoice = None,
    on_record: OnRecord = None,
    **settings: "Unpack[QuantizeOptions]",
) -> list[Record]: ...
def quantize(
    source: Source | Iterable[Path] | None = None,
    output: Path | None = None,
    *,
    out_dir: Path | None = None,
    tokenizer: Any = None,
    progress: ProgressChoice = None,
    on_record: OnRecord = None,
    **settings: "Unpack[QuantizeOptions]",
) -> Record | list[Record]:
    """`qtool quantize`: makes a checkpoint, a model or a state dict smaller, and returns sizes and costs.

    `config` is a recipe's file or a dict. `calibration` is data, or what collect wrote. A model that qtool
    runs, or with data one that transformers runs, is compared with the original: "check" has the figures, and
    a collapse raises CollapseError. A transformers model keeps its config and its tokenizer, as in
    qtool.save. With `out_dir` it takes files and trees, and returns a record for each and then a summary.
    """
    is_flag = isinstance(tokenizer, str)
    job = Job(progress, on_record, None if is_flag else tokenizer)
    return _write(
        job, "quantize", source, output, out_dir, {**settings, "tokenizer": tokenizer if is_flag else None}
    )


def _write(
    job: Job, verb: str, source: Any, output: Path | None, out_dir: Path | None, settings: Mapping[str, Any]
) -> Record | list[Record]:
    sources = _listed(source)
    if out_dir is None:
        records = job.run(verb, sources, output, settings)
        return job.many(records) if _is_batch(records) else job.one(records)  # a dry run needs no out_dir
    if not all(isinstance(each, str | os.PathLike) for each in sources):
        raise UsageError(
            "out_dir names each output after its input, and a model in memory has no name; give an output"
        )
    return job.many(job.run(verb, sources, output, {**settings, "out_dir": out_dir}))


def collect(
    model: Source,
    data: Path,
    output: Path,
    *,
    progress: ProgressChoice = None,
    **settings: "Unpack[CollectOptions]",
) -> Record:
    """`qtool collect`: measures a transformers model on a file or a folder of data, for `calibration`."""
    job = Job(progress)
    return job.one(job.run("collect", [model], output, {**settings, "data": _data(data)}))


def imatrix(
    model: Source,
    data: Path,
    output: Path,
    *,
    progress: ProgressChoice = None,
    **settings: "Unpack[ImatrixOptions]",
) -> Record:
    """`qtool imatrix`: measures an importance matrix for llama.cpp on a text."""
    job = Job(progress)
    return job.one(job.run("imatrix", [model, _data(data)], output, settings))


def evaluate(
    model: Source, data: Path, *, progress: ProgressChoice = None, **settings: "Unpack[EvaluateOptions]"
) -> Record:
    """`qtool eval`: a model's scores on data. With `against`, also its KL divergence from that model."""
    job = Job(progress)
    return job.one(job.run("eval", [model, _data(data)], None, settings))


def train(
    data: Path | None = None,
    *,
    progress: ProgressChoice = None,
    on_record: OnRecord = None,
    **settings: "Unpack[TrainOptions]",
) -> list[Record]:
    """`qtool train`: returns the run's events, which `on_record` also gets as they happen.

    Ctrl-C saves the run and raises KeyboardInterrupt, and the same call resumes it.
    """
    job = Job(progress, on_record)
    return job.many(job.run("train", [] if data is None else [_data(data)], None, settings))


def _data(data: object) -> Path:
    if not isinstance(data, str | os.PathLike):
        raise UsageError(f"the data is a {type(data).__name__}; give the path of a file or a folder")
    return data
