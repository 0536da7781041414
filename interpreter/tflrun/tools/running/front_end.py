"""A model that turns samples into the features that another model takes."""

import math
from collections.abc import Iterator
from fractions import Fraction
from itertools import chain, islice

from tflparse import InputError
from tflrun.engine.feeds import dequantized
from tflrun.model import Model
from tflrun.prepare import Array
from tflrun.tools.differences import scaling
from tflrun.tools.io.inputs.audio import SPEECH_RATE
from tflrun.tools.io.inputs.features import FRAME_MILLISECONDS, takes_a_frame
from tflrun.tools.io.ports import Port, Ports
from tflrun.tools.io.streams.feeds import Feed, Fit, fit_of, required_fit
from tflrun.tools.io.streams.steps import Steps

_NAME = "the front end"
_USUAL_HOP, _FINE_HOP = 20, 10  # in milliseconds


class FrontEnd:
    def __init__(self, model: Model) -> None:
        inputs, outputs = Ports(model, "input").required, Ports(model, "output").all
        if (len(inputs), len(outputs)) != (1, 1):
            raise InputError(
                f"a front end has one input and one output, and this has {len(inputs)} and {len(outputs)}"
            )
        self.model, self.input, self._output = model, inputs[0], outputs[0]

    def feeds(
        self, samples: Steps, port: Port, hop: int | None, keeps_state: bool, quantize: bool
    ) -> tuple[Feed, Feed]:
        """Its own, and that of the model's input `port`. A model that keeps state gets each frame once."""
        fit = required_fit(samples, self.input, hop)
        own, is_rescaled = Feed(self.input, samples, fit, quantize), self._is_rescaled_for(port)

        def features(window: Array) -> Array:
            (values,) = self.model.invoke(window)
            return dequantized(values, self._output.tensor) if is_rescaled else values

        first = features(own.first())
        step, window = _frames(first, port)
        per_call = first.size // math.prod(step)
        calls = math.ceil(window.size / per_call)  # that fill the window
        own.hop = hop or self._usual_hop(samples, fit.size, calls, keeps_state)
        samples.pad(fit.size + (calls - 1) * own.hop, port.limits)

        def blocks() -> Iterator[Array]:
            for values in chain([first], map(features, islice(own, 1, None))):
                if values.shape != first.shape:
                    raise InputError(
                        f"{_NAME} gives shape {list(first.shape)}, and then {list(values.shape)}"
                    )
                yield values.reshape(-1, *step)

        done = self._handing_over(port) + ["each frame once, as the model keeps state"] * keeps_state
        frames = Steps(_NAME, blocks(), done, unit="frame", are_real=True)
        frames.is_timed, frames.period = samples.is_timed, samples.period * own.hop / per_call
        fed = Feed(port, frames, window, quantize)
        fed.hop = window.size if keeps_state else min(per_call, window.size)
        return own, fed

    def _is_rescaled_for(self, port: Port) -> bool:
        own, other = self._output.tensor, port.tensor
        is_alike = (own.type, scaling(own.quantization)) == (other.type, scaling(other.quantization))
        return bool(own.quantization) and not is_alike and not port.is_plain_integer

    def _handing_over(self, port: Port) -> list[str]:
        if self._is_rescaled_for(port):
            return ["quantised anew" if port.tensor.quantization else "dequantised"]
        if self._output.tensor.dtype.kind in "iu":
            return ["integers handed over as they are"]
        return ["quantised"] * bool(port.tensor.quantization)

    def _usual_hop(self, samples: Steps, size: int, frames: int, keeps_state: bool) -> int:
        """Frames for a spectrum overlap, and no model says how far. `frames` fill the model's input."""
        rate = int(1 / samples.period) if samples.is_timed else SPEECH_RATE
        # An array or a raw file may hold sound too.
        is_sound = samples.unit == "sample" or Fraction(1000 * size, rate) in FRAME_MILLISECONDS
        if not (is_sound and takes_a_frame(self.input)):
            return size
        hops = {ms: max(rate * ms // 1000, 1) for ms in range(1, 1000) if rate * ms <= size * 1000}
        if keeps_state and frames > 1:
            ms, why = _FINE_HOP, "as is usual where a model with state takes several frames a call"
        elif fitting := [ms for ms, hop in hops.items() if (rate - size) // hop + 1 == frames]:
            ms, why = (
                _USUAL_HOP if _USUAL_HOP in fitting else fitting[-1],
                f"so that {frames} frames span a second",
            )
        else:
            ms, why = _USUAL_HOP, "the commonest"
        assumed = f" for sound at {rate} Hz" * (samples.unit != "sample")
        samples.done.append(f"the hop is a guess{assumed}, {why}: see --hop")
        return hops.get(ms, size)


def _frames(features: Array, port: Port) -> tuple[tuple[int, ...], Fit]:
    """The shape of a frame, which is all of one call's features or a row of them, and how frames fit."""
    shape = features.squeeze().shape
    for step in (shape[1:], shape) if len(shape) > 1 else (shape,):
        if fit := fit_of(step, port, features.size // (math.prod(step) or 1)):
            return step, fit
    raise InputError(f"{_NAME} gives features of shape {list(features.shape)}, which do not fill {port}")
