"""Each repaired model must give, on TFLite Micro, what minirt gives for the original."""

from contextlib import suppress

import numpy as np
import pytest

from arenas import Network
from micro_cases import USUAL_TYPES, Case
from micro_process import run_isolated
from minirt import Builder, ModelError, schema
from minirt.analysis import check_micro
from minirt.analysis.fix import verified_repair
from minirt.analysis.micro.check import operator_names
from oracles import assert_same, minirt_runner, random_array, run_litert, run_micro, run_minirt

pytest.importorskip("tflite_micro")


def repaired(model):
    """The repaired model's operators, once it has no findings and answers as the original does."""
    before = schema.dump(model)
    result, changes = verified_repair(model)
    assert changes and schema.dump(model) == before
    assert check_micro(result).fault_count == 0
    assert verified_repair(result) == (result, [])
    graph, rng = model.subgraphs[0], np.random.default_rng(0)
    inputs = [random_array(rng, graph.tensors[i].shape, graph.tensors[i].dtype) for i in graph.inputs]
    for actual, expected in zip(
        run_micro(schema.dump(result), inputs), run_minirt(before, inputs, "numpy"), strict=True
    ):
        assert_same(actual, expected)
    run_litert(schema.dump(result), inputs)  # it is still an ordinary model
    return operator_names(result)


def layer(net, operator, x, weights, **options):
    channels = weights[0 if operator == "CONV_2D" else 3]
    return net.op(operator, x, net.weights(*weights), net.bias(channels), quantization=net.scale, **options)


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.int16])
@pytest.mark.parametrize(("paddings", "crops"), [([2, 3], [0, 1]), ([0, 1], [0, 1]), ([4, 1], [0, 1])])
def test_a_dilated_1d_convolution(dtype, paddings, crops):
    net = Network(dtype, (1, 9, 3))
    x = net.expand_dims(net.space_to_batch_nd(net.image, [2], [paddings]), 1)
    x = net.squeeze(layer(net, "CONV_2D", x, (4, 1, 3, 3), padding="VALID"), squeeze_dims=[1])
    assert "SPACE_TO_BATCH_ND" not in repaired(net.finish(net.batch_to_space_nd(x, [2], [crops])))


def test_a_dilated_depthwise_convolution():
    net = Network(np.int8, (1, 8, 7, 3))
    x = net.space_to_batch_nd(net.image, [2, 3], [[2, 2], [3, 5]])
    x = layer(net, "DEPTHWISE_CONV_2D", x, (1, 3, 3, 3), padding="VALID")
    assert repaired(net.finish(net.batch_to_space_nd(x, [2, 3], [[0, 0], [0, 2]]))) == ["DEPTHWISE_CONV_2D"]


def test_upsampling_is_one_resize():
    net = Network(np.int8, (1, 3, 5, 2))
    x = net.reshape(net.tile(net.expand_dims(net.image, 2), [1, 1, 2, 1, 1]), [1, 6, 5, 2])
    x = net.reshape(net.tile(net.expand_dims(x, 3), [1, 1, 1, 3, 1]), [1, 6, 15, 2])
    assert repaired(net.finish(x)) == ["RESIZE_NEAREST_NEIGHBOR"]


def test_shape_arithmetic_and_float16_weights_are_folded_and_stale_shapes_mended():
    b = Builder()
    x = b.input([None, 4, 3])
    sizes = b.pack(b.reduce_prod(b.gather(b.shape(x), [0, 1]), [0]), 3)
    weights = b.dequantize(b.constant(np.ones((600, 3), np.float16)))
    b.output(b.fully_connected(b.reshape(x, sizes, shape=[1, 1]), weights, shape=[1, 600]))
    assert repaired(b.build()) == ["FULLY_CONNECTED", "RESHAPE"]


def transposed(net, taps, size, **options):
    operands = [1, size, size, 2], net.weights(2, taps, taps, 4), net.image, net.bias(2)
    return net.transpose_conv(*operands, stride=2, padding="SAME", quantization=net.scale, **options)


def dense(net, scales, *bias, **options):
    weights = net.constant(random_array(net.rng, (3, 4), np.int8), quantization=(scales, 0, 0))
    return net.fully_connected(net.image, weights, *bias, quantization=net.scale, **options)


REWRITES = {
    "GELU table": (np.int8, lambda n: n.gelu(n.image)),
    "float island": (
        np.int8,
        lambda n: n.quantize(n.gelu(n.dequantize(n.image)), dtype=np.int8, quantization=n.scale),
    ),
    "softsign": (
        np.int8,
        lambda n: n.div(
            n.image, n.add(n.abs(n.image), 1.0, quantization=(0.001, -128)), quantization=(2.0, 0)
        ),
    ),
    "root of a shifted input": (np.int8, lambda n: n.sqrt(n.add(n.image, 7.0, quantization=(0.06, -100)))),
    "threshold": (np.int8, lambda n: n.greater(n.quantize(n.image, quantization=(2.0, 0)), 3.0)),
    "approximate GELU": (np.float32, lambda n: n.gelu(n.image, approximate=True)),
    "cube": (np.float32, lambda n: n.pow(n.image, 3.0)),
    "clamp": (np.int16, lambda n: n.relu_n1_to_1(n.image, quantization=(1e-4, 0))),
    "tile": (np.int8, lambda n: n.tile(n.image, [1, 2, 1, 3])),
    "select": (np.float32, lambda n: n.select(n.less(n.image, 0.0), n.image, n.neg(n.image))),
    "select of indices": (
        np.float32,
        lambda n: n.select_v2(n.less(n.image, 0.0), n.cast(n.image, dtype="INT32"), 7),
    ),
    "bytes": (np.float32, lambda n: n.add(n.cast(n.input([4], np.uint8), dtype=np.float32), n.image)),
    "mask": (np.float32, lambda n: n.unpack(n.reduce_any(n.greater(n.image, 1.0), [3]), axis=-2)[1]),
    "bias of another scale": (
        np.int8,
        lambda n: dense(n, [0.01], n.constant([9, -9, 5], quantization=(0.3, 0))),
    ),
    "tiny mean": (np.int8, lambda n: n.mean(n.image, [3], quantization=(1e-9, 1))),
    "int16 mirror": (np.int16, lambda n: n.mirror_pad(n.image, [[0, 0], [1, 2], [1, 1], [0, 0]])),
    "ignored activation": (np.int8, lambda n: transposed(n, 2, 8, activation="RELU6")),
    "transposed geometry": (np.int8, lambda n: transposed(n, 4, 8)),
    "int16 dense": (np.int16, lambda n: dense(n, [0.002, 0.003, 0.001])),
    "dense of rank 4": (np.int8, lambda n: dense(n, 0.002, keep_num_dims=True)),
    "int16 groups": (np.int16, lambda n: layer(n, "CONV_2D", n.image, (4, 3, 3, 2))),
    "long concatenation": (np.int8, lambda n: n.concatenation(*[n.image] * 21, axis=3)),
}


@pytest.mark.parametrize("name", REWRITES)
def test_a_rewrite(name):
    dtype, build = REWRITES[name]
    net = Network(dtype, (1, 4, 4, 4))
    repaired(net.finish(build(net)))


def test_a_loop_stores_its_results_in_place():
    b = Builder()
    condition, body = b.subgraph(), b.subgraph()
    (count, _, _), (step, items, x) = (
        [g.input((), np.int32), g.input((4, 2)), g.input((1, 2))] for g in (condition, body)
    )
    condition.output(condition.less(count, 4))
    after, x = body.add(step, 1), body.add(x, x)
    head = body.slice(items, [0, 0], body.concatenation(body.reshape(step, [1]), [-1]))
    tail = body.slice(items, body.concatenation(body.reshape(after, [1]), [0]), [-1, -1])
    body.output(after, body.concatenation(head, x, tail, shape=[None, 2]), x)
    loop = {"cond_subgraph_index": condition, "body_subgraph_index": body, "shape": [(), (4, 2), (1, 2)]}
    b.output(b.while_(0, np.zeros((4, 2), np.float32), b.input((1, 2)), **loop)[1])
    assert "DYNAMIC_UPDATE_SLICE" in repaired(b.build())


def test_random_operators_that_are_mended_are_right():
    names = """ARG_MAX BATCH_MATMUL CONCATENATION CONV_2D FULLY_CONNECTED GATHER MAXIMUM PAD PADV2 REDUCE_MAX
        RELU6 REVERSE_V2 SLICE SPACE_TO_BATCH_ND STRIDED_SLICE TRANSPOSE TRANSPOSE_CONV
        UNIDIRECTIONAL_SEQUENCE_LSTM"""
    mended = []
    for name in names.split():
        for kind in USUAL_TYPES:
            for seed in range(6):
                case = None
                with suppress(ModelError):
                    case = Case(name, kind, [*name.encode(), seed])
                result, changes = verified_repair(case.b.build()) if case else (None, [])
                if changes and not check_micro(result).fault_count:
                    mended.append((case, schema.dump(result)))
    assert len(mended) > 40
    results = run_isolated([(data, case.runs, len(case.b.graph.outputs)) for case, data in mended])
    for (case, _), answers in zip(mended, results, strict=True):
        assert not isinstance(answers, str), f"{case.name}: {answers}"
        run = minirt_runner(case.b, "numpy")
        for inputs, theirs in zip(case.runs, answers, strict=True):
            for expected, actual in zip(run(inputs), theirs, strict=True):
                assert_same(actual.astype(expected.dtype), expected)
