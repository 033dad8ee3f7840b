"""Small float models and samples for them, and the checks that every quantized model must pass."""

import numpy as np

from minirt import Builder, schema
from minirt.analysis import check_micro, quantize_model
from minirt.analysis.data.ports import find_ports
from oracles import litert_runner, micro_runner, minirt_runner

IMAGE = (1, 6, 6, 4)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def built(function, *shapes):
    """The model of `function(builder, *inputs)`."""
    b = Builder()
    results = function(b, *(b.input(shape, name=f"x{at}") for at, shape in enumerate(shapes or [IMAGE])))
    b.output(*results if isinstance(results, list | tuple) else [results])
    return b.build()


def samples_for(model, count=60, seed=0):
    return [normal(count, *port.shape, seed=seed + 7 * at) for at, port in enumerate(find_ports(model)[0])]


def conv(b, x, channels, size=1, gains=1, seed=0, **options):
    """A convolution whose output channels have about these standard deviations."""
    gains, depth = np.broadcast_to(np.float32(gains), channels), x.shape[-1]
    weights = normal(channels, size, size, depth, seed=seed) * gains[:, None, None, None] / size / depth**0.5
    return b.conv_2d(x, weights, normal(channels, seed=seed) * gains / 4, **options)


def uneven(b, x, between=lambda b, x: x, **options):
    """Two layers. Between them, some channels are sixteen times as large as others that matter as much."""
    gains = np.float32([8, 0.5] * 4)
    x = between(b, conv(b, x, 8, gains=gains, **options))
    return b.conv_2d(x, normal(3, 1, 1, 8) / gains, normal(3))


def answers(runner, model, samples):
    """The real values of each output, for the samples in order. State is carried along them."""
    run, (inputs, outputs) = runner(schema.dump(model)), find_ports(model)
    rows = [
        run([port.encode(x, []) for port, x in zip(inputs, row, strict=True)])
        for row in zip(*samples, strict=True)
    ]
    return [
        port.decode(np.array(column)) for port, column in zip(outputs, zip(*rows, strict=True), strict=True)
    ]


def decibels(model, quantized, samples):
    """The worst output's signal-to-noise ratio. LiteRT runs both models."""
    pairs = zip(*(answers(litert_runner, each, samples) for each in (model, quantized)), strict=True)
    return min(10 * np.log10(np.sum(a**2.0) / max(np.sum((a - 1.0 * b) ** 2), 1e-20)) for a, b in pairs)


def checked(model, least_db, data=None, fresh=None, on_micro=True, **options):
    """The quantized model, if LiteRT finds it close on fresh samples and TFLite Micro agrees with minirt."""
    quantized = schema.load(quantize_model(model, data or samples_for(model), **options).data)
    fresh = fresh or samples_for(model, 20, seed=1)
    assert decibels(model, quantized, fresh) > least_db
    assert check_micro(quantized).runs or not on_micro
    if check_micro(quantized).runs:
        ours = answers(lambda each: minirt_runner(each, "numpy"), quantized, fresh)
        np.testing.assert_equal(answers(micro_runner, quantized, fresh), ours)
    return quantized


def operators(model):
    return [model.operator_name(operator) for graph in model.subgraphs for operator in graph.operators]


def activation_types(model):
    return {
        graph.tensors[x].type for graph in model.subgraphs for each in graph.operators for x in each.outputs
    }
