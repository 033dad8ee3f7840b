"""A small Python interpreter for .tflite models, bit-exact with TFLite Micro."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .interpreter import (
        Delegate,
        Interpreter,
        InterpreterWithCustomOps,
        OpResolverType,
        SignatureRunner,
        load_delegate,
    )
    from .interpreter.compiled_model import (
        CompiledModel,
        CpuKernelMode,
        CpuOptions,
        Environment,
        EnvironmentOptions,
        GpuOptions,
        HardwareAccelerator,
        LogSeverity,
        Options,
        TensorBuffer,
    )
    from .models import Builder, cut, drop_unused, expose, replace_operators, with_batch_size
    from .ops import Limits, custom_operator, register_operator
    from .schema import ModelError, load, save

__version__ = "0.1.0"
__all__ = [
    "Builder",
    "CompiledModel",
    "CpuKernelMode",
    "CpuOptions",
    "Delegate",
    "Environment",
    "EnvironmentOptions",
    "GpuOptions",
    "HardwareAccelerator",
    "Interpreter",
    "InterpreterWithCustomOps",
    "Limits",
    "LogSeverity",
    "ModelError",
    "OpResolverType",
    "Options",
    "SignatureRunner",
    "TensorBuffer",
    "custom_operator",
    "cut",
    "drop_unused",
    "expose",
    "load",
    "load_delegate",
    "register_operator",
    "replace_operators",
    "save",
    "with_batch_size",
]

# Imported on first use, so that a program pays only for what it calls.
_HOMES = {
    **dict.fromkeys(("Interpreter", "InterpreterWithCustomOps", "SignatureRunner"), "interpreter"),
    **dict.fromkeys(("Delegate", "OpResolverType", "load_delegate"), "interpreter"),
    **dict.fromkeys(("CompiledModel", "TensorBuffer", "HardwareAccelerator"), "interpreter.compiled_model"),
    **dict.fromkeys(("Options", "CpuOptions", "CpuKernelMode", "GpuOptions"), "interpreter.compiled_model"),
    **dict.fromkeys(("Environment", "EnvironmentOptions", "LogSeverity"), "interpreter.compiled_model"),
    **dict.fromkeys(("Limits", "custom_operator", "register_operator"), "ops"),
    **dict.fromkeys(("ModelError", "load", "save"), "schema"),
    **dict.fromkeys(("Builder", "cut", "drop_unused", "expose"), "models"),
    **dict.fromkeys(("replace_operators", "with_batch_size"), "models"),
}


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
