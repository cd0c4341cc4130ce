"""A worker's side of `Setup.worker`."""

import json
import sys
from collections.abc import Callable, Mapping


def serve(measure: Callable[[], Mapping[str, object]]) -> None:
    """Answers each line of input with the fields of a Sample."""
    for _ in sys.stdin:
        print(json.dumps(measure()), flush=True)
