"""The three ways in which a core can do several integer products at once."""

import itertools
from collections.abc import Sequence

import numpy as np

from ...view import Array, DType, View
from ..ir.statements import BYTE, INT, Operand, literal
from .dots import DotInputs, Dots, Subtile, Sums
from .walk import WORD, Address

SHORT, UNSIGNED = np.dtype(np.int16), np.dtype(np.uint32)
VECTOR_BYTES = 16


class Pairs(Dots):
    """With a dual 16-bit multiply-accumulate. A word of int8 weights holds two taps of two columns.

    Read as they are, its halves are 256 times the odd column's weights plus the even one's. If the odd sum
    fits in 24 bits it can be recovered afterwards, so only the even column's weights need widening.
    """

    def stored_weights(self, values: Array) -> Array:
        totals = np.abs(values, dtype=np.int64).sum(tuple(range(self.rank, values.ndim)))
        largest = int(totals.max()) * (128 if self.x.dtype.kind == "i" else 255)
        are_bytes = values.dtype == np.int8 and self.x.dtype.itemsize == 1 and values.min() > -128
        self._recovers = are_bytes and largest < 2**23 and not self.x.varies(self.rank - 1)
        if self._recovers:  # a negative low byte counts as 256 more, which the high byte must make up for
            values = values.copy()
            by_column = np.moveaxis(values, self.rank - 1, 0)
            by_column[1::2] -= by_column[:-1:2] < 0
        return values

    def cell_type(self) -> DType:
        return SHORT

    def copy_cells(self, sources: Sequence[Address], target: Address, most: int) -> int:
        for row, source in enumerate(sources):
            if self.schedule.group == WORD:
                parts = self._widened(self.walk.load(source, INT))
            else:
                parts = [self.writer.emit("cast", SHORT, self.walk.load(source, self.x.dtype))]
            for number, part in enumerate(parts):
                self.walk.store(target.further(row * self.row_bytes + number * WORD), part)
        return WORD if self.schedule.group == WORD else 1

    def start(self, subtile: Subtile) -> Sums:
        if not self._recovers:
            return super().start(subtile)
        return super().start(
            subtile._replace(first_value=lambda cell: subtile.first_value((*cell[:-1], cell[-1] & ~1)))
        )

    def accumulate(self, sums: Sums, subtile: Subtile, group: DotInputs) -> None:
        walk, writer, (rows, columns, _) = self.walk, self.writer, subtile
        per_word, words = 2 // self.weights.dtype.itemsize, dict[tuple[int, int], Operand]()

        def inputs(row: int, column: int, half: int) -> Operand:
            address = group.inputs(row, column)
            if (address.offset, half) not in words:
                if self.patch or self.schedule.group == 2:
                    words[address.offset, half] = walk.load(address.further(WORD * half), INT)
                else:
                    words[address.offset, 0], words[address.offset, 1] = self._widened(
                        walk.load(address, INT)
                    )
            return words[address.offset, half]

        halves = [group.taps] if self.schedule.group == 2 else [group.taps[::2], group.taps[1::2]]
        for (half, taps), first in itertools.product(enumerate(halves), columns[::per_word]):
            together = range(first, first + per_word)
            for number in range(len(rows)):
                inputs(number, first, half)
            cells = [(*rows[0], c, *tap) if tap and c in columns else None for tap in taps for c in together]
            word = walk.load(walk.streamed(self.weights, cells, WORD), INT)
            for column in filter(columns.__contains__, reversed(together)):
                factor = word
                if per_word == 2 and not (self._recovers and column > first):
                    factor = writer.emit("widen_bytes", INT, word, detail=(column - first, True))
                for number, row in enumerate(rows):
                    total = sums[*row, column]
                    writer.assign(total, "pair_dot", total, inputs(number, column, half), factor)

    def finish(self, sums: Sums, subtile: Subtile) -> Sums:
        emit = self.writer.emit
        for column, row in itertools.product(subtile.columns[1::2] if self._recovers else (), subtile.rows):
            excess = emit("subtract", sums[*row, column].dtype, sums[*row, column], sums[*row, column - 1])
            total = emit("right_shift", excess.dtype, excess, literal(8, excess.dtype))
            sums[*row, column] = emit("add", total.dtype, subtile.first_value((*row, column)), total)
        return sums

    def _widened(self, word: Operand) -> list[Operand]:
        """The first and third of four bytes, and then the second and fourth."""
        signed = self.x.dtype.kind == "i"
        return [self.writer.emit("widen_bytes", INT, word, detail=(first, signed)) for first in (0, 1)]


class Vectors(Dots):
    """With an instruction that adds all of two vectors' products to a scalar: 16 bytes, or 8 of int16."""

    def cell_type(self) -> DType:
        return self.x.dtype

    def copy_cells(self, sources: Sequence[Address], target: Address, most: int) -> int:
        size = self.x.dtype.itemsize
        run = most * size if self.x.strides[-1] == size else size
        nbytes = next(count for count in (VECTOR_BYTES, 4, 2, 1) if count <= run)
        dtype, lanes = (BYTE, nbytes) if nbytes == VECTOR_BYTES else (np.dtype(f"u{nbytes}"), 1)
        for row, source in enumerate(sources):
            self.walk.store(target.further(row * self.row_bytes), self.walk.load(source, dtype, lanes))
        return nbytes // size

    def accumulate(self, sums: Sums, subtile: Subtile, group: DotInputs) -> None:
        vectors: dict[int, Operand] = {}
        for column in subtile.columns:
            cells = [tap and (*subtile.rows[0], column, *tap) for tap in group.taps]
            factor = self._vector(self.walk.streamed(self.weights, cells, WORD), self.weights.dtype)
            for number, row in enumerate(subtile.rows):
                address, total = group.inputs(number, column), sums[*row, column]
                if address.offset not in vectors:
                    vectors[address.offset] = self._vector(address, self.x.dtype)
                self.writer.assign(total, "vector_dot", total, vectors[address.offset], factor)

    def _vector(self, address: Address, dtype: DType) -> Operand:
        vector = self.walk.load(address, dtype, self.schedule.group)
        return (
            vector
            if vector.lanes * dtype.itemsize == VECTOR_BYTES
            else self.writer.emit("cast", SHORT, vector)
        )


class Halves(Dots):
    """With a plain multiply. A word of the patch holds two rows' unsigned bytes, one in each half.

    Its product with an unsigned byte is both rows' products. The first row's sum takes these words whole, and
    the second's, of their high halves, is taken off it afterwards.
    """

    def stored_weights(self, values: Array) -> Array:
        self._lift = 0x80 if self.x.dtype.kind == "i" else 0  # which makes an input unsigned
        totals = values.sum(tuple(range(self.rank, values.ndim)), INT, keepdims=True)
        self._surplus = View.of(totals * self._lift, INT).broadcast_to(self.x.shape)
        return values

    def cell_type(self) -> DType:
        return INT

    def patch_rows(self) -> int:
        return 1

    def copy_cells(self, sources: Sequence[Address], target: Address, most: int) -> int:
        emit = self.writer.emit
        word, *second = (emit("cast", INT, self.walk.load(source, BYTE)) for source in sources)
        if second:
            word = emit("bitwise_or", INT, word, emit("left_shift", INT, *second, literal(16)))
        if self._lift:
            word = emit("bitwise_xor", INT, word, literal(self._lift * (0x10001 if second else 1)))
        self.walk.store(target, word)
        return 1

    def start(self, subtile: Subtile) -> Sums:
        return super().start(subtile._replace(first_value=lambda _: literal(0)))

    def accumulate(self, sums: Sums, subtile: Subtile, group: DotInputs) -> None:
        walk, writer, (tap,) = self.walk, self.writer, group.taps
        word = walk.load(group.inputs(0, 0), INT)
        for column in subtile.columns:
            weight = walk.load(
                walk.streamed(self.weights, [tap and (*subtile.rows[0], column, *tap)], 1), BYTE
            )
            term = writer.emit("multiply", INT, writer.emit("cast", INT, weight), word)
            for number, row in enumerate(subtile.rows):
                if number:
                    high = writer.emit(
                        "right_shift", UNSIGNED, writer.emit("bitcast", UNSIGNED, term), literal(16, UNSIGNED)
                    )
                    term = writer.emit("bitcast", INT, high)
                writer.assign(sums[*row, column], "add", sums[*row, column], term)

    def finish(self, sums: Sums, subtile: Subtile) -> Sums:
        emit, (first, *second) = self.writer.emit, subtile.rows
        for column in subtile.columns:
            surplus = self.walk.load(self.walk.streamed(self._surplus, [(*first, column)], WORD), INT)
            start = emit("subtract", INT, subtile.first_value((*first, column)), surplus)
            for row in second:
                high = emit("left_shift", INT, sums[*row, column], literal(16))
                sums[*first, column] = emit("subtract", INT, sums[*first, column], high)
            for row in subtile.rows:
                sums[*row, column] = emit("add", INT, sums[*row, column], start)
        return sums


FORMS: dict[str, type[Dots]] = {"pairs": Pairs, "vectors": Vectors, "halves": Halves}
