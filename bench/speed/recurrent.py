"""The quantized LSTM of recurrent_speed.py beside Brevitas."""

from speed.rows import Row, Side
from speed.setup import KEEP_MEMORY, Setup


def rows(setup: Setup) -> list[Row]:
    def brevitas(label: str, more: dict[str, str]) -> Side:
        return Side(label, lambda: setup.worker("recurrent", "series", more=more), is_peer=True)

    return [
        Row(
            "lstm-brevitas",
            "An update of a 4-bit QuantLSTM, batch 64, 100 steps",
            "ms",
            Side("qtool LSTM", lambda: setup.worker("recurrent", "series", setup.qtool, setup.threads)),
            brevitas("Brevitas", {"BREVITAS_JIT": "0"}),
            [brevitas("its JIT", {"BREVITAS_JIT": "1", **KEEP_MEMORY})],
        )
    ]
