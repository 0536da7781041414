"""Tells an input for a spectrogram, or other features, from one for a waveform. Both may be one flat row."""

import re

from tflparse.dtypes import integer_range
from tflrun.tools.io.neighbours import readers_of, subgraph_of
from tflrun.tools.io.ports import Port

_FRONT_END = r"RFFT2D|CUSTOM:(Audio|Signal|Mfcc|Flex.*FFT)"
_SPECTRUM = r"RFFT2D|CUSTOM:(AudioSpectrogram|SignalRfft|Flex.*FFT)"
_NAMES = r"spectr|mfcc|fbank|fingerprint|feature|(?<![a-z])(log)?mels?(?![a-z])"
_DENSE = ("FULLY_CONNECTED", "SVDF")
_LAYERS = (*_DENSE, "CONV_2D", "DEPTHWISE_CONV_2D", "UNIDIRECTIONAL_SEQUENCE_LSTM", "TRANSPOSE")
_FEWEST_SAMPLES = 128  # 8 ms at 16 kHz
_LOUDEST = 8  # times full scale
FRAME_MILLISECONDS = range(20, 41)  # the usual lengths of sound that one spectrum is taken of


def takes_a_frame(port: Port) -> bool:
    """Whether the model takes one spectrum of all that it is given, and so does not cut frames itself."""
    subgraph = subgraph_of(port)
    spectra = [op for op in subgraph.operators if re.match(_SPECTRUM, op.label) and op.outputs]
    if not spectra or any(op.label == "CUSTOM:SignalFramer" for op in subgraph.operators):
        return False
    return sum(size > 1 for size in subgraph.tensors[spectra[0].outputs[0]].shape) <= 1


def sign_of_features(port: Port, size: int) -> str | None:
    """Why this input of `size` values does not seem to take a waveform, if there is a reason."""
    operators = subgraph_of(port).operators
    if port.content("AudioProperties"):
        return None
    if re.search(_NAMES, port.name.lower()):
        return "its name says so"
    if not operators or any(re.match(_FRONT_END, op.label) for op in operators):
        return None
    readers = [(name, [side for side in shape if side > 2]) for name, shape in readers_of(port)]
    if grid := next((sizes for name, sizes in readers if name in _LAYERS and len(sizes) == 2), None):
        return f"the model reads it as a grid of {grid[0]:,} by {grid[1]:,}"
    if quantization := port.tensor.quantization:
        scale, zero_point = quantization.scale[0], int(quantization.zero_point[0])
        low, high = ((end - zero_point) * scale for end in integer_range(port.tensor.type))
        if low >= 0 or high > _LOUDEST:
            return f"it is quantised for values from {low:.3g} to {high:.3g}"
    if size > 2 and (size - 1).bit_count() == 1:
        return f"{size:,} values are the bins of an FFT of {2 * (size - 1):,}"
    if 0 < size <= _FEWEST_SAMPLES:
        return f"it holds only {size} values"
    return "a dense layer reads it directly" if any(name in _DENSE for name, _ in readers) else None
