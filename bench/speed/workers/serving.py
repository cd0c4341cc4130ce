"""A worker's side of `Setup.worker`."""

import json
import sys
from collections.abc import Callable, Mapping


def serve(measure: Callable[..., Mapping[str, object]]) -> None:
    """Calls `measure` with the words of each line of input, and prints the fields of a Sample."""
    for line in sys.stdin:
        print(json.dumps(measure(*line.split())), flush=True)
