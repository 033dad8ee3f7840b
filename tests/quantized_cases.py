"""One random use of each operator that takes quantized tensors, with its answer in float64.

A case gets a `Draw`, makes operands with it, and calls `expect`. The answer may be one output step off, plus
any `slack`: the real error that the operator's own rounding of intermediate values, or its table, explains.
"""

import math

import numpy as np

import minirt
from oracles import run_minirt

CASES = {}
ALL, BYTES, SIGNED = ("int8", "uint8", "int16"), ("int8", "uint8"), ("int8", "int16")


def case(*operators, types=ALL):
    def add(function):
        CASES.update(dict.fromkeys(operators, (function, types)))
        return function

    return add


def scale_of(value):
    return float(value.quantization[0])


# Operators that move, pick or add up values. Their answer is their own result on float64 tensors.
# A tuple is the shape of a quantized operand.
MASK = np.array([[True, False, True], [False, False, True]])
MOVEMENTS = {
    "BATCH_TO_SPACE_ND": ([(4, 2, 2, 1), [2, 2], [[0, 1], [0, 0]]], {}),
    "BROADCAST_TO": ([(1, 9), [2, 9]], {}),
    "REDUCE_WINDOW": ([(9,), (), [3], [2], [1]], {"reduce_function": "MAXIMUM"}),
    "STABLEHLO_GATHER": (
        [(9,), [[5], [1]]],
        {"offset_dims": [1], "start_index_map": [0], "index_vector_dim": 1, "slice_sizes": [3]},
    ),
    "STABLEHLO_PAD": (
        [(5,), ()],
        {"edge_padding_low": [2], "edge_padding_high": [-1], "interior_padding": [1]},
    ),
    "CONCATENATION": ([(2, 9), (3, 9)], {"axis": 0}),
    "DEPTH_TO_SPACE": ([(1, 2, 2, 4)], {"block_size": 2}),
    "DILATE": ([(3, 3), [2, 1], ()], {}),
    "DYNAMIC_UPDATE_SLICE": ([(4, 4), (2, 2), [1, 2]], {}),
    "EMBEDDING_LOOKUP": ([[2, 0], (3, 9)], {}),
    "EXPAND_DIMS": ([(9,), [0]], {}),
    "FILL": ([[2, 2], ()], {}),
    "GATHER": ([(4, 5), [3, 0]], {}),
    "GATHER_ND": ([(4, 5), [[3], [0]]], {}),
    "HASHTABLE_LOOKUP": ([[7, 3, 2], [2, 7], (2, 4)], {}),
    "MATRIX_DIAG": ([(2, 4)], {}),
    "MATRIX_SET_DIAG": ([(4, 4), (4,)], {}),
    "MAXIMUM": ([(4, 9), (9,)], {}),
    "MINIMUM": ([(4, 9), (9,)], {}),
    "MIRROR_PAD": ([(3, 4), [[1, 2], [3, 0]]], {"mode": "REFLECT"}),
    "ONE_HOT": ([[0, 2], np.int32(3), (), ()], {"axis": -1}),
    "PACK": ([(9,), (9,)], {"axis": 0}),
    "PAD": ([(3, 4), [[1, 2], [3, 0]]], {}),
    "REDUCE_MAX": ([(9, 3), [1]], {}),
    "REDUCE_MIN": ([(9, 3), [1]], {}),
    "RESHAPE": ([(3, 4), [12]], {}),
    "RESIZE_NEAREST_NEIGHBOR": ([(1, 3, 3, 2), [4, 5]], {}),
    "REVERSE_SEQUENCE": ([(2, 5), [3, 5]], {"seq_dim": 1, "batch_dim": 0}),
    "REVERSE_V2": ([(3, 4), [1]], {}),
    "SCATTER_ND": ([[[0], [2], [0]], (3, 4), [4, 4]], {}),
    "SEGMENT_SUM": ([(3, 4), [0, 0, 2]], {}),
    "SELECT": ([MASK, (2, 3), (2, 3)], {}),
    "SELECT_V2": ([MASK, (2, 3), (3,)], {}),
    "SLICE": ([(4, 9), [1, 2], [2, -1]], {}),
    "SPACE_TO_BATCH_ND": ([(1, 3, 4, 1), [2, 2], [[1, 0], [0, 0]]], {}),
    "SPACE_TO_DEPTH": ([(1, 4, 4, 1)], {"block_size": 2}),
    "SPARSE_TO_DENSE": ([[0, 3], [5], (2,), ()], {}),
    "SPLIT": ([np.int32(0), (4, 5)], {"num_splits": 2}),
    "SPLIT_V": ([(4, 5), [3, 1], np.int32(0)], {"num_splits": 2}),
    "SQUEEZE": ([(1, 9)], {}),
    "STRIDED_SLICE": ([(4, 9), [0, 8], [4, 0], [2, -1]], {}),
    "TILE": ([(2, 3), [2, 2]], {}),
    "TOPK_V2": ([(2, 9), np.int32(4)], {}),
    "TRANSPOSE": ([(3, 4), [1, 0]], {}),
    "UNPACK": ([(2, 9)], {"num": 2, "axis": 0}),
    "UNSORTED_SEGMENT_MAX": ([(3, 4), [1, 0, 1], np.int32(2)], {}),
    "UNSORTED_SEGMENT_MIN": ([(3, 4), [1, 0, 1], np.int32(2)], {}),
    "UNSORTED_SEGMENT_SUM": ([(3, 4), [1, 0, 1], np.int32(3)], {}),
    "ZEROS_LIKE": ([(5,)], {}),
}


@case(*MOVEMENTS)
def movement(d):
    operands, options = MOVEMENTS[d.operator]
    arrays = [x if isinstance(x, tuple) else np.asarray(x, getattr(x, "dtype", np.int32)) for x in operands]
    codes, reals = zip(*(d.tensor(*x) if isinstance(x, tuple) else (x, x) for x in arrays), strict=True)
    twin = minirt.Builder()
    twin.output(twin.op(d.operator, *(twin.constant(np.asarray(x)) for x in reals), **options))
    real = run_minirt(twin, [], "numpy")[0]
    # LiteRT joins uint8 tensors in float32, whose error grows with their scales.
    is_joined = d.operator in ("CONCATENATION", "PACK") and d.dtype == np.uint8
    slack = 1e-4 * max(map(scale_of, codes)) if is_joined else 0
    second = {"TOPK_V2": np.int32, "HASHTABLE_LOOKUP": np.uint8}.get(d.operator)
    d.expect(real, *codes, slack=slack, dtype=[d.dtype, second] if second else d.dtype, **options)


@case("PADV2")
def pad_with_a_value(d):
    x, real = d.tensor(9)
    value, frame = d.tensor(quantization=(quantization := d.calibrate(real)))
    d.expect(np.pad(real, (1, 2), constant_values=frame), x, [[1, 2]], value, quantization=quantization)


def _maximum_body(d):
    body = d.builder.subgraph()
    body.output(body.maximum(body.input([], d.dtype), body.input([], d.dtype)))
    return body


@case("STABLEHLO_REDUCE_WINDOW")
def reduce_window(d):
    (x, real), (start, least) = d.tensor(8), d.tensor()
    options = {"window_dimensions": [2], "window_strides": [2], "body_subgraph_index": _maximum_body(d)}
    d.expect(np.maximum(real.reshape(4, 2).max(1), least), x, start, **options)


@case("STABLEHLO_SCATTER")
def scatter_window(d):
    (x, real), (updates, new) = d.tensor(8), d.tensor(1, 3)
    real[2:5] = np.maximum(real[2:5], new[0])
    options = {"update_window_dims": [1], "scatter_dims_to_operand_dims": [0], "index_vector_dim": 1}
    d.expect(real, x, [[2]], updates, update_computation_subgraph_index=_maximum_body(d), **options)


@case("CIRCULAR_BUFFER")
def circular_buffer(d):
    x, real = d.tensor(1, 1, 3, 3)
    d.expect(real, x, shape=real.shape, cycles_max=1)


@case("WHERE")
def where(d):
    x, real = d.tensor(3, 9)
    d.expect(np.argwhere(real), x)


@case("ARG_MAX", "ARG_MIN")
def arg(d):
    x, real = d.tensor(3, 9)
    d.expect((np.argmax if d.operator == "ARG_MAX" else np.argmin)(real, 1), x, np.int32(1))


COMPARISONS = {
    "EQUAL": np.equal,
    "NOT_EQUAL": np.not_equal,
    "LESS": np.less,
    "LESS_EQUAL": np.less_equal,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
}


@case(*COMPARISONS)
def comparison(d):
    """Values less than a step apart may round to the same, so the second operand keeps clear of that."""
    a, p = d.tensor(40)
    scale, zero_point = d.shared or d.quantization()
    codes = d.codes(40, d.dtype, zero_point)
    q = (codes.astype(float) - zero_point) * scale
    keep = (p == q) | (np.abs(p - q) > 0.999 * min(scale, scale_of(a)))
    d.inputs[-1] = np.where(keep, d.inputs[-1], a.quantization[1]).astype(d.dtype)
    b = d.feed(np.where(keep, codes, zero_point).astype(d.dtype), (scale, zero_point))
    d.expect(COMPARISONS[d.operator](p * keep, q * keep), a, b)


@case("ADD", "SUB", "MUL")
def arithmetic(d):
    (a, p), (b, q) = d.tensor(9, 1), d.tensor(9)
    real = {"ADD": p + q, "SUB": p - q, "MUL": p * q}[d.operator]
    d.expect(real, a, b, activation=d.activation(), slack=0 if d.operator == "MUL" else common_step(d, a, b))


def common_step(d, a, b):
    return max(scale_of(a), scale_of(b)) * 2.0 ** (-14 if d.dtype == np.int16 else -19) * d.extreme


@case("DIV")
def divide(d):
    (a, p), (b, q) = d.tensor(9, 1), d.tensor(9, least=1)
    d.expect(p / q, a, b, activation=d.activation())


@case("SQUARED_DIFFERENCE")
def squared_difference(d):
    (a, p), (b, q) = d.tensor(9, 1), d.tensor(9)
    error = max(scale_of(a), scale_of(b)) * (2.5 if d.dtype == np.int16 else 2.5 / 128)
    d.expect((p - q) ** 2, a, b, slack=error * (2 * np.abs(p - q) + error))


@case("ADD_N")
def add_many(d):
    codes, reals = zip(*(d.tensor(9) for _ in range(d.pick(2, 3, 40) if d.shared else 3)), strict=True)
    d.expect(sum(reals), *codes, slack=1e-9 * sum(map(np.abs, reals)))


@case("PRELU")
def prelu(d):
    (x, real), (alpha, slope) = d.tensor(9, 4), d.tensor(4)
    d.expect(np.where(real < 0, real * slope, real), x, alpha)


@case("LEAKY_RELU")
def leaky_relu(d):
    (x, real), alpha = d.tensor(40), d.pick(0.25, -0.5, 3.0, 0.0)
    d.expect(np.where(real < 0, real * alpha, real), x, alpha=alpha)


FUNCTIONS = {
    "ABS": np.abs,
    "QUANTIZE": lambda x: x,
    "RELU": lambda x: np.maximum(x, 0),
    "RELU6": lambda x: np.clip(x, 0, 6),
    "RELU_0_TO_1": lambda x: np.clip(x, 0, 1),
    "RELU_N1_TO_1": lambda x: np.clip(x, -1, 1),
}
TABLES = {
    "ELU": lambda x: np.where(x < 0, np.expm1(x), x),
    "EXP": np.exp,
    "GELU": lambda x: x / 2 * np.vectorize(math.erfc)(-x / 2**0.5),
    "LOG": np.log,
}


@case(*FUNCTIONS)
def function(d):
    x, real = d.tensor(40)
    d.expect(FUNCTIONS[d.operator](real), x)


@case("DEQUANTIZE")
def dequantize(d):
    x, real, _ = d.weights(3, 9, axis=0)
    d.expect(real.astype(np.float32), x, slack=1e-6 * np.abs(real))


@case(*TABLES)
def table(d):
    """An int16 table has an entry for each 128 codes, and interpolates between them."""
    d.symmetric, d.shared = d.dtype == np.int16, None
    x, real = d.tensor(40, least=1 + 255 * d.symmetric if d.operator == "LOG" else -np.inf)
    exact, gap = TABLES[d.operator], 130 * scale_of(x) * d.symmetric
    wander = np.max([np.abs(exact(real + gap * part) - exact(real)) for part in np.linspace(-1, 1, 9)], 0)
    d.expect(exact(real), x, slack=np.nan_to_num(wander, nan=np.inf) + 2e-7 + 1e-4 * np.abs(exact(real)))


@case("SQRT", "RSQRT")
def root(d):
    x, real = d.tensor(40, least=1)
    real = real ** (0.5 if d.operator == "SQRT" else -0.5)
    d.expect(real, x, slack=real * (1e-6 if d.operator == "SQRT" else 2**-10))


@case("HARD_SWISH", types=BYTES)
def hard_swish(d):
    x, real = d.tensor(99)
    quantization = d.calibrate(real)
    d.expect(real * np.clip(real / 6 + 0.5, 0, 1), x, quantization=quantization, slack=1.2 * quantization[0])


@case("LOGISTIC", "TANH")
def sigmoid(d):
    d.symmetric, d.shared = d.dtype == np.int16, None
    (x, real), tanh = d.tensor(99), d.operator == "TANH"
    fixed = (2**-7, int(d.limits.min) + 128) if tanh else (2**-8, int(d.limits.min))
    quantization = (2**-15, 0) if d.symmetric else d.pick(fixed, None)
    real = np.tanh(real) if tanh else 1 / (1 + np.exp(-real))
    d.expect(real, x, quantization=quantization, slack=2**-13 if d.symmetric else 1e-6)


def _logits(d):
    x, real = d.tensor(4, d.pick(2, 9, 700))
    real -= real.max(1, keepdims=True)
    return x, real - np.log(np.exp(real).sum(1, keepdims=True))


@case("SOFTMAX")
def softmax(d):
    """The int16 table of exp ends at -10, so each logit below that still has a small share."""
    (x, real), wide = _logits(d), d.dtype == np.int16
    quantization = (2**-15, 0) if wide else (2**-8, int(d.limits.min))
    d.expect(np.exp(real), x, quantization=quantization, slack=wide * (3e-4 + real.shape[1] * 2**-14))


@case("LOG_SOFTMAX", types=BYTES)
def log_softmax(d):
    x, real = _logits(d)
    d.expect(real, x, quantization=(1 / 16, int(d.limits.max)))


@case("L2_NORMALIZATION", types=BYTES)
def l2_normalization(d):
    x, real = d.tensor(4, d.pick(1, 9, 40000))
    real /= np.maximum(np.linalg.norm(real, axis=1, keepdims=True), 1e-30)
    d.expect(real, x, quantization=(1 / 128, int(d.limits.min) + 128))


def _long_rows(d):
    """Sometimes of one extreme code, and so long that int16 sums outgrow int32."""
    x, real = d.tensor(2, d.pick(1, 7, 300, 70000))
    if d.pick(True, False):
        d.inputs[-1][0] = d.limits.max
        real[0] = (d.limits.max - x.quantization[1]) * scale_of(x)
    return x, real


@case("SUM", "MEAN")
def total(d):
    x, real = _long_rows(d)
    slack = 1e-12 * np.abs(real).sum(1)
    d.expect(real.sum(1) if d.operator == "SUM" else real.mean(1), x, [1], slack=slack)


@case("CUMSUM")
def cumsum(d):
    x, real = d.tensor(2, d.pick(5, 300))
    d.expect(real.cumsum(1), x, np.int32(1), slack=1e-12 * np.abs(real).cumsum(1))


@case("REDUCE_PROD", types=SIGNED)
def product(d):
    """The first product is rounded to the input's step, and each multiplier to 15 bits."""
    x, real = d.tensor(9, 2)
    quantization = d.calibrate(real.prod(1))
    slack = scale_of(x) * quantization[0] ** 0.5 + 1e-4 * np.abs(real.prod(1))
    d.expect(real.prod(1), x, [1], quantization=quantization, slack=slack)


@case("MAX_POOL_2D", "AVERAGE_POOL_2D")
def pool(d):
    x, real = d.tensor(1, 4, 6, 3)
    real = (np.max if d.operator == "MAX_POOL_2D" else np.mean)(real.reshape(1, 2, 2, 3, 2, 3), (2, 4))
    options = {"filter_height": 2, "filter_width": 2, "stride": 2, "padding": "VALID"}
    d.expect(real, x, activation=d.activation(), slack=1e-9 * scale_of(x), **options)


@case("RESIZE_BILINEAR")
def bilinear(d):
    x, real = d.tensor(1, 2, 2, 3)
    weights = np.array([[1, 0], [0.5, 0.5], [0, 1], [0, 1]])
    d.expect(np.einsum("yi,xj,bijc->byxc", weights, weights, real), x, [4, 4], slack=1e-9 * scale_of(x))


def _layer_slack(d, real):
    """Sums of int16 products are rescaled by a multiplier of 15 bits."""
    return np.abs(real) * 2**-14 * (d.dtype == np.int16)


def _bias_slack(bias, scales):
    """A bias is rounded to the accumulator's scale."""
    return scales * (not np.allclose(bias.spec.quantization.scale, scales, 1e-6, 0))


@case("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")
def convolution(d):
    x, real = d.tensor(1, 4, 4, 3)
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(real, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2)
    )
    if d.operator == "DEPTHWISE_CONV_2D":
        weights, taps, scales = d.weights(1, 3, 3, 3, axis=3)
        real = np.einsum("byxcij,ijc->byxc", windows, taps[0])
    else:
        weights, taps, scales = d.weights(3, 3, 3, 3, axis=0)
        real = np.einsum(
            "byxcij,oijc->byxo", windows, taps if d.operator == "CONV_2D" else taps[:, ::-1, ::-1]
        )
    bias, offsets = d.bias(3, scales := scales * scale_of(x))
    operands = ([1, 4, 4, 3], weights, x) if d.operator == "TRANSPOSE_CONV" else (x, weights)
    slack = _layer_slack(d, real + offsets) + _bias_slack(bias, scales) + 1e-7 * np.abs(offsets)
    d.expect(real + offsets, *operands, bias, padding="SAME", activation=d.activation(), slack=slack)


@case("CONV_3D", "CONV_3D_TRANSPOSE")
def convolution_3d(d):
    x, real = d.tensor(1, 2, 2, 2, 3)
    weights, taps, _ = d.weights(1, 1, 1, 3, 3)
    operands = (x, weights) if d.operator == "CONV_3D" else ([1, 2, 2, 2, 3], weights, x)
    real = real @ (taps[0, 0, 0] if d.operator == "CONV_3D" else taps[0, 0, 0].T)
    d.expect(real, *operands, slack=_layer_slack(d, real))


@case("FULLY_CONNECTED")
def fully_connected(d):
    x, real = _long_rows(d)
    weights, matrix, scales = d.weights(3, real.shape[1], axis=0)
    bias, offsets = d.bias(3, scales := scales * scale_of(x))
    real = real @ matrix.T + offsets
    slack = _layer_slack(d, real) + _bias_slack(bias, scales) + 1e-7 * np.abs(offsets)
    d.expect(real, x, weights, bias, activation=d.activation(), slack=slack)
    if d.dtype == np.int8:  # the hybrid form, which rounds each row of floats to 8 bits
        rows = d.rng.standard_normal((2, 9)).astype(np.float32) * np.float32(scale_of(x))
        weights, matrix, _ = d.weights(3, 9, axis=0, symmetric=True)
        slack = np.abs(rows).max(1, keepdims=True) / 250 * np.abs(matrix).sum(1)
        options = {"asymmetric_quantize_inputs": d.pick(True, False)}
        d.expect(np.float32(rows @ matrix.T), d.feed(rows), weights, slack=slack, **options)


@case("BATCH_MATMUL")
def batch_matmul(d):
    (a, p), (b, q) = d.tensor(2, 3, 9), d.tensor(2, 9, 4)
    d.expect(p @ q, a, b, slack=_layer_slack(d, p @ q) + 1e-12 * np.abs(p) @ np.abs(q))


@case("SVDF", types=["int8"])
def svdf(d):
    """The first step, in which the state holds only the newest features."""
    x, real = d.tensor(2, 5)
    (features, first, _), (times, second, scales) = d.weights(4, 5), d.weights(4, 3)
    real = real @ first.T
    scale, zero_point = d.calibrate(real)
    state = d.builder.variable([2, 12], np.int8, quantization=(scale, zero_point))
    real = np.clip(real, (-128 - zero_point) * scale, (127 - zero_point) * scale) * second[:, -1]
    bias, offsets = d.bias(4, scales * scale)
    slack = scale * np.abs(second[:, -1]) + _bias_slack(bias, scales * scale) + 1e-7 * np.abs(offsets)
    d.expect(real + offsets, x, features, times, bias, state, rank=1, activation=d.activation(), slack=slack)


@case("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", types=["int8"])
def lstm(d):
    """Its gates are Q3.12 by definition, so its scales stay ordinary, though unequal."""
    d.extreme, is_sequence = False, d.operator != "LSTM"
    x, real = d.tensor(*((2, 3, 4) if is_sequence else (2, 4)), quantization=(0.005, d.zero_point("int8")))
    inputs, recurrent = ([d.weights(3, depth) for _ in range(4)] for depth in (4, 3))
    biases = [d.bias(3, scales * 0.005 / 7) for *_, scales in inputs]
    hidden = (1 / 100, int(d.rng.integers(-20, 20)))
    cell_scale = 2**-12 * (d.pick(1, 1.3) if is_sequence else 1)
    states = [
        d.builder.variable([2, 3], np.int8, quantization=hidden),
        d.builder.variable([2, 3], np.int16, quantization=(cell_scale, 0)),
    ]
    output, cell, steps = np.zeros((2, 3)), np.zeros((2, 3)), []
    for step in real.reshape(2, -1, 4).transpose(1, 0, 2):
        gates = [
            step @ w[1].T + output @ r[1].T + b[1] for w, r, b in zip(inputs, recurrent, biases, strict=True)
        ]
        admit, keep, _, show = 1 / (1 + np.exp(-np.array(gates)))
        cell = keep * cell + admit * np.tanh(gates[2])
        steps.append(output := show * np.tanh(cell))
    operands = [*(w[0] for w in inputs + recurrent), None, None, None, *(b[0] for b in biases), None, None]
    intermediates = [d.builder.intermediate(np.int8, d.quantization()) for _ in range(5)]
    d.expect(
        np.stack(steps, 1).reshape(*real.shape[:-1], 3),
        *(x, *operands, *states, None, None, None, None),
        fused_activation_function="TANH",
        intermediates=intermediates,
        quantization=d.pick(hidden, (1 / 70, 9)),
        slack=1 / 100,
    )
