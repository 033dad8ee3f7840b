"""Integer networks in which some channels are constant."""

import numpy as np

from minirt import Builder


def layer(b, rng, operator, x, shape, dead=(), **options):
    """A layer whose `dead` channels have weights too small to move their outputs."""
    axis = 3 if operator == "DEPTHWISE_CONV_2D" else 0
    scales = np.full(shape[axis], 0.02 / np.sqrt(np.prod(shape) / shape[axis]))
    scales[list(dead)] = 1e-6 if x.dtype == np.int8 else 1e-9
    weights = b.constant(rng.integers(-127, 128, shape).astype(np.int8), quantization=(scales, 0, axis))
    quantization = (0.05, int(rng.integers(-100, 0))) if x.dtype == np.int8 else (2e-4, 0)
    bias = rng.choice([-0.5, 0.5, 1.0], shape[axis]).tolist()
    return b.op(operator, x, weights, bias, quantization=quantization, **options)


def picture(dtype=np.int8):
    b = Builder()
    return b, b.input((1, 6, 6, 3), dtype, quantization=(0.02, 3) if dtype == np.int8 else (1e-4, 0))


def random_step(b, rng, x, earlier):
    count, padding = x.shape[-1], str(rng.choice(["SAME", "VALID"]))
    taps = int(rng.integers(1, min(*x.shape[1:3], 3) + 1))
    options = {"padding": padding, "activation": str(rng.choice(["NONE", "RELU"]))}
    dead, other = (
        np.flatnonzero(rng.random(count) < 0.6),
        rng.choice([y for y in earlier if y.shape == x.shape]),
    )
    steps = [
        lambda: layer(b, rng, "CONV_2D", x, (count, taps, taps, count), dead, **options),
        lambda: layer(b, rng, "CONV_2D", x, (count, 1, 1, count), dead, **options),
        lambda: layer(b, rng, "DEPTHWISE_CONV_2D", x, (1, taps, taps, count), dead, **options),
        lambda: b.add(x, other),
        lambda: b.mul(x, b.logistic(b.mean(x, [1, 2], keep_dims=True))),
        lambda: b.mul(x, layer(b, rng, "CONV_2D", x, (1, 1, 1, count))),
        lambda: b.sub(x, rng.uniform(-1, 1, count)),
        lambda: b.hard_swish(x),
        lambda: b.pad(x, [[0, 0], [1, 0], [0, 1], [0, 0]]),
        lambda: b.average_pool_2d(x, filter=taps, **options),
        lambda: b.resize_bilinear(x, [5, 7]),
    ]
    return rng.choice(steps)()


def random_network(seed):
    rng, (b, x) = np.random.default_rng(seed), picture()
    tensors = [layer(b, rng, "CONV_2D", x, (8, 1, 1, 3), dead=range(5), activation="RELU")]
    for _ in range(5):
        tensors.append(random_step(b, rng, tensors[-1], tensors))
    b.output(layer(b, rng, "CONV_2D", tensors[-1], (4, 1, 1, 8)))
    return b
