"""How a comparison is judged."""

from typing import NamedTuple

from tflrun.tools.comparison.result import Comparison, Layer

# With no tolerance given. A sound quantised layer keeps more than the first even on noise, and one whose
# values are halved keeps 6 dB. Float kernels that only sum in another order keep more than the second.
QUANTIZED_SNR_DB = 8.0
FLOAT_SNR_DB = 60.0


class Tolerance(NamedTuple):
    error: float | None
    snr_db: float | None
    is_lossy: bool  # one side is quantised where the other is not

    def is_exceeded(self, layer: Layer) -> bool:
        total = layer.accumulated
        if self.error is not None or self.snr_db is not None:
            error = total.max_error if total.max_steps is None else total.max_steps
            return (self.error is not None and error > self.error) or (
                self.snr_db is not None and total.snr_db < self.snr_db
            )
        if self.is_lossy:
            is_noisy = layer.own_snr_db < QUANTIZED_SNR_DB and (layer.isolated or total).differing > 0
            return is_noisy or layer.fault is not None
        return total.snr_db < FLOAT_SNR_DB if total.max_steps is None else total.differing > 0

    def __str__(self) -> str:
        bounds = [
            *([] if self.error is None else [f"every error is at most {self.error:g} (steps, if quantised)"]),
            *([] if self.snr_db is None else [f"every tensor keeps {self.snr_db:g} dB"]),
        ]
        if bounds:
            return " and ".join(bounds)
        if self.is_lossy:
            return f"every layer on its own keeps {QUANTIZED_SNR_DB:g} dB, and no scale is contradicted"
        return f"integers are equal, and floats keep {FLOAT_SNR_DB:g} dB"


def judge(layers: list[Layer], unpaired: list[str], tolerance: Tolerance) -> Comparison:
    layers = [layer._replace(differs=tolerance.is_exceeded(layer)) for layer in layers]
    first = next((layer for layer in layers if layer.differs), None)
    suspects = [layer for layer in layers if layer.fault or layer.accumulated.max_error]
    worst = min(suspects, key=innocence, default=None)
    found = Comparison(first is None, str(tolerance), first, worst, layers, unpaired)
    return found._replace(outcome="failed" if first else "passed")


def innocence(layer: Layer) -> tuple[bool, bool, bool, float]:
    """By evidence, strongest first: a contradicted scale, failing the test, and an error in isolation."""
    is_measured = layer.isolated is not None and layer.isolated.max_error > 0
    return layer.fault is None, not layer.differs, not is_measured, layer.own_snr_db
