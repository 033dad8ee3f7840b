"""RESIZE_BILINEAR and RESIZE_NEAREST_NEIGHBOR, of NHWC images."""

from typing import NamedTuple

import numpy as np

from ...backends import Array, Program, Value, View, round_away
from ..core.node import Node
from ..core.registry import quantized, register
from ..numerics.common_scale import mean_in_output_codes, register_same_scale, same_codes

HEIGHT, WIDTH = 1, 2
BITS = 10  # in the fraction of a signed integer image's positions and weights
TABLE_BYTES = 32  # of positions and weights, for each row and column of the output


def prepare_resize(node: Node) -> None:
    x, size = node.inputs
    node.expect(x, rank=4)
    height, width = node.integers(size, 2)
    node.require(height > 0 and width > 0, f"{size} holds {[height, width]}, but sizes must be positive")
    node.require(
        x.shape[HEIGHT] and x.shape[WIDTH], f"{x}, of shape {list(x.shape)}, has no pixels to sample"
    )
    output = node.define((x.shape[0], height, width, x.shape[3]), x.dtype)
    node.context.limits.check_memory(TABLE_BYTES * (height + width), output)


def spans(node: Node, axis: int) -> tuple[int, int]:
    """A distance in the input, and the same distance in the output."""
    old, new = node.input(0).shape[axis], node.output.shape[axis]
    return (old - 1, new - 1) if node.options.align_corners and new > 1 else (old, new)


def positions(node: Node, axis: int) -> Array:
    """Where the output's pixels lie in the input, in float32."""
    old, new = spans(node, axis)
    pixels = np.arange(node.output.shape[axis]).astype(np.float32)
    return (pixels + np.float32(0.5 * node.options.half_pixel_centers)) * (np.float32(old) / np.float32(new))


def along(axis: int, values: Array) -> Array:
    """A value for each row or column, shaped to broadcast against an image."""
    return values.reshape(-1, *[1] * (3 - axis))


def pick(program: Program, image: View, axis: int, pixels: Array) -> View:
    """The given rows or columns, where any beyond the image repeat its edge."""
    inside = along(axis, np.clip(pixels.astype(np.int64), 0, image.shape[axis] - 1))
    return program.take(image, axis, inside, "a pixel lies outside the image")


@register_same_scale(
    "RESIZE_NEAREST_NEIGHBOR", prepare_resize, inputs=2, role="resize", type_versions=quantized(2, 4)
)
def eval_nearest_neighbor(node: Node, program: Program, _: None) -> None:
    image, snap = node.input(0).view, round_away if node.options.align_corners else np.floor
    rows, columns = (snap(positions(node, axis)) for axis in (HEIGHT, WIDTH))
    batch, height, width, depth = image.shape
    down, across = len(rows) // height, len(columns) // width
    repeats_rows = np.array_equal(rows, np.arange(height).repeat(down))
    if repeats_rows and np.array_equal(columns, np.arange(width).repeat(across)):
        repeated = image[:, :, None, :, None].broadcast_to((batch, height, down, width, across, depth))
        node.output.assign(program, repeated)
        return
    image = pick(program, image, WIDTH, columns)
    if len(rows) > height:  # widen each row once, then repeat it whole
        image = program.copy(image)
    node.output.assign(program, pick(program, image, HEIGHT, rows))


class Taps(NamedTuple):
    """The two pixels that each output pixel lies between on one axis, and the weight of the second."""

    low: Array
    high: Array
    weight: Array


def float_taps(node: Node, axis: int) -> Taps:
    position = positions(node, axis) - np.float32(0.5 * node.options.half_pixel_centers)
    low = np.maximum(np.floor(position), 0)
    return Taps(low, np.ceil(position), position - low)


def integer_taps(node: Node, axis: int) -> Taps:
    old, new = spans(node, axis)
    step = ((old << BITS) + new // 2) // new
    start = step // 2 - (1 << BITS - 1) if node.options.half_pixel_centers else 0
    position = np.maximum(start + step * np.arange(node.output.shape[axis], dtype=np.int64), 0)
    return Taps(position >> BITS, -(-position >> BITS), (position % (1 << BITS)).astype(np.int32))


def blend_floats(low: Value, high: Value, weight: Value) -> Value:
    return low * (1 - weight) + high * weight


def blend_integers(low: Value, high: Value, weight: Value) -> Value:
    low = low.astype(weight.dtype)
    return (low << BITS) + (high - low) * weight


def blend_and_round(low: Value, high: Value, weight: Value) -> Value:
    """The second pass, which drops both passes' fractions with ties away from zero."""
    total = blend_integers(low, high, weight)
    return (total + (total >> 8 * total.dtype.itemsize - 1) + (1 << 2 * BITS - 1)) >> 2 * BITS


def blend_corners(y: Value, x: Value, *corners: Value) -> Value:
    """Both passes at once, since for uint8 the order of these float32 terms decides some roundings."""
    a, b, c, d = (corner.astype(np.float32) for corner in corners)
    return (a * (1 - y) * (1 - x) + b * y * (1 - x) + c * (1 - y) * x + d * y * x + 0.5).astype(np.int32)


def prepare_bilinear(node: Node) -> None:
    node.expect(node.input(0), np.float32, np.int8, np.uint8, np.int16)
    both = node.options.align_corners and node.options.half_pixel_centers
    node.require(not both, "align_corners and half_pixel_centers cannot both be set")
    prepare_resize(node)


@register(
    "RESIZE_BILINEAR", prepare_bilinear, inputs=2, scales="kept", role="resize", type_versions=quantized(2, 4)
)
def eval_bilinear(node: Node, program: Program, _: None) -> None:
    """One axis at a time, so that the pass over the larger image blends whole contiguous rows."""
    image, out = node.input(0).view, node.output.view
    rescales = not same_codes(node.input(0), node.output)
    if image.shape[HEIGHT] == image.shape[WIDTH] == 1 and not rescales:  # there is nothing to blend
        program.copy(image, out)
        return
    find_taps = integer_taps if rescales or image.dtype.kind == "i" else float_taps
    taps = {axis: find_taps(node, axis) for axis in (HEIGHT, WIDTH)}
    begin, finish = (blend_floats,) * 2 if image.dtype.kind == "f" else (blend_integers, blend_and_round)
    # LiteRT blends uint8 in float32. If the weights are whole 128ths, as with the usual factors, nothing is
    # rounded there, so integers give the same answer.
    in_floats = image.dtype == np.uint8 and not rescales
    if in_floats and not any((weight * 128 % 1).any() for *_, weight in taps.values()):
        in_floats = False
        taps = {axis: t._replace(weight=(t.weight * 2**BITS).astype(np.int32)) for axis, t in taps.items()}

    def neighbours(source: View, axis: int) -> list[View]:
        return [pick(program, source, axis, pixels) for pixels in (taps[axis].low, taps[axis].high)]

    if in_floats:
        sides = [program.copy(side) for side in neighbours(image, WIDTH)]
        across = program.copy(along(WIDTH, taps[WIDTH].weight), View.scratch(out.shape[WIDTH:], np.float32))
        corners = [corner for side in sides for corner in neighbours(side, HEIGHT)]
        program.map(blend_corners, along(HEIGHT, taps[HEIGHT].weight), across, *corners, out=out)
        return
    first, last = (WIDTH, HEIGHT) if out.shape[HEIGHT] >= image.shape[HEIGHT] else (HEIGHT, WIDTH)
    weight = along(first, taps[first].weight)
    half_done = program.map(begin, *neighbours(image, first), weight)
    weight = along(last, taps[last].weight)
    if image.dtype == np.int16:  # 16 bits and two fractions outgrow int32
        weight = weight.astype(np.int64)
    if rescales:
        convert = mean_in_output_codes(node)
        totals = program.map(blend_integers, *neighbours(half_done, last), weight)
        program.map(lambda total: convert(total, 1 << 2 * BITS), totals, out=out)
    else:
        program.map(finish, *neighbours(half_done, last), weight, out=out)
