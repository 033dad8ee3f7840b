"""From a float model and some samples to a full-integer model. `pipeline` lists the steps."""

from .pipeline import Quantized, quantize_model

__all__ = ["Quantized", "quantize_model"]
