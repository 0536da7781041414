"""The bounds that a comparison keeps, and which layer takes the blame."""

from typing import NamedTuple

from tflrun.tools.comparison.result import Comparison, Layer
from tflrun.tools.differences import Difference

QUANTIZED_SNR_DB = 8.0  # a sound quantised layer keeps more even on noise; halved values keep 6 dB
SOUND_SNR_DB = 20.0  # quantised values that keep this much are plainly the same
FLOAT_SNR_DB = 60.0  # float kernels that only sum in another order keep more
MARGIN_DB = 6.0  # twice the error


def is_unequal(difference: Difference) -> bool:
    return difference.snr_db < FLOAT_SNR_DB if difference.max_steps is None else difference.differing > 0


def is_within_steps(difference: Difference, steps: int) -> bool:
    """Never for floats or plain integers, which do not round to steps."""
    return difference.saturated is not None and (difference.max_steps or 0) <= steps


class Tolerance(NamedTuple):
    """For every tensor. With neither bound, the sides must be equal."""

    error: float | None
    snr_db: float | None

    @property
    def is_given(self) -> bool:
        return self.error is not None or self.snr_db is not None

    def is_exceeded(self, difference: Difference) -> bool:
        if not self.is_given:
            return is_unequal(difference)
        error = difference.max_error if difference.max_steps is None else difference.max_steps
        return (self.error is not None and error > self.error) or (
            self.snr_db is not None and difference.snr_db < self.snr_db
        )

    def __str__(self) -> str:
        bounds = [
            *([] if self.error is None else [f"every error is at most {self.error:g} (steps, if quantised)"]),
            *([] if self.snr_db is None else [f"every tensor keeps {self.snr_db:g} dB"]),
        ]
        return " and ".join(bounds) or f"integers are equal, and floats keep {FLOAT_SNR_DB:g} dB"


def judge(layers: list[Layer], unpaired: list[str], tolerance: Tolerance) -> Comparison:
    """By the layers alone."""
    layers = [layer._replace(differs=tolerance.is_exceeded(layer.accumulated)) for layer in layers]
    return conclude(layers, unpaired, str(tolerance), not any(layer.differs for layer in layers))


def conclude(
    layers: list[Layer],
    unpaired: list[str],
    criterion: str,
    passed: bool,
    blamed: tuple[Layer, str] | None = None,
) -> Comparison:
    first = next((layer for layer in layers if layer.differs), None)
    if blamed:
        worst: Layer | None = next(layer for layer in layers if layer.label == blamed[0].label)
    else:
        worst = min((x for x in layers if x.fault or x.accumulated.max_error), key=innocence, default=None)
    blame = blamed[1] if blamed else worst and _blame(worst)
    found = Comparison(passed, criterion, first, worst, layers, unpaired)
    return found._replace(outcome="passed" if passed else "failed", blame=blame)


def innocence(layer: Layer) -> tuple[bool, bool, bool, float]:
    """By evidence, strongest first: a contradicted scale, failing the test, and an error in isolation."""
    is_measured = layer.isolated is not None and layer.isolated.max_error > 0
    return layer.fault is None, not layer.differs, not is_measured, layer.own_snr_db


def _blame(worst: Layer) -> str:
    among = "the layers that differ" if worst.differs else "all layers"
    if worst.fault:
        return f"{worst.fault}; it keeps {worst.own_snr_db:.1f} dB on its own"
    if worst.isolated and worst.isolated.max_error:
        return f"it keeps {worst.own_snr_db:.1f} dB on its own, the least of {among}"
    return f"it keeps {worst.accumulated.snr_db:.1f} dB; no layer shows an error of its own"
