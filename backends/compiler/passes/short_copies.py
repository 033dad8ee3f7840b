"""Merging copies that each write a few bytes of every pixel, as padding or joining a short last axis does.

Alone, each stores scattered bytes. Together they shuffle whole vectors. The merged nest takes a pixel's bytes
as one element, of NumPy's type `V<bytes>`.
"""

import dataclasses
import itertools
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from ...steps import Step
from ...view import View
from ..ir.access import lane_offsets
from ..ir.nest import Code, Nest

MOST_BYTES = 128  # of a pixel
FEWEST_PIXELS = 64


class _Copy(NamedTuple):
    """Its views have one cell for each pixel, and are of the pixel's first byte."""

    source: View
    target: View
    places: dict[int, int]  # for each byte that it writes, the one that it reads; both in the first pixel


def merge_short_copies(steps: Sequence[Step]) -> list[Step]:
    """A pixel is the last axis of a tensor or, where that merges nothing, as many last axes as are short."""
    return _merge(_merge(steps, most_axes=1), most_axes=MOST_BYTES)


def _merge(steps: Sequence[Step], most_axes: int) -> list[Step]:
    result: list[Step] = []
    with_copies = ((step, _short_copies(step, most_axes)) for step in steps)
    for pixels, pairs in itertools.groupby(with_copies, _pixels_written):
        run, by_step = zip(*pairs, strict=True)
        copies = list(itertools.chain(*by_step))
        origins = tuple({origin: None for step in run for origin in step.origins})
        merged = _merged(copies, origins) if pixels and len(copies) > 1 else None
        result += [merged] if merged else run
    return result


def _pixels_written(pair: tuple[Step, Sequence[_Copy]]) -> View | None:
    targets = {copy.target for copy in pair[1]}
    return targets.pop() if len(targets) == 1 else None


def _short_copies(step: Step, most_axes: int) -> list[_Copy]:
    """One for each of a nest's stores, if that is all that it does."""
    if not isinstance(step, Nest) or any(i.op not in ("load", "store") for i in step.code):
        return []
    code = step.coalesced().code
    copies = [_short_copy(code[i.args[0]].detail, i.detail, most_axes) for i in code if i.op == "store"]
    return list(filter(None, copies)) if all(copies) else []


def _short_copy(source: View, target: View, most_axes: int) -> _Copy | None:
    extents = [abs(stride) * size for stride, size in zip(target.strides, target.shape, strict=True)]
    short = list(itertools.takewhile(lambda extent: extent <= MOST_BYTES, extents[::-1][:most_axes]))
    outer = target.ndim - len(short)
    is_long = target.strides[outer - 1 : outer] == (target.dtype.itemsize,)  # it is fast as it is
    if source.shifts or target.shifts or is_long or math.prod(target.shape[:outer]) < FEWEST_PIXELS:
        return None
    (source, read), (target, written) = _by_pixel(source, outer), _by_pixel(target, outer)
    return _Copy(source, target, dict(zip(written, read, strict=True)))


def _by_pixel(view: View, outer: int) -> tuple[View, list[int]]:
    """A view of the outer axes alone, and the offsets of the first pixel's bytes."""
    offsets = lane_offsets((*view.shape[outer:], view.dtype.itemsize), (*view.strides[outer:], 1))
    pixels = view[(..., *[0] * (view.ndim - outer))]
    return _elements(pixels, range(1)), [view.offset + offset for offset in offsets]


def _elements(view: View, span: range) -> View:
    return dataclasses.replace(view, dtype=np.dtype(f"V{len(span)}"), offset=span.start)


def _merged(copies: Sequence[_Copy], origins: tuple[Hashable, ...]) -> Nest | None:
    target = copies[0].target
    found: dict[int, tuple[View, int]] = {}  # where each byte that is written comes from
    for source, _, places in copies:
        if source == target and found.keys() >= set(places.values()):  # a mirror copies its own cells
            found |= {written: found[read] for written, read in places.items()}
        elif source.buffer is not target.buffer:
            found |= {written: (source, read) for written, read in places.items()}
        else:
            return None
    sources = list(dict.fromkeys(source for source, _ in found.values()))
    spans = [_span([at for other, at in found.values() if other == source]) for source in sources]
    written = _span(list(found))
    has_gaps, overlaps = len(found) < len(written), len(written) > min(map(abs, target.strides))
    if has_gaps or overlaps or max(map(len, [written, *spans])) > MOST_BYTES:
        return None

    code, out = Code(), _elements(target, written)
    loads = tuple(code.add("load", view.dtype, (), view) for view in map(_elements, sources, spans))
    numbered = [(sources.index(source), at) for source, at in map(found.__getitem__, written)]
    picks = tuple((number, at - spans[number].start) for number, at in numbered)
    code.add("store", out.dtype, (code.add("assemble", out.dtype, loads, picks),), out)
    return Nest.of(code.instructions, out.ndim, origins)


def _span(places: Sequence[int]) -> range:
    return range(min(places), max(places) + 1)
