"""LLVM vectors: their types, shuffles, and moving them to and from scattered places in memory."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir

from ...view import DType
from ..ir.access import runs
from .lines import Line, LineBuilder

Vector: TypeAlias = Any
"""An llvmlite value."""

BIT, BYTE, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
POINTER = ir.PointerType()


@functools.cache
def stored_type(dtype: DType) -> Any:
    if dtype.kind == "f":
        return ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    return ir.IntType(8 * dtype.itemsize)


@functools.cache
def vector_type(element: Any, lanes: int) -> Any:
    """With no lanes, the scalar type."""
    return ir.VectorType(element, lanes) if lanes else element


@functools.cache
def value_type(dtype: DType, lanes: int) -> Any:
    return vector_type(BIT if dtype.kind == "b" else stored_type(dtype), lanes)


@functools.lru_cache(maxsize=4096)
def integer(value: int, kind: Any = I64) -> Vector:
    return ir.Constant(kind, value)


@functools.lru_cache(maxsize=4096)
def integers(values: tuple[int, ...], kind: Any = I32) -> Vector:
    element, is_splat = str(kind), len(set(values)) == 1
    lanes = ", ".join([f"{element} {value:d}" for value in values[: 1 if is_splat else None]])
    return Line(vector_type(kind, len(values)), f"splat ({lanes})" if is_splat else f"<{lanes}>")


@functools.lru_cache(maxsize=4096)
def constant(data: bytes, dtype: DType, lanes: int) -> Vector:
    value = np.frombuffer(data, dtype)[0].item()
    if lanes and dtype.kind != "f":
        return integers((int(value),) * lanes, value_type(dtype, 0))
    scalar = ir.Constant(value_type(dtype, 0), value if dtype.kind == "f" else int(value))
    return ir.Constant(value_type(dtype, lanes), [scalar] * lanes) if lanes else scalar


@functools.cache
def undefined(kind: Any) -> Vector:
    return Line(kind, "undef")


def as_numeric_lanes(offsets: tuple[int, ...], dtype: DType) -> tuple[tuple[int, ...], DType]:
    """An element of NumPy's type `V<bytes>` takes a lane for each of its bytes."""
    if dtype.kind != "V":
        return offsets, dtype
    return tuple([offset + byte for offset in offsets for byte in range(dtype.itemsize)]), np.dtype(np.uint8)


class VectorBuilder(LineBuilder):
    """llvmlite's builder, with the larger steps that kernels are made of."""

    def __init__(self, block: Any, word_bytes: int = 8) -> None:
        super().__init__(block)
        self.word_type = ir.IntType(8 * word_bytes)

    def index(self, value: int) -> Vector:
        """A count or an offset, as wide as a pointer."""
        return integer(value, self.word_type)

    def repeat(
        self,
        begin: Vector,
        end: Vector,
        body: Callable[..., Sequence[Vector]],
        carried: Sequence[Vector] = (),
        weight: int = 2,
    ) -> Sequence[Vector]:
        """A loop that runs at least once. `body(index, *carried)` gives the next turn's carried values."""
        before, top = self.block, self.append_basic_block()
        self.branch(top)
        self.position_at_end(top)
        values = [self.phi(first.type) for first in (begin, *carried)]
        results = body(*values)
        following = self.add(values[0], self.index(1), flags=("nuw", "nsw"))
        for phi, first, later in zip(values, (begin, *carried), (following, *results), strict=True):
            phi.add_incoming(first, before)
            phi.add_incoming(later, self.block)
        after = self.append_basic_block()
        branch = self.cbranch(self.icmp_signed("!=", following, end), top, after)
        # A loop that seems to run often has first claim on the registers, which carried values need.
        branch.set_weights([100 if carried else weight, 1])
        self.position_at_end(after)
        return results

    def at(self, pointer: Vector, offset: Vector) -> Vector:
        """A pointer moved by a number of bytes."""
        if isinstance(offset, int):
            return self.at(pointer, self.index(offset)) if offset else pointer
        return self.offset(pointer, offset, BYTE)

    def word(self, pointer: Vector, index: int, kind: Any = None) -> Vector:
        return self.load(self.at(pointer, self.word_type.width // 8 * index), typ=kind or self.word_type)

    def intrinsic(self, name: str, result: Any, *args: Vector) -> Vector:
        """Call one of LLVM's own functions; `{}` in its name stands for the result's type."""
        if "{}" in name:
            is_vector = isinstance(result, ir.VectorType)
            name = name.format(
                f"v{result.count}{result.element.intrinsic_name}" if is_vector else result.intrinsic_name
            )
        if name not in self.module.globals:
            ir.Function(self.module, ir.FunctionType(result, [arg.type for arg in args]), name)
        return self.call_by_name(name, result, args)

    def lanes(self, value: Vector) -> int:
        """0 for a scalar."""
        return int(getattr(value.type, "count", 0))

    def splat(self, value: int, like: Vector) -> Vector:
        """An integer in every lane of a vector of `like`'s type."""
        lanes = self.lanes(like)
        return integers((value,) * lanes, like.type.element) if lanes else integer(value, like.type)

    def literal(self, value: int, bits: int) -> Vector:
        return integer(value, ir.IntType(bits))

    def bytes_of(self, values: Sequence[int]) -> Vector:
        return integers(tuple(values), BYTE)

    def bits_of(self, floats: Vector) -> Vector:
        """A vector of float32 as int32."""
        return self.bitcast(floats, vector_type(I32, floats.type.count))

    def relane(self, vector: Vector, bits: int) -> Vector:
        """The same bits, in integer lanes of another width."""
        lanes = vector.type.count * vector.type.element.width // bits
        return self.bitcast(vector, vector_type(ir.IntType(bits), lanes))

    def extend(self, vector: Vector, bits: int) -> Vector:
        return self.sext(vector, vector_type(ir.IntType(bits), self.lanes(vector)))

    def narrowed(self, vector: Vector, bits: int, low: int, high: int) -> Vector:
        """Clamp signed lanes, and keep their low bits."""
        for name, bound in (("smax", low), ("smin", high)):
            vector = self.intrinsic(f"llvm.{name}.{{}}", vector.type, vector, self.splat(bound, vector))
        return self.trunc(vector, vector_type(ir.IntType(bits), vector.type.count))

    def add_saturated(self, vector: Vector, term: Vector) -> Vector:
        """Add the first lane of `term` to every lane."""
        return self.intrinsic(
            "llvm.sadd.sat.{}", vector.type, vector, self.pick(term, [0] * vector.type.count)
        )

    def absolute(self, vector: Vector) -> Vector:
        return self.intrinsic("llvm.abs.{}", vector.type, vector, integer(0, BIT))

    def in_halves(self, value: Vector, operation: Callable[[Any, Vector, Vector], Vector]) -> Vector:
        """Apply `operation(type, low, high)`, which takes and gives a 64-bit integer as a pair of words."""
        low, high = (self.trunc(half, I32) for half in (value, self.lshr(value, integer(32))))
        pair = operation(ir.LiteralStructType([I32, I32]), low, high)
        low, high = (self.zext(self.extract_value(pair, n), I64) for n in (0, 1))
        return self.or_(low, self.shl(high, integer(32)))

    def opaque(self, value: Vector) -> Vector:
        """The same value, which LLVM's analysis of loops does not see through."""
        return self.line(value.type, f"freeze {value.type} {value.get_reference()}")

    def fenced(self, words: Vector) -> Vector:
        """The same int32 lanes. LLVM combines no instruction before them with one after."""
        floats = self.bitcast(words, vector_type(ir.FloatType(), words.type.count))
        return self.bitcast(self.intrinsic("llvm.arithmetic.fence.{}", floats.type, floats), words.type)

    def pick(self, vector: Vector, lanes: Sequence[int], second: Vector = None) -> Vector:
        """Shuffle. Lanes past the end are those of `second`, or undefined."""
        if tuple(lanes) == tuple(range(vector.type.count)):
            return vector
        kind = vector_type(vector.type.element, len(lanes))
        return self.shuffle(vector, second or undefined(vector.type), integers(tuple(lanes)), kind)

    def widen(self, vector: Vector, count: int) -> Vector:
        return self.pick(vector, [min(lane, vector.type.count) for lane in range(count)])

    def join(self, vectors: Sequence[Vector]) -> Vector:
        """Concatenate vectors of one type, with undefined ones after them up to a power of two."""
        if len(vectors) == 1:
            return vectors[0]
        count = 2 * vectors[0].type.count
        pairs = [
            self.pick(one, range(count), two) for one, two in zip(vectors[::2], vectors[1::2], strict=False)
        ]
        return self.join([*pairs, self.widen(vectors[-1], count)] if len(vectors) % 2 else pairs)

    def mixed(self, vectors: Sequence[Vector], lanes: Sequence[tuple[int, int]], count: int) -> Vector:
        """Shuffle several vectors. Each of `lanes` is a vector's number and one of its lanes.

        It takes two registers of `count` lanes at a time. With more, LLVM would move each lane by itself.
        """
        results = []
        for start in range(0, len(lanes), count):
            wanted = lanes[start : start + count]
            result = undefined(vector_type(vectors[0].type.element, count))
            for number, first in dict.fromkeys((number, lane - lane % count) for number, lane in wanted):
                last, order = vectors[number].type.count, list(range(count))
                for at, (source, lane) in enumerate(wanted):
                    if source == number and first <= lane < first + count:
                        order[at] = count + lane - first
                register = self.pick(vectors[number], [min(first + lane, last) for lane in range(count)])
                result = self.pick(result, order, register)
            results.append(result)
        return self.pick(self.join(results), range(len(lanes)))

    def in_pieces(self, count: int, operation: Callable[..., Vector], *vectors: Vector) -> Vector:
        """Apply an operation that takes exactly `count` lanes to vectors of any length."""
        if (lanes := vectors[0].type.count) == count:
            return operation(*vectors)
        pieces = [[min(at, lanes) for at in range(s, s + count)] for s in range(0, lanes, count)]
        results = [operation(*(self.pick(vector, piece) for vector in vectors)) for piece in pieces]
        return self.pick(self.join(results), range(lanes))

    def load_lanes(self, pointer: Vector, offsets: tuple[int, ...], dtype: DType) -> Vector:
        """Load whole runs, and shuffle the lanes out of them."""
        offsets, dtype = as_numeric_lanes(offsets, dtype)
        element, pieces = stored_type(dtype), runs(offsets, dtype.itemsize, storing=False)
        width = 1 << (max(map(len, pieces)) - 1).bit_length()
        if width == 1:
            loaded = undefined(vector_type(element, len(pieces)))
            for lane, run in enumerate(pieces):
                scalar = self.load(self.at(pointer, run.start), align=1, typ=element)
                loaded = self.insert_element(loaded, scalar, integer(lane))
        else:
            parts = [
                self.load(self.at(pointer, r.start), align=1, typ=vector_type(element, len(r)))
                for r in pieces
            ]
            loaded = self.join([self.widen(part, width) for part in parts]) if parts[1:] else parts[0]
        lane_of = {offset: n * width + k for n, run in enumerate(pieces) for k, offset in enumerate(run)}
        picked, count = self.pick(loaded, [lane_of[offset] for offset in offsets]), len(offsets)
        if dtype.itemsize == 1 and count > 32 and 1 < len(set(offsets)) < count:
            # With AVX-512, LLVM hangs if it sees arithmetic on a shuffle that repeats bytes.
            words = self.relane(self.widen(picked, count + -count % 64), 32)
            return self.pick(self.relane(self.fenced(words), 8), range(count))
        return picked

    def store_lanes(self, vector: Vector, pointer: Vector, offsets: tuple[int, ...], dtype: DType) -> None:
        offsets, dtype = as_numeric_lanes(offsets, dtype)
        lane_of = {offset: lane for lane, offset in enumerate(offsets)}
        for run in runs(offsets, dtype.itemsize, storing=True):
            self.store(self.pick(vector, [lane_of[at] for at in run]), self.at(pointer, run.start), align=1)

    def look_up(self, table: Vector, index: Vector, element: Any) -> Vector:
        if index.type.element != I32:
            index = self.zext(index, vector_type(I32, index.type.count))
        return self.gather(table, index, element, element)

    def gather(self, pointer: Vector, offsets: Vector, element: Any, scale: Any = BYTE) -> Vector:
        """Load each lane from its own run-time offset, which counts elements of type `scale`."""
        lanes = offsets.type.count
        pointers = self.offset(pointer, offsets, scale)
        pointers.type = vector_type(POINTER, lanes)  # a vector of offsets gives a vector
        kind, every = vector_type(element, lanes), integers((1,) * lanes, BIT)
        return self.intrinsic(f"llvm.masked.gather.{{}}.v{lanes}p0", kind, pointers, every, undefined(kind))
