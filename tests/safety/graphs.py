"""Random graphs, on which the two back ends must agree."""

import contextlib
import math
from unittest import mock

import numpy as np

from minirt import Builder, Interpreter, ModelError
from oracles import random_array
from safety.guards import SIDES, guard_pages

TYPES = (
    ["float32"] * 4 + ["int8 codes"] * 4 + ["uint8 codes", "int16 codes", "int32", "int64", "int16", "int8"]
)
TYPES += ["uint8", "uint32", "float16", "float64", "bool"]
SIZES = [1, 1, 2, 3, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 64, 65, 96, 130]
ACTIVATIONS = ["NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1"]

# Sums and transcendental functions of floats may differ in their last bits. Such values are "rough", and
# must not reach the operators that would blow a last bit up.
ROUGH = """SUM MEAN REDUCE_PROD SOFTMAX LOG_SOFTMAX L2_NORMALIZATION TANH LOGISTIC EXP LOG SIN COS ELU GELU
    POW ATAN2 CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED BATCH_MATMUL AVERAGE_POOL_2D L2_POOL_2D
    RESIZE_BILINEAR LOCAL_RESPONSE_NORMALIZATION UNIDIRECTIONAL_SEQUENCE_RNN"""
ABRUPT = """FLOOR CEIL ROUND SIGN SQRT RSQRT LOG EXP SIN COS DIV FLOOR_DIV FLOOR_MOD POW ATAN2 CAST QUANTIZE
    EQUAL NOT_EQUAL LESS GREATER_EQUAL ARG_MAX ARG_MIN TOPK_V2 L2_NORMALIZATION REDUCE_PROD BITCAST"""
UNARY = """ABS NEG SQUARE RELU RELU6 RELU_N1_TO_1 HARD_SWISH LEAKY_RELU TANH LOGISTIC ELU GELU FLOOR CEIL
    ROUND SIGN SQRT RSQRT LOG EXP SIN COS LOGICAL_NOT"""
BINARY = """ADD SUB MUL SQUARED_DIFFERENCE MAXIMUM MINIMUM PRELU DIV FLOOR_DIV FLOOR_MOD POW ATAN2 EQUAL
    NOT_EQUAL LESS GREATER_EQUAL LOGICAL_AND LOGICAL_OR BITWISE_XOR RIGHT_SHIFT"""
MOVES = """unary unary binary binary add add select convert fold fold rows shuffle shuffle cut pad join index
    dense control convolve convolve convolve convolve convolve pool pool enlarge"""
FOLDS = "SUM MEAN REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_ANY REDUCE_ALL"

# With these, even a small graph meets what is otherwise kept for large ones.
EAGERNESS = {
    "compiler.passes.winograd": {"WORTHWHILE": 100},
    "compiler.passes.cache_bands": {
        "LARGE_BYTES": 128,
        "WORTHWHILE_BYTES": 16,
        "BAND_BYTES": 256,
        "FEWEST_CELLS": 16,
    },
    "compiler.passes.channels.constant": {"_idle_channels": lambda *_: 1000},
    "compiler.passes.long_sums": {"FEWEST_TERMS": 4},
    "compiler.passes.channels.uniform": {"FEWEST_PRODUCTS": 1},
    "host.call_records": {"SHARED_CYCLES": 100, "RECORD_CYCLES": 20_000},
    "host.executable": {"THREADED_CYCLES": 0, "usable_cores": lambda: 2},
    "numpy.contract": {"BLOCK_ELEMENTS": 4096, "LONG_ELEMENTS": 20_000},
    "numpy.replay": {"MAP_ELEMENTS": 2048, "LONG_ELEMENTS": 4096},
    "numpy.pieces": {"MOST_KEPT": 4},
}


def random_graph(seed):
    """A model's bytes, three lists of inputs, the last of them extreme, and which outputs are rough."""
    rng = np.random.default_rng(seed)
    graph = Graph(rng, Builder(), int(rng.choice([100, 1000, 1000, 20_000, 20_000, 300_000])))
    if seed % 5:
        graph.source()
        graph.grow(rng.integers(2, 14))
    else:
        graph.network()
    outputs = [x for x in graph.values[1:-1] if x not in graph.read or rng.random() < 0.1] + graph.values[-1:]
    graph.b.output(outputs)
    runs = [[make() for make in graph.makers] for _ in range(2)]
    runs.append([_extremes(rng, x) for x in runs[0]])
    return graph.b.to_bytes(), runs, [x in graph.rough for x in outputs]


def compare(seed):
    """The seed also chooses guard pages or a shared arena, one thread or two, and usual or low thresholds."""
    model, runs, rough = random_graph(seed)
    with contextlib.ExitStack() as stack:
        for module, values in EAGERNESS.items() if seed % 4 > 1 else ():
            stack.enter_context(mock.patch.multiple(f"minirt.backends.{module}", **values))
        expected = results_of(model, runs, "numpy")
        stack.enter_context(guard_pages([*SIDES, None][seed % 3]))
        actual = results_of(model, runs, "native", threads=1 + seed % 2)
    assert_same_runs(actual, expected, rough)


def assert_same_runs(actual, expected, rough):
    for ours, theirs, is_extreme in zip(actual, expected, (False, False, True), strict=True):
        if isinstance(ours, str) or isinstance(theirs, str):
            assert ours == theirs
            continue
        for found, wanted, is_rough in zip(ours, theirs, rough, strict=True):
            if not is_rough:
                np.testing.assert_array_equal(found, wanted, strict=True)
            elif not is_extreme:
                largest = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=1))
                tolerance = largest * (1e-2 if wanted.dtype == np.float16 else 1e-4)
                np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance, strict=True)


def _extremes(rng, x):
    """Indices are left alone, so that the run goes on."""
    if x.dtype.kind == "b" or (x.dtype.kind == "i" and x.dtype.itemsize > 2 and x.max() < 1000):
        return x
    limits = (np.finfo if x.dtype.kind == "f" else np.iinfo)(x.dtype)
    values = [limits.min, limits.max, *([np.nan, np.inf, -np.inf, -0.0, 2.5] if x.dtype.kind == "f" else [])]
    chosen = rng.choice(np.array(values, x.dtype), x.shape if rng.random() < 0.7 else ())
    return np.where(rng.random(x.shape) < rng.choice([0.1, 1]), chosen, x)


def results_of(model, runs, backend, threads=1):
    interpreter, results = Interpreter(model_content=model, backend=backend, num_threads=threads), []
    for inputs in runs:
        try:
            interpreter(*inputs)
            results.append([interpreter.get_tensor(y["index"]) for y in interpreter.get_output_details()])
        except ModelError as error:
            results.append(str(error))
    return results


class Graph:
    """Each move adds operators to a recent value. Those that Prepare refuses are simply skipped."""

    def __init__(self, rng, builder, most):
        self.rng, self.b, self.most = rng, builder, most
        self.values, self.makers, self.read, self.rough = [], [], set(), set()

    def pick(self, choices):
        choices = choices.split() if isinstance(choices, str) else choices
        return choices[self.rng.integers(len(choices))]

    def number(self, low, high):
        return int(self.rng.integers(low, max(low, high), endpoint=True))

    def axis(self, x):
        return self.number(0, len(x.shape) - 1)

    def coding(self, dtype):
        limits = np.iinfo(dtype)
        zero = 0 if limits.bits > 8 else self.pick([limits.min, self.number(limits.min, limits.max)])
        width = 2 ** self.rng.uniform(-12, 16) if self.rng.random() < 0.1 else self.rng.uniform(2, 12)
        return self.pick([8, width, width]) / 2**limits.bits, zero

    def rescaled(self, x):
        return {"quantization": self.coding(x.dtype)} if x.quantization else {}

    def operand(self, make, quantization=None):
        """A constant or, in the main graph, an input."""
        values = make()
        if self.values and (self.b.index or self.rng.random() < 0.6):
            return self.b.constant(values, quantization=quantization)
        self.makers.append(make)
        return self.b.input(values.shape, values.dtype, quantization=quantization)

    def fresh(self, shape, dtype, quantization=None):
        return self.operand(lambda: np.asarray(random_array(self.rng, shape, dtype)), quantization)

    def indices(self, shape, count):
        dtype = self.pick("int32 int64")
        return self.operand(lambda: self.rng.integers(0, np.maximum(count, 1), shape, dtype))

    def partner(self, x, shape):
        fits = [
            y for y in self.values if (y.shape, y.dtype, y.quantization) == (shape, x.dtype, x.quantization)
        ]
        return (
            self.pick(fits)
            if fits and self.rng.random() < 0.7
            else self.fresh(shape, x.dtype, x.quantization)
        )

    def source(self):
        dtype, *codes = self.pick(TYPES).split()
        shape = [self.pick(SIZES) for _ in range(self.pick([0, 1, 2, 2, 3, 3, 5] + [4] * 9))]
        if len(shape) == 4:
            shape[0] = self.pick([1, 1, 1, 2, 3])
        while math.prod(shape) > self.most:
            axis = self.number(0, len(shape) - 1)
            shape[axis] = -(-shape[axis] // 2)
        self.values.append(self.fresh(shape, dtype, self.coding(dtype) if codes else None))

    def network(self):
        """Layers that are large enough for Winograd's convolution, cache bands and threads."""
        dtype, *codes = self.pick(TYPES[:10]).split()
        shape = [
            self.pick([1, 1, 2]),
            *(self.pick([12, 30, 37, 48, 64, 96]) for _ in "hw"),
            self.pick(SIZES[:-2]),
        ]
        self.most = 300_000
        self.values.append(self.fresh(shape, dtype, self.coding(dtype) if codes else None))
        self.grow(self.number(2, 5), "convolve " * 9 + "add add add pool pad unary join enlarge dense rows")

    def grow(self, count, moves=MOVES):
        goal = len(self.values) + count
        for _ in range(5 * count):
            x = self.pick(self.values if self.rng.random() < 0.2 else self.values[-1:])
            move = self.pick(moves if x.shape else "unary binary convert control")
            fits = len(x.shape) == 4 or move not in ("convolve", "pool", "enlarge")
            with contextlib.suppress(ModelError):
                if fits and len(self.values) < goal and math.prod(x.shape) <= 4 * self.most:
                    getattr(self, move)(x)

    def op(self, name, *operands, **options):
        read = {x for x in operands if hasattr(x, "spec")}
        if read & self.rough and name in ABRUPT.split():
            raise ModelError("too sensitive")
        result = self.b.op(name, *operands, **options)
        self.read |= read
        for y in result if isinstance(result, tuple) else [result]:
            self.values += [y] * (not y.is_dynamic and 0 not in y.shape)
            if y.dtype.kind == "f" and (name in ROUGH.split() or read & self.rough):
                self.rough.add(y)
        return result

    def unary(self, x):
        self.op(self.pick(UNARY), x)

    def binary(self, x, names=BINARY, **options):
        shape = tuple(self.pick([size, size, 1]) for size in x.shape[self.number(0, len(x.shape)) :])
        pair = [x, self.partner(x, self.pick([x.shape, shape]))]
        self.op(self.pick(names), *pair[:: self.pick([1, -1])], **options)

    def add(self, x):
        self.binary(x, "ADD ADD SUB MUL", activation=self.pick(ACTIVATIONS), **self.rescaled(x))

    def select(self, x):
        other = self.partner(x, x.shape)
        flags = self.fresh(x.shape[-1:], bool) if self.pick([0, 1]) else self.op("LESS", x, other)
        self.op("SELECT_V2", flags, x, other)

    def convert(self, x):
        dtype, *codes = self.pick(TYPES).split()
        if codes:
            self.op("QUANTIZE", x, dtype=dtype, quantization=self.coding(dtype))
        else:
            self.op(*(["DEQUANTIZE", x] if x.quantization else ["CAST", x]), dtype=dtype)

    def fold(self, x):
        name, axes = self.pick(FOLDS), [self.axis(x) for _ in range(self.number(1, 2))]
        if name != "REDUCE_PROD" or math.prod(x.shape[axis] for axis in axes) < 20:
            self.op(name, x, axes, keep_dims=self.pick([True, True, False]))

    def rows(self, x):
        match self.pick("SOFTMAX SOFTMAX LOG_SOFTMAX L2_NORMALIZATION ARG_MAX ARG_MIN CUMSUM TOPK_V2"):
            case "ARG_MAX" | "ARG_MIN" | "CUMSUM" as name:
                self.op(name, x, self.axis(x))
            case "TOPK_V2":
                self.op("TOPK_V2", x, self.number(1, x.shape[-1]))
            case name:
                self.op(name, x)

    def shuffle(self, x):
        axis, order = self.axis(x), self.rng.permutation(len(x.shape))
        match self.number(0, 6):
            case 0 | 1:
                self.op("TRANSPOSE", x, order.tolist())
            case 2:
                self.op("REVERSE_V2", x, [axis])
            case 3:
                self.op("RESHAPE", x, np.int32(x.shape)[order])
            case 4:
                self.op("RESHAPE", x, self.pick([[-1, x.shape[axis]], [1, x.shape[axis], -1, x.shape[-1]]]))
            case 5:
                self.op("TILE", x, [self.pick([1, 1, 2, 3]) for _ in x.shape])
            case 6:
                self.op(self.pick("SPACE_TO_DEPTH DEPTH_TO_SPACE"), x, block_size=self.pick([2, 2, 3]))

    def cut(self, x):
        axis, sizes = self.axis(x), np.int32([self.pick([n, self.number(1, n)]) for n in x.shape])
        room = np.int32(x.shape) - sizes + 1
        match self.number(0, 3):
            case 0:
                self.op("SLICE", x, self.indices([len(sizes)], room), sizes)
            case 1:
                steps = np.int32([self.pick([1, 1, 1, 2, 3, -1, -2]) for _ in sizes])
                self.op("STRIDED_SLICE", x, room - 1, 0 * room, steps, end_mask=255)
            case 2:
                self.op("SPLIT_V", x, [self.number(0, x.shape[axis]), -1], axis, outputs=2)
            case 3:
                update = self.partner(x, tuple(sizes.tolist()))
                self.op("DYNAMIC_UPDATE_SLICE", x, update, self.indices([len(sizes)], x.shape))

    def pad(self, x):
        amounts = [[self.pick([0, 0, 1, min(n - 1, 3)]) for _ in "ab"] for n in x.shape]
        match self.pick("PAD PAD PADV2 REFLECT SYMMETRIC"):
            case "PAD":
                self.op("PAD", x, amounts)
            case "PADV2":
                self.op("PADV2", x, amounts, self.partner(x, ()))
            case mode:
                self.op("MIRROR_PAD", x, amounts, mode=mode)

    def join(self, x):
        name, axis = self.pick("CONCATENATION CONCATENATION PACK"), self.axis(x)
        other = (*x.shape[:axis], self.pick(SIZES[:8]), *x.shape[axis + 1 :])
        shapes = [
            x.shape if name == "PACK" else self.pick([x.shape, other]) for _ in range(self.number(1, 2))
        ]
        self.op(name, x, *(self.partner(x, shape) for shape in shapes), axis=axis)

    def index(self, x):
        axis, count = self.axis(x), self.pick(SIZES[:13])
        if self.pick([0, 1, 1]):
            self.op("GATHER", x, self.indices(self.pick([[], [count], [count]]), x.shape[axis]), axis=axis)
        else:
            self.op("GATHER_ND", x, self.indices([count, axis + 1], x.shape[: axis + 1]))

    def weights(self, x, shape, axis):
        """Weights and a bias that keep real values of the order of 1."""
        channels, rng = shape[axis], self.rng
        spread = math.sqrt(channels / math.prod(shape))
        hybrid = x.dtype == np.float32 and x not in self.rough and rng.random() < 0.15
        if not (x.quantization or hybrid):
            return self.operand(lambda: np.float32(rng.normal(0, spread, shape))), self.fresh([channels], "f")
        unsigned = x.dtype == np.uint8
        scales = rng.uniform(1, 2, 1 if unsigned else self.pick([1, channels])) * spread / 127
        coding = scales, unsigned * self.number(100, 150), axis
        weights = self.fresh(shape, np.uint8 if unsigned else np.int8, coding)
        if hybrid:
            return weights, self.fresh([channels], "f")
        bias = rng.integers(-5000, 5000, channels, np.int64 if x.dtype == np.int16 else np.int32)
        return weights, self.b.constant(bias, quantization=(scales * x.quantization[0], 0))

    def window(self, x):
        stride = self.pick([1, 1, 1, 1, 2, 2, (1, 2), (3, 1)])
        return {
            "stride": stride,
            "padding": self.pick("SAME SAME VALID"),
            "activation": self.pick(ACTIVATIONS),
        }

    def convolve(self, x):
        size = self.pick([(1, 1), (1, 1), (3, 3), (3, 3), (3, 3), (5, 5), (1, 3), (3, 1), (2, 2), (4, 7)])
        options = self.window(x) | self.rescaled(x) | {"dilation": self.pick([1] * 6 + [2, (1, 3)])}
        depth, filters = x.shape[3], self.pick(SIZES)
        if self.pick([0, 1, 1]):
            groups = math.gcd(depth, filters, self.pick([1, 1, 1, 12]))
            self.op("CONV_2D", x, *self.weights(x, [filters, *size, depth // groups], 0), **options)
        else:
            shape = [1, *size, depth * self.pick([1, 1, 1, 2, 3])]
            self.op("DEPTHWISE_CONV_2D", x, *self.weights(x, shape, 3), **options)

    def pool(self, x):
        size = self.pick([2, 3, (1, 4), (5, 2), x.shape[1:3]])
        options = self.window(x) | ({"padding": "VALID"} if size == x.shape[1:3] else {})
        self.op(self.pick("MAX_POOL_2D AVERAGE_POOL_2D " * 2 + "L2_POOL_2D"), x, filter=size, **options)

    def enlarge(self, x):
        batch, *cells, depth = x.shape
        if self.pick([0, 1]):
            size = [self.pick([2 * n, self.number(1, 2 * n)]) for n in cells]
            mode = self.pick([{}, {"align_corners": True}, {"half_pixel_centers": True}])
            self.op(self.pick("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR"), x, size, **mode)
        else:
            stride, filters, taps = self.number(1, 2), self.pick(SIZES[:14]), self.number(1, 4)
            weights, bias = self.weights(x, [filters, taps, self.number(1, 4), depth], 0)
            shape = [batch, *(n * stride for n in cells), filters]
            self.op("TRANSPOSE_CONV", shape, weights, x, bias, stride=stride, **self.rescaled(x))

    def dense(self, x):
        units, depth = self.pick(SIZES), x.shape[-1]
        match self.number(0, 3):
            case 0:
                flip = self.pick([False, True])
                shape = (*x.shape[: -2 * self.number(0, 1)], *(depth, units)[:: 1 - 2 * flip])
                self.op("BATCH_MATMUL", x, self.partner(x, shape), adj_y=flip, **self.rescaled(x))
            case 1 if len(x.shape) == 3 and x.dtype == np.float32:
                state, bias = self.b.variable([x.shape[0], units]), self.fresh([units], "f")
                weights = [np.float32(self.rng.normal(0, 0.5 / n**0.5, (units, n))) for n in (depth, units)]
                self.op("UNIDIRECTIONAL_SEQUENCE_RNN", x, *weights, bias, state, activation="TANH")
            case _:
                options = self.rescaled(x) | {"activation": self.pick(ACTIVATIONS), "keep_num_dims": True}
                self.op("FULLY_CONNECTED", x, *self.weights(x, [units, depth], 0), **options)

    def subgraph(self, given):
        inner = Graph(self.rng, self.b.subgraph(), self.most)
        inputs = [inner.b.input(x.shape, x.dtype, quantization=x.quantization) for x in given]
        inner.values, inner.rough = inputs[-2:], set(inputs[-2:]) if given[-1].dtype.kind == "f" else set()
        return inner, inputs

    def body(self, given):
        """A subgraph with two values like the last of those given, which may be its inputs, or swapped."""
        inner, inputs = self.subgraph(given)
        inner.grow(self.number(1, 4))
        like = given[-1].shape, given[-1].dtype, given[-1].quantization
        fits = [y for y in inner.values if (y.shape, y.dtype, y.quantization) == like]
        return inner.b, inputs, [fits[-1], self.pick(fits)]

    def control(self, x):
        if self.b.index and self.pick([0, 1, 1]):
            return
        pair = x, self.partner(x, x.shape)
        if self.pick([0, 1]):
            (then, _, first), (otherwise, _, second) = self.body(pair), self.body(pair)
            then.output(first)
            otherwise.output(second)
            results = self.op(
                "IF", self.fresh([], bool), *pair, then_subgraph_index=then, else_subgraph_index=otherwise
            )
        else:
            start = self.indices([], 5), *pair
            condition, (left, *_) = self.subgraph(start)
            condition.b.output(condition.b.greater(left, 0))
            body, (left, *_), carried = self.body(start)
            body.output(body.sub(left, 1), carried)
            results = self.op("WHILE", *start, cond_subgraph_index=condition.b, body_subgraph_index=body)
        self.rough.update(y for y in results if y.dtype.kind == "f")
