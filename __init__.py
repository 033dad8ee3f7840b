"""A small Python interpreter for .tflite models, bit-exact with TFLite Micro."""

__version__ = "0.1.0"
