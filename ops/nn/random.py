"""RANDOM_UNIFORM, RANDOM_STANDARD_NORMAL and MULTINOMIAL. With a seed they draw what LiteRT draws.

The generator is Philox 4x32-10 (Salmon et al., 2011), which scrambles a count into a block of four words.
"""

from functools import partial

import numpy as np

from ...backends import Array, Program, Value, View
from ..core.node import INDEX_TYPES, Node
from ..core.registry import register
from ..movement.reshape import read_shape
from ..state import own_state

WORD = 2**32 - 1


def _philox(count: Value, place: Value, key: Value, stream: Value) -> Value:
    """The word at one place of a block. Everything is uint64, to hold the products."""
    a, b, c, d = count & WORD, count >> 32, stream & WORD, stream >> 32
    for round_ in range(10):
        low, high = (key & WORD) + round_ * 0x9E3779B9, (key >> 32) + round_ * 0xBB67AE85
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = (second >> 32 ^ b ^ low) & WORD, second, (first >> 32 ^ d ^ high) & WORD, first
    return np.where(place < 2, np.where(place == 0, a, b), np.where(place == 2, c, d)).astype(np.uint32)


def _draw(node: Node, program: Program, words: int, blocks_used: int = 0) -> View:
    """The next uint32 words of this operator's own sequence, which without a seed is a new one."""
    seeds = np.array([node.options.seed, node.options.seed2]).astype(np.int32)  # LiteRT keeps 32 bits
    if not seeds.any():
        seeds = np.random.default_rng().integers(2**31, size=2, dtype=np.int32)
    state = own_state(node, "generator", [3], np.uint64, np.array([*seeds, 0], np.int64).astype(np.uint64))
    key, stream, used = state[0], state[1], state[2]
    blocks = -(-words // 4)
    counts = program.map(np.add, used, np.arange(blocks, dtype=np.uint64)[:, None])
    drawn = program.map(_philox, counts, np.arange(4, dtype=np.uint8), key, stream)
    program.map(np.add, used, np.uint64(blocks_used or blocks), out=used)
    return drawn.reshape(4 * blocks)[:words]


def _fraction(word: Value) -> Value:
    return (word & (2**23 - 1)).astype(np.float32) * 2**-23


def prepare_random(node: Node) -> None:
    node.define(read_shape(node, node.input(0)), np.float32)


_register_random = partial(register, options="RandomOptions", stateful=True)


@_register_random("RANDOM_UNIFORM", prepare_random, inputs=1, size_input=0, output_types=("FLOAT32",))
def eval_uniform(node: Node, program: Program, _: None) -> None:
    out = node.output.view.reshape(node.output.size)
    program.map(_fraction, _draw(node, program, out.size), out=out)


@_register_random("RANDOM_STANDARD_NORMAL", prepare_random, inputs=1, size_input=0, output_types=("FLOAT32",))
def eval_normal(node: Node, program: Program, _: None) -> None:
    """Box and Muller's method: two words give a radius and an angle, and the point gives two values."""
    size = node.output.size
    words = _draw(node, program, size + size % 2)
    radii = program.map(lambda word: np.sqrt(-2 * np.log(np.maximum(_fraction(word), 1e-7))), words[::2])
    angles = program.map(lambda word: 2 * np.pi * _fraction(word), words[1::2])
    for place, wave in enumerate((np.sin, np.cos)):
        out = node.output.view.reshape(size)[place::2]
        program.map(np.multiply, radii[: out.size], program.map(wave, angles[: out.size]), out=out)


def prepare_multinomial(node: Node) -> None:
    logits, samples = node.inputs
    node.expect(logits, np.float32, rank=2)
    node.require(logits.shape[1], f"{logits} has no classes")
    node.define([logits.shape[0], *node.integers(samples, 1)], np.int64 if node.output.inferred else None)
    node.expect(node.output, *INDEX_TYPES)


def _choose(logits: Array, words: Array) -> Array:
    """Two words make a float64 fraction. A class whose logit is not finite is never chosen."""
    finite = np.where(np.isfinite(logits), logits.astype(np.float64), -np.inf)
    bounds = np.exp(finite - finite.max(1, keepdims=True, initial=np.finfo(np.float32).min)).cumsum(1)
    targets = ((words[..., 0] & (2**20 - 1)) * 2.0**-20 + words[..., 1] * 2.0**-52) * bounds[:, -1:]
    rows = np.arange(len(logits))[:, None]  # complex numbers sort by row first, so one search serves all
    flat_positions = (rows + 1j * bounds).ravel().searchsorted(rows + 1j * targets, "right")
    return np.asarray(flat_positions - rows * bounds.shape[1])


@_register_random("MULTINOMIAL", prepare_multinomial, inputs=2, output_types=("INT64",))
def eval_multinomial(node: Node, program: Program, _: None) -> None:
    rows, samples = node.output.shape
    reserved = rows * -(-samples // 4) * 2048  # TensorFlow moves on by far more than it draws
    words = _draw(node, program, 2 * rows * samples, reserved).reshape(rows, samples, 2)
    program.host(_choose, [node.input(0).view, words], [node.output.view])
