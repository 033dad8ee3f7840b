"""TFLM_DECODE: weights that TFLite Micro's tools have compressed, by table, Huffman code or pruning.

Each output has two constant inputs: a stream of bits, high bit first, and a header followed by tables.
"""

from collections.abc import Callable

import numpy as np

from ...backends import Array, Program, View
from ...schema import ModelError
from ..core.node import Node, UnsupportedError
from ..core.registry import register
from ..core.tensor import Tensor
from ..numerics.linear import channel_scales

HEADER_BYTES = 16
SCHEME, VERSION, SCHEME_VERSION, PARAMETERS, TABLE_STRIDE = 0, 1, 4, 5, 6  # places in the header


def _tables(ancillary: bytes, dtype: np.dtype[np.generic]) -> Array:
    return np.frombuffer(ancillary, dtype, (len(ancillary) - HEADER_BYTES) // dtype.itemsize, HEADER_BYTES)


def _bits(stream: bytes, count: int, output: Tensor) -> Array:
    if count > 8 * len(stream):
        raise ModelError(f"the compressed data of {output} ends early")
    return np.unpackbits(np.frombuffer(stream, np.uint8), count=count)


def _channels(output: Tensor) -> Array:
    """The channel of each element, shaped to broadcast."""
    quantization = output.spec.quantization
    if quantization is None or not output.is_quantized or output.scales.size == 1 or not output.ndim:
        return np.zeros((), np.intp)
    axis = output.ndim - 1 if quantization.quantized_dimension else 0
    return np.arange(channel_scales(output, axis).size).reshape(-1, *[1] * (output.ndim - 1 - axis))


def decode_table(stream: bytes, ancillary: bytes, output: Tensor) -> Array:
    """Indices of 1 to 7 bits, into a table of values for each channel."""
    width, values = ancillary[PARAMETERS] & 7, _tables(ancillary, output.dtype)
    if not width:
        raise ModelError(f"the indices of {output} have no bits")
    bits = _bits(stream, output.size * width, output).reshape(*output.shape, width)
    table_starts = _channels(output) * ancillary[TABLE_STRIDE]
    indices = table_starts + (np.packbits(bits, axis=-1)[..., 0] >> (8 - width))
    if indices.max(initial=-1) >= values.size:
        raise ModelError(f"an index of {output} lies outside its table")
    return np.asarray(values[indices])


def decode_pruned(stream: bytes, ancillary: bytes, output: Tensor) -> Array:
    """A bit for each element, clear where it is the zero point; the table lists the others."""
    stored, values = _bits(stream, output.size, output).view(bool), _tables(ancillary, output.dtype)
    if stored.sum() > values.size:
        raise ModelError(f"{output} has fewer stored values than its mask marks")
    result = np.empty(output.shape, output.dtype)
    result[...] = output.zero_points.take(_channels(output), mode="clip")
    np.place(result, stored, values)
    return result


def decode_huffman(stream: bytes, ancillary: bytes, output: Tensor) -> Array:
    """Huffman codes. An entry of the tables has a flag, a count of bits, and a symbol or a further table."""
    size = 4 if ancillary[PARAMETERS] & 1 else 2
    entries, value_bits = _tables(ancillary, np.dtype(f"<u{size}")).tolist(), 8 * size - 5
    symbols: list[int] = []
    first_width = (ancillary[PARAMETERS] >> 4) + 1
    position, table, width = 0, 0, first_width
    while len(symbols) < output.size:
        ahead = int.from_bytes(stream[position >> 3 : (position >> 3) + 3].ljust(3, b"\0"))
        table += ahead >> (24 - width - position % 8) & ((1 << width) - 1)
        if table >= len(entries) or position >= 8 * len(stream):
            raise ModelError(f"the Huffman codes of {output} run past their data or their tables")
        head, value = divmod(entries[table], 1 << value_bits)
        if head & 16:  # a symbol, which may have needed only some of the bits
            symbols.append(value)
            position, table, width = position + max(min(head & 15, width), 1), 0, first_width
        else:
            position, table, width = position + width, table + value, head + 1
    return np.array(symbols, np.int32).astype(output.dtype).reshape(output.shape)


SCHEMES: list[Callable[[bytes, bytes, Tensor], Array]] = [decode_table, decode_huffman, decode_pruned]


def prepare_decode(node: Node) -> list[Array]:
    inputs, results = node.inputs, []
    node.require(len(inputs) == 2 * len(node.outputs), "it needs two inputs for each output")
    for position, output in enumerate(node.outputs):
        stream, ancillary = (node.value(x).tobytes() for x in inputs[2 * position : 2 * position + 2])
        node.expect(output, np.bool_, np.float32, np.int8, np.int16, np.int32, np.int64)
        node.define(output.shape, output=position)
        node.require(len(ancillary) >= HEADER_BYTES, f"the header of {output} is cut short")
        if ancillary[SCHEME] >= len(SCHEMES) or not ancillary[VERSION] == ancillary[SCHEME_VERSION] == 1:
            raise UnsupportedError(f"{output} has a custom or newer compression; use the uncompressed model")
        results.append(SCHEMES[ancillary[SCHEME]](stream, ancillary, output))
    return results


@register("TFLM_DECODE", prepare_decode, inputs=(2, None), outputs=(1, None))
def eval_decode(node: Node, program: Program, results: list[Array]) -> None:
    for output, values in zip(node.outputs, results, strict=True):
        output.assign(program, View.of(values))
