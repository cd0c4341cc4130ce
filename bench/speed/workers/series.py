"""An update of the quantized LSTM: in qtool, given its path and threads, or else in Brevitas."""

import argparse
import sys
import tempfile
from pathlib import Path

import recurrent_speed

from speed.workers.serving import serve


def main() -> None:
    if sys.argv[1:]:
        args = argparse.Namespace(qtool=sys.argv[1], threads=sys.argv[2])

        def measure() -> dict[str, float]:
            with tempfile.TemporaryDirectory() as folder:
                recurrent_speed.write_data(Path(folder))
                return {"value": 1000 * recurrent_speed.qtool_seconds(args, Path(folder), "quant_lstm")}

        serve(measure)
    else:
        training = recurrent_speed.warm_series("Brevitas")
        serve(lambda: {"value": 1000 * recurrent_speed.time_updates(*training, 0, 1)})


if __name__ == "__main__":
    main()
