"""Every quantized form and substitute that an operator declares, run by LiteRT and TFLite Micro."""

import struct

import numpy as np
import pytest

from float_models import IMAGE, activation_types, built, checked, conv, normal, operators, samples_for
from minirt import Builder, schema
from minirt.analysis import quantize_model
from minirt.ops import REGISTRY, UnsupportedError

PADDINGS = [[0, 0], [1, 2], [2, 1], [0, 0]]
POOL = {"filter": 2, "stride": 2}


def positive(b, x):
    return b.add(b.abs(x), 0.5)


def named(name, *constants, **options):
    return lambda b, x: b.op(name, x, *constants, **options)


def with_other(name):
    return lambda b, x: b.op(name, x, b.reverse_v2(x, [1]))


def compared(name, chooser="SELECT_V2"):
    return lambda b, x: b.op(chooser, b.op(name, b.relu(x), 0.0), x, b.mul(x, 0.9))


ONE_INPUT = """ABS ELU EXP GELU HARD_SWISH L2_NORMALIZATION LOGISTIC LOG_SOFTMAX NEG RELU RELU6 RELU_0_TO_1
    RELU_N1_TO_1 SOFTMAX SQUARE TANH"""
CASES = {
    **{name: named(name) for name in ONE_INPUT.split()},
    **{
        name: with_other(name)
        for name in ["ADD", "ADD_N", "MAXIMUM", "MINIMUM", "MUL", "SQUARED_DIFFERENCE", "SUB"]
    },
    **{name: named(name, [1, 2]) for name in ["MEAN", "REDUCE_MAX", "REDUCE_MIN", "SUM"]},
    **{
        name: compared(name)
        for name in ["EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL"]
    },
    **{name: lambda b, x, name=name: b.op(name, positive(b, x)) for name in ("LOG", "RSQRT", "SQRT")},
    **{
        name: lambda b, x, name=name: b.add(b.op(name, b.mul(x, 0.0), 3), 1)
        for name in ("ARG_MAX", "ARG_MIN")
    },
    **{name: named(name, block_size=2) for name in ("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")},
    **{name: named(name, [9, 9]) for name in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")},
    "AVERAGE_POOL_2D": lambda b, x: [
        b.average_pool_2d(x, **POOL),
        b.average_pool_2d(x, filter=6, padding="VALID"),
    ],
    "BATCH_MATMUL": lambda b, x: [b.batch_matmul(x, x, adj_y=True), b.batch_matmul(x, normal(4, 5))],
    "BATCH_TO_SPACE_ND": lambda b, x: b.batch_to_space_nd(b.reshape(x, [4, 3, 3, 4]), [2, 2], [[0, 0]] * 2),
    "BROADCAST_TO": named("BROADCAST_TO", [2, *IMAGE[1:]]),
    "CAST": lambda b, x: b.mul(b.cast(b.greater(x, 0.0), dtype=np.float32), b.cast(x, dtype=np.float32)),
    "CONCATENATION": lambda b, x: b.concatenation(x, b.logistic(x), normal(*IMAGE), axis=3),
    "CONV_2D": lambda b, x: b.conv_2d(conv(b, x, 6, 3, stride=2), normal(4, 2, 2, 3), dilation=2),
    "DEPTHWISE_CONV_2D": named("DEPTHWISE_CONV_2D", normal(1, 3, 3, 8), padding="VALID"),
    "DIV": lambda b, x: [b.div(x, 3.0), b.div(x, positive(b, b.reverse_v2(x, [1])))],
    "DYNAMIC_UPDATE_SLICE": named("DYNAMIC_UPDATE_SLICE", normal(1, 2, 2, 4), [0, 1, 1, 0]),
    "EMBEDDING_LOOKUP": lambda b, x: b.embedding_lookup([2, 0], b.reshape(x, [6, 24])),
    "EXPAND_DIMS": named("EXPAND_DIMS", 0),
    "FILL": lambda b, x: b.fill([2, 3], b.reduce_max(x, [0, 1, 2, 3])),
    "FULLY_CONNECTED": lambda b, x: b.fully_connected(conv(b, x, 2, gains=[1, 5]), normal(5, 72)),
    "GATHER": named("GATHER", [3, 1], axis=1),
    "GATHER_ND": named("GATHER_ND", [[0, 1], [0, 4]]),
    "LEAKY_RELU": named("LEAKY_RELU", alpha=0.2),
    "MAX_POOL_2D": named("MAX_POOL_2D", **POOL),
    "MIRROR_PAD": named("MIRROR_PAD", PADDINGS, mode="REFLECT"),
    "PACK": with_other("PACK"),
    "PAD": named("PAD", PADDINGS),
    "PADV2": named("PADV2", PADDINGS, 6.0),
    "POW": lambda b, x: [b.pow(positive(b, x), power) for power in (-0.5, 2.0, 3.0)],
    "PRELU": named("PRELU", normal(4)),
    "RANK": lambda b, x: [b.rank(x), b.relu(x)],
    "RESHAPE": named("RESHAPE", [6, -1]),
    "REVERSE_V2": named("REVERSE_V2", [2]),
    "SELECT": compared("GREATER", "SELECT"),
    "SELECT_V2": compared("GREATER"),
    "SHAPE": lambda b, x: b.reshape(b.relu(x), b.shape(x)),
    "SLICE": named("SLICE", [0, 1, 1, 0], [1, 3, 3, 2]),
    "SPACE_TO_BATCH_ND": named("SPACE_TO_BATCH_ND", [2, 2], [[0, 0]] * 2),
    "SPLIT": lambda b, x: b.split(3, x, outputs=2),
    "SPLIT_V": named("SPLIT_V", [1, 3], 3, outputs=2),
    "SQUEEZE": named("SQUEEZE"),
    "STRIDED_SLICE": named("STRIDED_SLICE", [0] * 4, IMAGE, [1, 2, 2, 1]),
    "TILE": named("TILE", [1, 2, 1, 1]),
    "TOPK_V2": lambda b, x: b.topk_v2(x, 2)[0],
    "TRANSPOSE": named("TRANSPOSE", [0, 3, 1, 2]),
    "TRANSPOSE_CONV": lambda b, x: b.transpose_conv([1, 12, 12, 3], normal(3, 3, 3, 4), x, stride=2),
    "UNPACK": named("UNPACK", axis=3),
    "ZEROS_LIKE": lambda b, x: b.add(x, b.zeros_like(x)),
}
TESTED_ELSEWHERE = """ASSIGN_VARIABLE Convolution2DTransposeBias DEQUANTIZE IF QUANTIZE READ_VARIABLE
    UNIDIRECTIONAL_SEQUENCE_LSTM WHILE"""
NO_SUBSTITUTE = (
    "CEIL COS FLOOR LOGICAL_NOT ROUND SIGN SIN"  # these only share a function with those that have
)


def test_every_declaration_has_a_case():
    declared = {name for name, facts in REGISTRY.items() if facts.type_versions or facts.substitute}
    assert declared == {*CASES, *TESTED_ELSEWHERE.split(), *NO_SUBSTITUTE.split()}


@pytest.mark.parametrize("activations", ["int8", "int16"])
@pytest.mark.parametrize("name", CASES)
def test_an_operator(name, activations):
    model = built(CASES[name])
    assert name in operators(model)
    quantized = checked(model, 18 if name == "EXP" else 23, on_micro=False, activations=activations)
    assert "FLOAT32" not in activation_types(quantized)
    for operator in quantized.subgraphs[0].operators:
        code, type = (
            quantized.operator_codes[operator.opcode_index],
            quantized.subgraphs[0].tensors[operator.outputs[0]].type,
        )
        assert code.version >= REGISTRY[code.builtin_code].type_versions.get(type, 1)


def test_mediapipes_transposed_convolution_becomes_the_builtin():
    options = struct.pack("<3i", 1, 2, 2)
    model = built(
        lambda b, x: b.op(
            "Convolution2DTransposeBias", x, normal(2, 2, 2, 4), normal(2), custom_options=options
        )
    )
    result = quantize_model(model, samples_for(model))
    assert operators(schema.load(result.data)) == ["TRANSPOSE_CONV"]
    assert result.snr_db > 30


def test_an_operator_with_no_int8_form_is_named_or_stays_float():
    model = built(lambda b, x: conv(b, b.cos(b.sin(conv(b, x, 4), name="wave")), 4))
    with pytest.raises(
        UnsupportedError, match=r"SIN \(for tensor 'wave'\) has no int8 form; COS .*--allow-float"
    ):
        quantize_model(model, "a file that is never opened.npy")
    quantized = checked(model, 28, allow_float=True)
    assert operators(quantized) == ["CONV_2D", "DEQUANTIZE", "SIN", "COS", "QUANTIZE", "CONV_2D"]


def test_a_divisor_that_changes_sign_is_refused():
    model = built(lambda b, x: b.div(x, b.add(b.reverse_v2(x, [1]), 2.0)))
    with pytest.raises(UnsupportedError, match=r"DIV .* only if its divisor is positive"):
        quantize_model(model, samples_for(model))
    assert "DIV" in operators(schema.load(quantize_model(model, samples_for(model), allow_float=True).data))


def test_weights_that_are_computed_are_refused():
    model = built(lambda b, x, weights: b.fully_connected(x, weights), (1, 4), (3, 4))
    with pytest.raises(UnsupportedError, match=r"FULLY_CONNECTED .* weights and bias are constants"):
        quantize_model(model, samples_for(model))


def test_float16_and_dynamic_range_weights_are_read():
    def layers(b, x):
        x = b.fully_connected(x, b.dequantize(normal(8, 4).astype(np.float16)))
        codes = np.clip(normal(3, 8) * 50, -127, 127).astype(np.int8)
        return b.fully_connected(x, b.constant(codes, quantization=(0.02, 0)))

    assert operators(checked(built(layers, (1, 4)), 30)) == ["FULLY_CONNECTED"] * 2


def test_a_composite_is_replaced_by_its_decomposition():
    def calling(b, x):
        inner = b.subgraph()
        inner.output(inner.tanh(conv(inner, inner.input(IMAGE), 4)))
        return b.relu(b.op("STABLEHLO_COMPOSITE", x, decomposition_subgraph_index=inner))

    quantized = checked(built(calling), 28)
    assert (len(quantized.subgraphs), operators(quantized)) == (1, ["CONV_2D", "TANH", "RELU"])


def test_layers_that_share_weights_still_do():
    def unrolled(b, x):
        weights = b.constant(normal(16, 16) / 4)
        for _ in range(3):
            x = b.tanh(b.fully_connected(x, weights))
        return x

    graph = checked(built(unrolled, (1, 16)), 28).subgraphs[0]
    assert len({operator.inputs[1] for operator in graph.operators[::2]}) == 1


@pytest.mark.parametrize("infinity", [-1e9, -np.inf, np.finfo(np.float32).min])
@pytest.mark.parametrize("is_added", [False, True])
def test_an_attention_mask_does_not_take_over_the_range(infinity, is_added):
    visible = np.tri(6, dtype=bool)

    def attention(b, x):
        mask = np.where(visible, 0, infinity).astype(np.float32)
        return b.softmax(b.add(x, mask) if is_added else b.select_v2(visible, x, np.float32(infinity)))

    checked(built(attention, (1, 6, 6)), 28)


def test_a_table_keeps_the_rows_that_no_sample_picked():
    b, table = Builder(), normal(10, 4) * np.float32([1] * 9 + [5])[:, None]
    b.output(b.gather(table, b.input((1, 3), np.int32)))
    words = np.random.default_rng(0).integers(0, 10, (2, 40, 1, 3), np.int32)
    checked(b.build(), 30, [words[0] % 9], [words[1]])


def test_shape_arithmetic_is_folded_only_if_tflite_micro_needs_that():
    def flatten(b, x):
        size = b.reduce_prod(b.slice(b.shape(x), [1], [3]), [0], keep_dims=True)
        return b.reshape(b.relu(x), b.concatenation([-1], size))

    assert operators(checked(built(flatten, (None, 2, 3, 4)), 30)) == ["RELU", "RESHAPE"]
    still_open = checked(built(lambda b, x: conv(b, x, 2), (None, 2, 3, 4)), 30)
    assert still_open.subgraphs[0].tensors[still_open.subgraphs[0].inputs[0]].shape_signature == (-1, 2, 3, 4)


def test_what_tflite_micro_lacks_is_repaired():
    model = built(lambda b, x: b.tile(b.gelu(x), [1, 2, 1, 1]))
    assert not {"GELU", "TILE"} & set(operators(checked(model, 30)))


def test_an_empty_constant():
    checked(built(lambda b, x: b.concatenation(x, np.zeros((1, 0), np.float32), axis=1), (1, 4)), 30)
