"""Questions about a model, answered as plain data. Each name is imported when it is first used."""

from importlib import import_module
from typing import Any

_MODULES = {
    "check_micro": "micro",
    "fix_model": "fix",
    "memory_report": "memory",
    "shrink_model": "shrink",
    "quantize_model": "quantize",
    "open_model": "data.c_arrays",
    "Preparation": "data.preparation",
    "prepare_inputs": "data.samples",
    "Samples": "data.samples",
    "run_model": "run",
    "run_samples": "run",
    "run_to_sound": "run",
    "inspect_model": "inspect",
    "profile_model": "profile",
    "profile_on_target": "emulation",
    "diff_models": "diff",
    "diff_runtime": "diff",
    "evaluate_model": "evaluate",
    "compile_model": "compile",
    "evaluate_models": "evaluate",
    "export_model": "export",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)
