"""Seeded one-operator models of each kind of recurrent layer, built as the tests build theirs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from common import Case

import tflparse
from tests.support import recurrent as models

SEQUENCE = "UNIDIRECTIONAL_SEQUENCE_LSTM"
ALL_PARTS = {"peephole", "projection", "projection_bias", "norm"}


def recurrent_cases(folder: Path, steps: int = 20, batch: int = 1, cells: int = 128) -> list[Case]:
    """Their files are written to the folder. Inputs and projections are half as wide as the cells."""
    cases = []
    for name, builder in _builders(steps, batch, cells):
        tflparse.save(builder.build(), path := folder / f"{name}.tflite")
        cases.append(Case(name, path, builder.calls(1)[0]))
    return cases


def _builders(steps: int, batch: int, cells: int) -> Iterator[tuple[str, Any]]:
    rng = np.random.default_rng(0)
    sizes = models.Sizes(steps, batch, cells // 2, cells, cells // 2)
    for kind in ("float", "hybrid", "int8"):
        options = {"fused_activation_function": "TANH", "asymmetric_quantize_inputs": kind == "hybrid"}
        for name, parts in {"plain": set(), "coupled": {"coupled", "peephole"}, "full": ALL_PARTS}.items():
            lstm = models.lstm_model(rng, SEQUENCE, kind, parts, sizes=sizes, time_major=False, **options)
            yield f"lstm_{name}_{kind}", lstm
        yield f"lstm_step_{kind}", models.lstm_model(rng, "LSTM", kind, ALL_PARTS, sizes=sizes, **options)
        yield f"svdf_{kind}", models.svdf_model(rng, kind, sizes=sizes._replace(steps=10, width=2))
        if kind == "int8":
            continue
        # LiteRT mishandles a time-major dynamic-range RNN, and a batch-major LSTM with merged outputs.
        options["asymmetric_quantize_inputs"] = False
        merged, apart = ({"time_major": x, "merge_outputs": x, **options} for x in (True, False))
        yield f"bilstm_{kind}", models.bidirectional_lstm_model(rng, kind, set(), "weighted", sizes, **merged)
        yield f"rnn_{kind}", models.rnn_model(rng, kind, sizes, time_major=True, **options)
        yield f"birnn_{kind}", models.bidirectional_rnn_model(rng, kind, "absent", sizes, **apart)
    yield "lstm_step_bytes_int8", models.lstm_model(rng, "LSTM", "int8", models.BYTE_FEATURES, 12, sizes)
    for name, type in ("float", "FLOAT32"), ("uint8", "UINT8"):
        yield f"lstm_basic_{name}", models.basic_lstm_model(rng, type, sizes)
