"""The process in which `qtool collect` and `qtool quantize` have PyTorch run a model.

jobs/pytorch/worker.c starts it with arguments NAME=VALUE, and reads events, each a line of JSON after a mark.
"""

import dataclasses
import json
import os
import re
import traceback
import warnings
from typing import Any

from qtool import _errors, _transformers


@dataclasses.dataclass(frozen=True)
class Request:
    """As qt_pytorch_request. A number of 0 leaves the choice open."""

    model: str
    tokens: int
    context: int
    threads: int
    seed: int
    data: str | None = None
    judge: str | None = None
    statistics: str | None = None
    quantized: str | None = None
    select: str | None = None
    text: str | None = None
    text_pair: str | None = None


def tell(**event: object) -> None:
    line = json.dumps(event, ensure_ascii=False, allow_nan=False)
    os.write(1, f"\nqtool-event {line}\n".encode(errors="replace"))


def _show_warning(message: Warning | str, category: type[Warning], *_: object, **__: object) -> None:
    if issubclass(category, _errors.Notice):
        tell(notice=str(message))
    else:
        print(f"{category.__name__}: {message}", flush=True)


def _tell_failure(request: Request, error: Exception) -> None:
    traceback.print_exc()
    text = re.sub(r"\s+", " ", str(error))[:1200].strip()
    if isinstance(error, MemoryError) or "can't allocate memory" in text:
        error = _errors.OutOfMemoryError(f"{request.model}: PyTorch is out of memory; try a lower --context")
    elif not isinstance(error, _errors.Error):
        error = _errors.UnsupportedError(
            f"{request.model}: transformers cannot run it on this data ({type(error).__name__}: {text}); "
            "give the kind of data that it takes, or call qtool.torch.collect with batches of your own"
        )
    statuses = {kind: status for status, kind in _errors.BY_STATUS.items()}
    tell(failure=str(error), status=statuses.get(type(error), statuses[_errors.UnsupportedError]))


def main(arguments: list[str]) -> None:
    given = dict(argument.split("=", 1) for argument in arguments)
    numbers = {field.name for field in dataclasses.fields(Request) if field.type is int}
    values: dict[str, Any] = {name: int(value) if name in numbers else value for name, value in given.items()}
    request = Request(**values)
    # Nothing is fetched, and that includes kernels.
    os.environ.update(HF_HUB_OFFLINE="1", USE_HUB_KERNELS="0", HF_HUB_DISABLE_PROGRESS_BARS="1")
    try:
        _transformers.require()
        from qtool.torch import _measuring
    except (ImportError, _errors.UnsupportedError) as error:
        tell(absent=str(error))
        return
    warnings.showwarning = _show_warning
    try:
        tell(result=_measuring.serve(request, lambda progress: tell(progress=list(progress))))
    except Exception as error:
        _tell_failure(request, error)
