"""LiteRT's newer Python API, as a thin layer over the interpreter."""

from .buffers import TensorBuffer
from .model import CompiledModel
from .options import (
    CpuKernelMode,
    CpuOptions,
    Environment,
    EnvironmentOptions,
    GpuOptions,
    HardwareAccelerator,
    LogSeverity,
    Options,
)

__all__ = [
    "CompiledModel",
    "CpuKernelMode",
    "CpuOptions",
    "Environment",
    "EnvironmentOptions",
    "GpuOptions",
    "HardwareAccelerator",
    "LogSeverity",
    "Options",
    "TensorBuffer",
]
