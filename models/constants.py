"""Turning the Python numbers and arrays among an operator's inputs into constants."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..ops import Registration
from ..schema import ModelError
from .values import TensorRef

_CODE_TYPES = (np.int8, np.uint8, np.int16)
_PRECISION = 0.01  # an error of this size in a factor moves an 8-bit product by about one code
_EXACT = 1e-6  # scales are stored as float32, so smaller relative errors mean nothing


class Constant(NamedTuple):
    values: np.ndarray
    quantization: Any = None


def as_array(values: Any) -> np.ndarray:
    """An array keeps its type, and Python's numbers take 32 bits."""
    array = np.asarray(values)
    if _has_type(values):
        return array
    if not array.size or (array.dtype.kind == "i" and np.array_equal(array, array.astype(np.int32))):
        return array.astype(np.int32)
    if array.dtype.kind in "SU":
        return np.array(values, object)  # NumPy's own strings lose their trailing zero bytes
    return array.astype({"f": np.float32, "c": np.complex64}.get(array.dtype.kind, array.dtype))


def data_constant(given: Any, position: int, like: TensorRef, operator: Registration) -> Constant:
    """Values that an operator combines with `like`. An array of that tensor's own type holds its codes."""
    array = np.asarray(given)
    if like.dtype.hasobject:
        return Constant(as_array(given))
    if not (operator.broadcasts or array.ndim or like.is_dynamic or like.spec.shape_signature):
        array = np.full(like.shape, array)
    if like.quantization and like.dtype in _CODE_TYPES and operator.scales != "ignored" and _is_real(given):
        return _quantized(array.astype(np.float64), position, like, operator)
    if _has_type(given):
        return Constant(array, like.quantization if array.dtype == like.dtype else None)
    with np.errstate(invalid="ignore"):
        cast = array.astype(like.dtype)
    if like.dtype.kind in "iub" and not np.array_equal(cast, array):
        raise ModelError(f"{given} does not fit the type of {like}")
    return Constant(cast, like.quantization)


def bias_constant(given: Any, x: TensorRef, weights: TensorRef) -> Constant:
    """A layer's bias, whose scale is the product of the input's and the weights'."""
    if x.quantization is None:
        return Constant(np.asarray(given, None if _has_type(given) else np.float32))
    scales = x.quantization[0] * weights.trials[0].scales.astype(np.float64)
    if not _is_real(given):
        return Constant(np.asarray(given), (scales, 0))
    limits = np.iinfo(np.int64) if x.dtype == np.int16 else np.iinfo(np.int32)
    if scales.size not in (1, np.size(given)):
        raise ModelError(f"the bias has {np.size(given)} values, but {weights} has {scales.size} scales")
    codes = np.round(np.asarray(given) / scales)
    if not (np.abs(codes) < limits.max).all():
        raise ModelError(f"the bias does not fit in {limits.dtype} at the scales of {x} and {weights}")
    return Constant(codes.astype(limits.dtype), (scales, 0))


def _has_type(given: Any) -> bool:
    return isinstance(given, np.ndarray | np.generic)


def _is_real(given: Any) -> bool:
    """Python's numbers and NumPy's floats are real values. NumPy's integers are codes."""
    return np.asarray(given).dtype.kind in ("f" if _has_type(given) else "iuf")


def _quantized(values: np.ndarray, position: int, like: TensorRef, operator: Registration) -> Constant:
    """Real values as codes, in a quantization that the operator can use."""
    assert like.quantization
    if not np.isfinite(values).all():
        raise ModelError(f"{operator.name}: values given with {like} must be finite, as it is quantized")
    are_weights = operator.weights and position == operator.weights.input
    limits = np.iinfo("int8" if are_weights and like.dtype == np.int16 else str(like.dtype))
    if compare := operator.comparison:
        test = compare if position else lambda x, threshold: compare(threshold, x)
        if (thresholds := _thresholds(values, like.quantization, limits, test)) is not None:
            return Constant(thresholds, like.quantization)
        if limits.bits > 8:  # other runtimes compare int16 codes without their scales
            raise ModelError(f"{operator.name}: {like} would always get the same answer against {values}")
    distinct = np.unique(values)

    def codes(reals: np.ndarray, scale: float, zero_point: int) -> np.ndarray:
        return np.asarray(np.clip(np.round(reals / scale) + zero_point, limits.min, limits.max))

    def stored(scale: float, zero_point: int) -> np.ndarray:
        return np.asarray((codes(distinct, scale, zero_point) - zero_point) * scale)

    best, half_step = like.quantization, like.quantization[0] / 2
    if operator.scales in ("shared", "kept"):
        tolerance = np.full(distinct.shape, half_step * (1 + _EXACT))
        advice = "the operator needs them in that tensor's own quantization, so give it a wider range"
    else:
        exact = _EXACT * np.abs(distinct).max(initial=0)  # among exact candidates, the first wins
        candidates = [best, *_quantizations(distinct, limits)]
        best = min(candidates, key=lambda each: np.abs(stored(*each) - distinct).max(initial=exact))
        harmless = {"multiplied": _PRECISION, "divided": 0.0}.get(operator.scales, half_step)
        tolerance = np.maximum(_PRECISION * np.abs(distinct), harmless)
        advice = f"no {limits.dtype} scale holds them all, so round them yourself with constant()"
    if (wrong := np.abs(stored(*best) - distinct) > tolerance).any():
        change = f"{distinct[wrong][0]:g} would become {stored(*best)[wrong][0]:g}"
        raise ModelError(f"{operator.name}: of the values given with {like}, {change}; {advice}")
    return Constant(codes(values, *best).astype(limits.dtype), best)


def _thresholds(
    values: np.ndarray, quantization: tuple[float, int], limits: np.iinfo, test: Callable[[Any, Any], Any]
) -> np.ndarray | None:
    """The codes that `test(code, threshold)` cannot tell from these real values, if there are any."""
    steps = values / quantization[0]
    exact = np.where(np.isclose(steps, np.round(steps), _EXACT, 0), np.round(steps), steps) + quantization[1]
    below, above = (np.clip(rounded(exact), limits.min, limits.max) for rounded in (np.floor, np.ceil))

    def agrees(threshold: np.ndarray) -> Any:
        return np.all([test(code, threshold) == test(code, exact) for code in (below, above)], axis=0)

    chosen = np.where(agrees(below), below, above)
    return chosen.astype(limits.dtype) if agrees(chosen).all() else None


def _quantizations(values: np.ndarray, limits: np.iinfo) -> list[tuple[float, int]]:
    """Scales and zero points whose range covers the values. Those of int16 must be symmetric."""
    low, high = float(values.min(initial=0)), float(values.max(initial=0))
    if not np.finfo(np.float32).tiny * 2**16 < high - low < np.finfo(np.float32).max:
        return []
    middle = (limits.min + limits.max + 1) // 2
    found = [(max(high, -low) / (limits.max - middle), middle)]
    if limits.bits == 8:
        # Fewer steps may hit a few values exactly, as 3 steps do [1, 2, 3].
        counts = range(255, 0, -1) if values.size <= 256 else [255]
        found += [(scale := (high - low) / count, limits.min + round(-low / scale)) for count in counts]
    return found
