"""Compiling a program for this machine, or finding the result in the cache.

Schedules and machine code are cached for every program, by its kernels. A whole build can be cached too,
by a fingerprint of the steps. That skips all of the compiler, but the entry holds the packed weights,
encrypted by that fingerprint.
"""

import contextlib
import hashlib
import io
import marshal
import pickle
from collections.abc import Collection, Sequence
from types import FunctionType
from typing import Any, NamedTuple, cast

from ..compiler.ir.kernel import Call, Kernel, Outline, Schedule
from ..compiler.targets import InstructionSet, Target
from ..layout import Layout
from ..steps import PythonStep, Step
from ..view import Buffer
from . import cache

# The packages whose functions and classes the cache's key covers, by their versions or their files.
KNOWN_CODE = *(f"minirt.{layer}." for layer in cache.LAYERS), "numpy.", "builtins.", "functools.", "copyreg."
UNPICKLABLE = pickle.PicklingError, TypeError, AttributeError, ValueError, RecursionError


class Build(NamedTuple):
    steps: list[Step]
    layout: Layout
    objects: cache.Parts  # they define `kernel0`, `kernel1`... in the order of `distinct_kernels`


def distinct_kernels(steps: Sequence[Step]) -> list[Kernel]:
    return list(dict.fromkeys(step.kernel for step in steps if isinstance(step, Call)))


def build(steps: Sequence[Step], live_out: Collection[Buffer], target: Target, threads: int) -> Build:
    from ..compiler.host_pipeline import compile_steps  # here, since a cached build needs no compiler

    steps, layout = compile_steps(steps, live_out, target.isa, threads, _cached_schedules)
    kernels = distinct_kernels(steps)

    def generate() -> cache.Parts:
        from .generator import kernel_objects

        return kernel_objects(target, kernels)

    return Build(steps, layout, cache.cached(f"{target} {_describe(kernels)}", generate))


def cached_build(steps: Sequence[Step], live_out: Collection[Buffer], target: Target, threads: int) -> Build:
    """Like `build`. The entry names the given steps and buffers by their number, and holds all others."""
    fingerprint = _Fingerprint()
    try:
        description = f"{target} {threads} {fingerprint.of((steps, list(live_out)))}"
    except UNPICKLABLE:
        return build(steps, live_out, target, threads)
    given = [*steps, *fingerprint.buffers]
    if entry := cache.read(description):
        return cast(Build, _BuildReader(entry, given).load())
    built = build(steps, live_out, target, threads)
    with contextlib.suppress(*UNPICKLABLE):
        cache.write(description, _BuildWriter(given).parts(built))
    return built


def _cached_schedules(outlines: Sequence[Outline], isa: InstructionSet) -> list[Schedule]:
    from ..compiler.schedule.vector_tiles import schedule_all

    def search() -> cache.Parts:
        return [pickle.dumps(schedule_all(outlines, isa))]

    return list(pickle.loads(cache.cached(f"{isa} {_describe(outlines)}", search)[0]))


def _describe(value: Sequence[Kernel | Outline]) -> str:
    """Equal values give the same text, whereas their pickles depend on which objects they share."""
    import json

    return json.dumps(value, default=lambda part: part.hex() if isinstance(part, bytes) else part.str)


class _Fingerprint(pickle.Pickler):
    """Hashes all that decides what steps compile to: their views, constants and formulas."""

    def __init__(self) -> None:
        self.buffers: list[Buffer] = []
        self._stream, self._digest = io.BytesIO(), hashlib.sha256()
        super().__init__(self._stream, protocol=5, buffer_callback=self._digest.update)

    def of(self, value: object) -> str:
        self.dump(value)
        return f"{self._digest.hexdigest()} {hashlib.sha256(self._stream.getvalue()).hexdigest()}"

    def reducer_override(self, value: Any) -> Any:
        """Pickle only what matters of an object. It poses as a list's state, as nothing ever loads it."""
        if isinstance(value, Buffer):
            self.buffers.append(value)
            is_scratch, contents = value.storage is None, value.storage if value.constant else None
            return list, (), (value.nbytes, value.constant, value.mutable, is_scratch, contents)
        if isinstance(value, PythonStep):  # its function is called, not compiled
            return list, (), (value.outputs, value.inputs, value.origins)
        if isinstance(value, FunctionType | type) and not f"{value.__module__}.".startswith(KNOWN_CODE):
            raise pickle.PicklingError(f"{value} is a user's, and may change or read globals that do")
        if isinstance(value, FunctionType) and value.__module__.startswith("minirt."):
            captured = [cell.cell_contents for cell in value.__closure__ or ()]
            code = marshal.dumps(value.__code__, 2)  # later versions depend on reference counts
            return list, (), (code, value.__defaults__, value.__kwdefaults__, captured)
        return NotImplemented


class _BuildWriter(pickle.Pickler):
    """Each array is a part of its own, so that loading it makes no copy and keeps it aligned."""

    def __init__(self, given: Sequence[object]) -> None:
        self._numbers = {id(thing): number for number, thing in enumerate(given)}
        self._stream, self._arrays = io.BytesIO(), list[pickle.PickleBuffer]()
        super().__init__(self._stream, protocol=5, buffer_callback=self._arrays.append)

    def parts(self, built: Build) -> cache.Parts:
        self.dump(built._replace(objects=list(map(bytes, built.objects))))  # memory views do not pickle
        return [self._stream.getvalue(), *(array.raw() for array in self._arrays)]

    def persistent_id(self, thing: object) -> int | None:
        return self._numbers.get(id(thing))


class _BuildReader(pickle.Unpickler):
    def __init__(self, entry: cache.Parts, given: Sequence[object]) -> None:
        super().__init__(io.BytesIO(entry[0]), buffers=entry[1:])
        self._given = given

    def persistent_load(self, number: int) -> object:
        return self._given[number]
