"""Tracers: stand-ins for arrays, which write down what a formula does to them, by NumPy's typing rules."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from ...scalars import Value
from ...view import DType, Shape, View
from .nest import Code

BOOL = np.dtype(np.bool_)
COMPARISONS = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}
DIRECT = {  # the ufuncs that are one instruction, by the kind of their operands
    "b": {"bitwise_and", "bitwise_or", "bitwise_xor", "maximum", "minimum", *COMPARISONS},
    "f": {"add", "subtract", "multiply", "divide", "maximum", "minimum", "negative", "absolute", "copysign"}
    | {"sqrt", "floor", "ceil", "trunc", "rint", *COMPARISONS},
}
DIRECT["i"] = DIRECT["u"] = DIRECT["b"] | {"add", "subtract", "multiply"}

Recipes: TypeAlias = dict[str, Callable[..., Value]]

RECIPES: Recipes = {}
"""Other ufuncs and the scalar primitives, in terms of the direct ones; the files of recipes fill it."""


class UntraceableError(Exception):
    """Machine code has no such type or function, so the step runs on NumPy."""


def recipe(function: Callable[..., Value]) -> Callable[..., Value]:
    RECIPES[function.__name__] = function
    return function


def require(condition: bool) -> None:
    if not condition:
        raise UntraceableError


def traceable(dtype: DTypeLike) -> DType:
    dtype = np.dtype(dtype)
    if dtype.kind not in DIRECT or dtype.char in "eg":  # float16 and long double
        raise UntraceableError(dtype)
    return dtype


class Trace(Code):
    """The code of one formula, over a nest of `shape`."""

    def __init__(self, shape: Shape, recipes: Recipes | None = None) -> None:
        """A target's own `recipes` are tried before the usual recipes and instructions."""
        super().__init__()
        self.shape, self._recipes = shape, recipes or {}

    def try_own(self, name: str, *args: Value, **options: Value) -> Value:
        return self._recipes[name](*args, **options) if name in self._recipes else NotImplemented

    def emit(self, op: str, dtype: DTypeLike, *operands: Tracer, detail: Any = None) -> Tracer:
        args, dtype = tuple([operand.position for operand in operands]), traceable(dtype)
        return Tracer(self, self.add(op, dtype, args, detail), dtype)

    def load(self, view: View) -> Tracer:
        return self.emit("load", view.dtype, detail=view.broadcast_to(self.shape))

    def operand(self, view: View) -> Value:
        """What a formula is given. A constant stays an array, so that NumPy works out what depends on it."""
        return view.compact().array() if view.is_constant else self.load(view)

    def store(self, value: Value, view: View) -> None:
        self.emit("store", view.dtype, self.lift(value, view.dtype), detail=view)

    def lift(self, value: Value, dtype: DTypeLike) -> Tracer:
        """A scalar goes into the code. An array is loaded, so that code can be shared between layers."""
        if isinstance(value, Tracer):
            return value.astype(dtype)
        if isinstance(value, np.ndarray):
            return self.load(View.of(value.astype(dtype, copy=False)))
        return self.emit("constant", dtype, detail=np.asarray(value).astype(dtype).tobytes())


class Tracer(NDArrayOperatorsMixin):
    __slots__ = ("dtype", "position", "trace")

    def __init__(self, trace: Trace, position: int, dtype: DType) -> None:
        self.trace, self.position, self.dtype = trace, position, dtype

    def apply(self, op: str, *others: Value, dtype: DTypeLike | None = None, detail: Any = None) -> Tracer:
        """One instruction on this value and others, which take its type."""
        operands = [self.trace.lift(other, self.dtype) for other in others]
        return self.trace.emit(op, self.dtype if dtype is None else dtype, self, *operands, detail=detail)

    def astype(self, dtype: DTypeLike, copy: bool = True) -> Tracer:
        dtype = np.dtype(dtype)
        if dtype == self.dtype:
            return self
        if dtype == BOOL:
            return self.apply("not_equal", 0, dtype=BOOL)
        if self.dtype.kind == "f" and dtype.kind in "iu":
            own = self.trace.try_own("saturate", self, dtype)
            saturated: Tracer = RECIPES["saturate"](self, dtype) if own is NotImplemented else own
            return saturated
        source = self.trace.instructions[self.position]
        if source.op == "cast":  # skip a widening that is undone or redone
            original = Tracer(self.trace, source.args[0], self.trace.instructions[source.args[0]].dtype)
            if self.dtype.kind in "iu" and np.can_cast(original.dtype, self.dtype):
                return original.astype(dtype)
        return self.apply("cast", dtype=dtype)

    def view(self, dtype: DTypeLike) -> Tracer:
        if np.dtype(dtype).itemsize != self.dtype.itemsize or BOOL in (self.dtype, dtype):
            raise UntraceableError(dtype)
        return self.apply("bitcast", dtype=dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Value, **options: Any) -> Value:
        if method != "__call__" or options or ufunc.nout != 1:
            raise UntraceableError(ufunc)
        name = ufunc.__name__
        *types, result = ufunc.resolve_dtypes((*map(_type_of, inputs), None))
        if name in COMPARISONS and not all(map(_fits, inputs, types)):
            types = [np.dtype(np.int64)] * 2
        if name in DIRECT[traceable(types[0]).kind] and len(set(types)) == 1:
            operands = list(map(self.trace.lift, inputs, types))
            own = self.trace.try_own(name, *operands)
            return self.trace.emit(name, result, *operands) if own is NotImplemented else own
        if name not in RECIPES:
            raise UntraceableError(ufunc)
        first, *others = inputs
        others = [
            x.astype(t) if isinstance(x, Tracer) else np.asarray(x, t)[()]
            for x, t in zip(others, types[1:], strict=True)
        ]
        return RECIPES[name](self.trace.lift(first, types[0]), *others)

    def __array_function__(self, function: Any, _: Any, args: Any, options: Any) -> Value:
        if function is np.where and len(args) == 3:
            dtype = np.result_type(*(getattr(choice, "dtype", choice) for choice in args[1:]))
            return self.trace.emit("where", dtype, *map(self.trace.lift, args, (BOOL, dtype, dtype)))
        if function is np.clip and len(args) == 3:
            x, low, high = args
            if low is not None and (_fits(low, x.dtype) or low > 0):
                x = np.maximum(x, low)
            return np.minimum(x, high) if high is not None and (_fits(high, x.dtype) or high < 0) else x
        raise UntraceableError(function)

    def __scalar_primitive__(self, definition: Callable[..., Value], *args: Value, **options: Value) -> Value:
        value = self.trace.try_own(definition.__name__, *args, **options)
        if value is NotImplemented:
            value = RECIPES[definition.__name__](*args, **options)
        return definition(*args, **options) if value is NotImplemented else value

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise UntraceableError("an array")

    def __bool__(self) -> bool:
        raise UntraceableError("a branch")

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name) if name.startswith("_") else UntraceableError(name)


def _type_of(value: Value) -> Any:
    """Python's numbers have no type of their own: they take the other operand's."""
    return type(value) if type(value) in (int, float, complex) else getattr(value, "dtype", BOOL)


def _fits(value: Value, dtype: DType) -> bool:
    if type(value) is not int or dtype.kind not in "iu":
        return True
    lowest = -(1 << 8 * dtype.itemsize - 1) if dtype.kind == "i" else 0
    return bool(0 <= value - lowest < 1 << 8 * dtype.itemsize)
