"""A small residual network, as a float model and as converters would quantize it."""

import numpy as np

from minirt import Builder

SAMPLE = np.random.default_rng(1).random((1, 6, 6, 2), np.float32)
RANGE = (0.03, 0)


def residual(kind="float", order=(0, 1), separate_relu=False):
    """`kind` is float, float16, hybrid, int8, or edges: int8 between a float input and a float output.

    Its two branches differ only in their weights, and come in the given `order`. No tensor has a name.
    """
    b, rng = Builder(), np.random.default_rng(0)
    is_integer = kind in ("int8", "edges")
    stored = [rng.normal(0, 0.25, shape).astype(np.float32) for shape in [(4, 3, 3, 2), *[(4, 3, 3, 4)] * 2]]
    quantized = {"quantization": RANGE} if is_integer else {}

    def conv(x, weights, **options):
        bias, scale = np.full(4, 0.2, np.float32), float(abs(weights).max()) / 127
        if kind == "float16":
            weights = b.dequantize(weights.astype(np.float16), dtype=np.float32)
        elif kind != "float":
            weights = b.constant(np.int8(np.round(weights / scale)), quantization=(scale, 0))
        if is_integer:
            scale *= x.quantization[0]
            bias = b.constant(np.int32(np.round(bias / scale)), quantization=(scale, 0))
        return b.conv_2d(x, weights, bias, padding="SAME", **quantized, **options)

    if kind == "int8":
        x = b.input(SAMPLE.shape, np.int8, quantization=(1 / 255, -128))
    else:
        x = b.input(SAMPLE.shape, np.float32)
    if kind == "edges":
        x = b.quantize(x, dtype=np.int8, quantization=(1 / 255, -128))
    x = b.relu(conv(x, stored[0])) if separate_relu else conv(x, stored[0], activation="RELU")
    branches = {at: conv(x, stored[1 + at]) for at in order}
    y = b.max_pool_2d(b.sub(branches[0], branches[1], **quantized), filter=2, stride=2)
    b.output(b.dequantize(y, dtype=np.float32) if kind == "edges" else y)
    model = b.build()
    for tensor in model.subgraphs[0].tensors:
        tensor.name = ""
    return model


def spoiled(model, tensor, factor):
    """The model, with one tensor's scale multiplied."""
    quantization = model.subgraphs[0].tensors[tensor].quantization
    model.subgraphs[0].tensors[tensor].quantization = type(quantization)(
        quantization.scale * np.float32(factor), quantization.zero_point
    )
    return model
