"""What a script may pass to a `CompiledModel`. Only the accelerators and the thread count have an effect."""

import enum
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Self


class HardwareAccelerator(enum.IntFlag):
    """Where a model may run. A combination must include the CPU."""

    CPU = 1
    GPU = 2
    NPU = 4


class CpuKernelMode(enum.IntEnum):
    DELEGATE = 0
    XNNPACK = 0
    REFERENCE = 1
    BUILTIN = 2


class LogSeverity(enum.IntEnum):
    DEBUG = -1
    VERBOSE = 0
    INFO = 1
    WARNING = 2
    ERROR = 3
    SILENT = 4


@dataclass
class CpuOptions:
    num_threads: int = 0  # 0 leaves the choice to the interpreter
    kernel_mode: CpuKernelMode | None = None
    enable_ynnpack: bool = False
    xnnpack_flags: int | None = None
    xnnpack_weight_cache_path: str = ""


class GpuOptions(SimpleNamespace):
    """Takes any keywords."""


class EnvironmentOptions(SimpleNamespace):
    """Takes any keywords."""


class Options:
    """The options of one model, with a group for each kind of hardware."""

    def __init__(
        self,
        hardware_accelerators: HardwareAccelerator = HardwareAccelerator.CPU,
        cpu_options: CpuOptions | None = None,
        gpu_options: GpuOptions | None = None,
    ) -> None:
        self.hardware_accelerators = hardware_accelerators
        self.cpu_options, self.gpu_options = cpu_options or CpuOptions(), gpu_options or GpuOptions()

    @classmethod
    def create(cls) -> Self:
        return cls()


class Closable:
    """An object that a `with` block closes."""

    def close(self) -> None:
        """Release what it holds."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Environment(Closable):
    """Where LiteRT keeps the libraries that its models share. minirt loads none."""

    def __init__(self, options: EnvironmentOptions) -> None:
        self.options = options

    @classmethod
    def create(cls, options: EnvironmentOptions | str | None = None, **keywords: Any) -> Self:
        """A string is the `runtime_path`."""
        if isinstance(options, str):
            options = EnvironmentOptions(runtime_path=options, **keywords)
        return cls(options or EnvironmentOptions(**keywords))
