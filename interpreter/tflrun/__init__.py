"""Run TFLite and Circle models: bit-exact, traceable and fast."""

from tflrun.model import Model, load_model

__all__ = ["Model", "load_model"]
