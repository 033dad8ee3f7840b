import numpy as np
import pytest

from minirt import Builder, ModelError
from oracles import assert_matches, assert_same, random_array, run_minirt

TYPES = [np.float32, np.int32, np.int8, np.int64, np.uint8]
BINARY = ["STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM"]
SEEDS = range(4)
CASES = 8  # operators in each random model


class Random:
    """A model that grows by random operators, and its inputs."""

    def __init__(self, seed):
        self.b, self.rng, self.inputs = Builder(), np.random.default_rng(seed), []

    def feed(self, array):
        self.inputs.append(array)
        return self.b.input(array.shape, array.dtype)

    def values(self, shape, dtype):
        """Integers are small, since C leaves signed overflow undefined."""
        array = random_array(self.rng, shape, dtype)
        return self.feed(np.asarray(array % 3) if array.dtype.kind == "i" else array)

    def sizes(self, count, low=1, high=4):
        return self.rng.integers(low, np.add(high, 1), count).tolist()

    def axes(self, rank, least=0):
        return self.rng.permutation(rank)[: self.rng.integers(least, rank + 1)].tolist()

    def windows(self):
        """An operand's shape, a window in it, the axes that the window drops, and indices that may miss."""
        shape = self.sizes(self.rng.integers(1, 4), 1, 5)
        dropped, indexed = sorted(self.axes(len(shape))), self.axes(len(shape), 1)
        window = [1 if axis in dropped else self.sizes(1, 1, size)[0] for axis, size in enumerate(shape)]
        batch = self.sizes(self.rng.integers(0, 3))
        vector_axis = int(self.rng.integers(len(batch) + 1))
        # LiteRT crashes if this axis is only implied, so the examples further down test that.
        index_shape = np.insert(np.int64(batch), vector_axis, len(indexed))
        indices = np.asarray(self.rng.integers(-2, 5, index_shape), self.rng.choice([np.int32, np.int64]))
        indices = self.feed(indices) if self.rng.random() < 0.7 else self.b.constant(indices)
        rank = len(batch) + len(shape) - len(dropped)
        places = sorted(self.rng.permutation(rank)[len(batch) :].tolist())
        return shape, window, dropped, indexed, batch, vector_axis, indices, places


def body(b, operator, dtype=np.float32, **options):
    sub = b.subgraph()
    old, new = sub.input([], dtype), sub.input([], dtype)
    sub.output(sub.op(operator, old, new, **options) if operator else new)
    return sub


@pytest.mark.parametrize("seed", SEEDS)
def test_gather(seed, backend):
    r = Random(seed)
    for case in range(CASES):
        shape, window, dropped, indexed, _, vector_axis, indices, places = r.windows()
        x = r.values(shape, TYPES[case % 5])
        options = {"offset_dims": places, "collapsed_slice_dims": dropped, "start_index_map": indexed}
        r.b.output(
            r.b.stablehlo_gather(x, indices, index_vector_dim=vector_axis, slice_sizes=window, **options)
        )
    assert_matches(r.b, r.inputs, backend)


@pytest.mark.parametrize("seed", SEEDS)
def test_scatter(seed, backend):
    r = Random(seed)
    for case in range(CASES):
        shape, window, dropped, indexed, batch, vector_axis, indices, places = r.windows()
        dtype, operator = TYPES[(case + seed) % 5], [None, *BINARY][case % 5]
        if operator is None:  # which of two overlapping windows wins is open, unless each is written whole
            places = list(range(len(batch), len(batch) + len(places)))
        sizes = list(batch)
        for place, size in zip(places, np.delete(window, dropped), strict=True):
            sizes.insert(place, size)
        y = r.b.stablehlo_scatter(
            r.values(shape, dtype),
            indices,
            r.values(sizes, dtype),
            update_window_dims=places,
            inserted_window_dims=dropped,
            scatter_dims_to_operand_dims=indexed,
            index_vector_dim=vector_axis,
            update_computation_subgraph_index=body(r.b, operator, dtype),
        )
        r.b.output(y)
    assert_matches(r.b, r.inputs, backend)


@pytest.mark.parametrize("seed", SEEDS)
def test_pad(seed, backend):
    r = Random(seed)
    for case in range(CASES):
        rank, dtype = 1 + case % 4, TYPES[case % 5]
        x, fill = r.values(r.sizes(rank, 5, 7), dtype), r.feed(np.array(9, dtype))
        edges = {"edge_padding_low": r.sizes(rank, -2, 3), "edge_padding_high": r.sizes(rank, -2, 3)}
        r.b.output(r.b.stablehlo_pad(x, fill, interior_padding=r.sizes(rank, 0, 2), **edges))
    assert_matches(r.b, r.inputs, backend)


@pytest.mark.parametrize("seed", SEEDS)
def test_reduce_windows(seed, backend):
    r = Random(seed)
    bodies = [*BINARY, "ADD", "MAXIMUM", "LOGICAL_OR", "STABLEHLO_AND"]
    functions = ["ADD", "MUL", "MAXIMUM", "MINIMUM", "ADD", "MAXIMUM", "ANY", "ALL"]
    for case, (operator, function) in enumerate(zip(bodies, functions, strict=True)):
        rank, dtype = 1 + (case + seed) % 3, TYPES[(case + seed) % 5] if case < 4 else np.float32
        dtype = np.bool_ if case >= 6 else dtype
        x, start = r.values(r.sizes(rank, 5, 8), dtype), r.values((), dtype)
        window = np.int64([r.sizes(rank, 1, high) for high in (3, 3, 2)])
        y = r.b.stablehlo_reduce_window(
            x,
            start,
            **dict(zip(["window_dimensions", "window_strides", "window_dilations"], window, strict=True)),
            base_dilations=r.sizes(rank, 1, 2),
            padding=r.sizes(2 * rank, -1, 2),
            body_subgraph_index=body(r.b, operator, dtype),
        )
        r.b.output(y, r.b.reduce_window(x, start, *map(r.b.constant, window), reduce_function=function))
    assert_matches(r.b, r.inputs, backend)


def scatter(b, x, indices, updates, operator=None, **options):
    defaults = {"update_window_dims": [1], "scatter_dims_to_operand_dims": [0], "index_vector_dim": 1}
    defaults["update_computation_subgraph_index"] = body(b, operator, x.dtype)
    return b.stablehlo_scatter(x, indices, updates, **defaults | options)


def gather(b, x, indices, **options):
    defaults = {"offset_dims": [1], "start_index_map": [0], "index_vector_dim": 1, "slice_sizes": [2]}
    return b.stablehlo_gather(x, indices, **defaults | options)


def pad(b, x, low=0, high=0, between=0, fill=0, **keywords):
    amounts = {"edge_padding_low": [low], "edge_padding_high": [high], "interior_padding": [between]}
    return b.stablehlo_pad(x, fill, **amounts, **keywords)


def reduce_window(b, x, size, operator="ADD", **options):
    combiner = body(b, operator, **options)
    return b.stablehlo_reduce_window(x, 0, window_dimensions=size, body_subgraph_index=combiner)


def test_extreme_indices_are_clamped_by_gather_and_dropped_by_scatter(backend):
    b = Builder()
    x, indices = b.input([4]), b.input([4], np.int64)
    b.output(gather(b, x, indices), scatter(b, x, indices, [[10, 20]] * 4, "STABLEHLO_ADD"))
    inputs = [np.float32([1, 2, 3, 4]), np.int64([-(2**63), -1, 3, 2**63 - 1])]
    gathered, scattered = run_minirt(b, inputs, backend)
    assert gathered.tolist() == [[1, 2], [1, 2], [3, 4], [3, 4]]
    assert scattered.tolist() == [21, 2, 3, 14]


def test_nothing_to_read_or_write(backend):
    b = Builder()
    x, none = b.input([2]), b.constant(np.zeros(0, np.int32))
    b.output(gather(b, x, none), scatter(b, x, none, np.zeros((0, 2), "f")), reduce_window(b, x, [9]))
    b.output(pad(b, x, low=-5, high=4, fill=7), pad(b, x, low=4, high=-5, fill=7))
    outputs = run_minirt(b, [np.float32([1, 2])], backend)
    assert [y.tolist() for y in outputs] == [[], [1, 2], [], [7], [7]]


def test_codes_are_converted_to_the_outputs_scale(backend):
    b = Builder()
    b.output(pad(b, b.input([2], np.int8, quantization=(1.0, 0)), 1, 0, 1, quantization=(0.5, 3)))
    assert_same(run_minirt(b, [np.int8([1, -2])], backend)[0], np.int8([3, 5, 3, -1]))


REFUSED = {
    "does not fit in": lambda b, x: gather(b, x, [0], slice_sizes=[5]),
    "are not axes": lambda b, x: gather(b, x, [0], start_index_map=[1]),
    "indexes 2 axes": lambda b, x: gather(b, x, [[0, 1]]),
    "index_vector_dim is 3": lambda b, x: gather(b, x, [0], index_vector_dim=3),
    "it collapses": lambda b, x: gather(b, x, [0], collapsed_slice_dims=[0], offset_dims=[]),
    "must be 1 axes": lambda b, x: gather(b, x, [0], offset_dims=[]),
    "lacks a window": lambda b, x: scatter(b, x, [0, 1], [[1, 2]]),
    "must be one sum": lambda b, x: scatter(b, x, [0], [[1, 2]], "SUB"),
    "its body": lambda b, x: reduce_window(b, x, [2], activation="RELU"),
    "must combine": lambda b, x: reduce_window(b, x, [2], None),
    "positive numbers": lambda b, x: reduce_window(b, x, [0]),
    "does not fit the rank": lambda b, x: reduce_window(b, x, [1, 1]),
    "crop more": lambda b, x: pad(b, x, low=-5),
    "cells apart": lambda b, x: pad(b, x, between=-1),
    "limit": lambda b, x: pad(b, x, between=2**62),
}


@pytest.mark.parametrize("message", REFUSED)
def test_contradictions_are_refused(message):
    b = Builder()
    with pytest.raises(ModelError, match=message):
        REFUSED[message](b, b.input([4]))
