"""Compiled models, run as firmware, against the NumPy back end."""

import contextlib
from unittest import mock

import numpy as np
import pytest

from minirt import Builder, ModelError, load
from safety.graphs import assert_same_runs, random_graph, results_of

pytest.importorskip("llvmlite")
from firmware import BOARDS, compile_for, run_models

# With these, even a small graph meets chains, windows and reductions in parts.
EAGERNESS = {
    "device_pipeline": {"BAND_BYTES": 8},
    "schedule.chains": {"CHAIN_BYTES": 0},
    "passes.splitting": {"LARGE_BUFFER_BYTES": 32, "PART_BYTES": 16, "LONG_FLOAT_SUM": 32},
}
MOST_BYTES = 40_000  # of a random graph's inputs and outputs, to keep the test quick


def check(board, folder, graphs, **options):
    """`graphs` maps names to what `random_graph` gives. The result is how many of them compiled."""
    models, expected = {}, {}
    for name, (model, runs, _) in graphs.items():
        expected[name] = results_of(model, runs, "numpy")
        outputs = next((run for run in expected[name] if not isinstance(run, str)), None)
        if outputs is None or sum(x.nbytes for x in [*runs[0], *outputs]) > MOST_BYTES:
            continue
        try:
            files = compile_for(board, load(model), name, shapes=[x.shape for x in runs[0]], **options)
        except ModelError as error:
            assert "cannot compile" in str(error)
            continue
        models[name] = files, runs, [y.nbytes for y in outputs]
    for name, runs in run_models(board, folder, models).items() if models else ():
        actual = []
        for ours, theirs in zip(runs, expected[name], strict=True):
            assert isinstance(ours, int) == isinstance(theirs, str), (name, ours, theirs)
            if isinstance(ours, int):
                assert models[name][0].failures[ours - 1].partition(":")[0] == theirs.partition(":")[0], name
                actual.append(theirs)
            else:
                actual.append(
                    [
                        np.frombuffer(data, y.dtype).reshape(y.shape)
                        for data, y in zip(ours, theirs, strict=True)
                    ]
                )
        try:
            assert_same_runs(actual, expected[name], graphs[name][2])
        except AssertionError as error:
            raise AssertionError(f"{name}: {error}") from None
    return len(models)


def check_seeds(board, folder, seeds, eager):
    with contextlib.ExitStack() as stack:
        for module, values in EAGERNESS.items() if eager else ():
            stack.enter_context(mock.patch.multiple(f"minirt.backends.compiler.{module}", **values))
        return check(board, folder, {f"seed{seed}": random_graph(seed) for seed in seeds})


@pytest.mark.parametrize("eager", [False, True])
@pytest.mark.parametrize("board", BOARDS)
def test_random_graphs(board, eager, tmp_path):
    first = 20 * list(BOARDS).index(board) + 10 * eager
    assert check_seeds(board, tmp_path, range(first, first + 10), eager) >= 3


def network(seed, dtype, narrow_weights=False):
    """Convolutions of every kind with a shortcut, on odd sizes, and a head with a few outputs."""
    rng, b = np.random.default_rng(seed), Builder()
    is_real, depth = dtype == np.float32, int(rng.choice([1, 3, 8]))
    zero = {np.int8: -20, np.uint8: 120}.get(dtype, 0)
    step = 1 / (8000 if dtype == np.int16 else 30)
    codes = {} if is_real else {"quantization": (step, zero)}

    def layer(method, x, shape, channel_axis=0, **options):
        count, channels = np.prod(shape) // shape[channel_axis], shape[channel_axis]
        if is_real:
            weights, bias = (rng.standard_normal(size, np.float32) for size in (shape, channels))
            return method(x, weights / np.float32(count**0.5), bias, **options)
        reach = 7 if narrow_weights else 127
        scales = rng.uniform(0.5, 2, 1 if dtype == np.uint8 else channels) / (reach * count**0.5)
        values = rng.integers(-reach, reach + 1, shape)
        if dtype == np.uint8:
            weights = b.constant((values + 128).astype(np.uint8), quantization=(scales, 128))
        else:
            weights = b.constant(values.astype(np.int8), quantization=(scales, 0, channel_axis))
        bias = rng.integers(-999, 999, channels).astype(np.int64 if dtype == np.int16 else np.int32)
        return method(x, weights, b.constant(bias, quantization=(scales * step, 0)), **options, **codes)

    shape = [1, *rng.integers(17, 27, 2), depth]
    width, relu = int(rng.choice([8, 13, 16, 22])), {"fused_activation_function": "RELU", "padding": "SAME"}
    x = layer(b.conv_2d, b.input(shape, dtype, **codes), (width, 3, 3, depth), **relu)
    taps = int(rng.choice([3, 5]))
    y = layer(b.depthwise_conv_2d, x, (1, taps, taps, width), 3, **relu)
    x = b.add(x, layer(b.conv_2d, y, (width, 1, 1, width)), **codes)
    x = layer(b.conv_2d, x, (2 * width, 3, 3, width), stride_h=2, stride_w=2, **relu)
    b.output(layer(b.fully_connected, x, (5, int(np.prod(x.shape)))))
    limits = (-2, 2) if is_real else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return b.to_bytes(), [[rng.uniform(*limits, shape).astype(dtype)] for _ in range(3)], [is_real]


@pytest.mark.parametrize("board", BOARDS)
def test_networks_of_every_type(board, tmp_path):
    seed = list(BOARDS).index(board)
    graphs = {
        f"net{n}": network(seed + n, dtype)
        for n, dtype in enumerate([np.int8, np.uint8, np.int16, np.float32])
    }
    assert check(board, tmp_path, graphs | {"nibbles": network(seed, np.int8, narrow_weights=True)}) == 5


def test_a_tight_budget_gives_the_same_answers_in_less_memory(tmp_path):
    graph = network(1, np.int8)
    usual, tight = (compile_for("cortex-m4", load(graph[0]), ram_bytes=most) for most in (None, 1))
    assert tight.ram_bytes < usual.ram_bytes
    assert check("cortex-m4", tmp_path, {"net": graph}, ram_bytes=1) == 1


def test_a_long_float_sum_stays_accurate(tmp_path):
    """Added one by one, so many equal terms would be off by 6 parts in 10,000."""
    b, x = Builder(), np.full((1, 256, 256, 1), 0.1, np.float32)
    b.output(b.mean(b.input(x.shape, x.dtype), [1, 2]))
    files = compile_for("c", b.build(), "net")
    ((mean,),) = run_models("c", tmp_path, {"net": (files, [[x]], [4])})["net"]
    np.testing.assert_allclose(np.frombuffer(mean, np.float32), 0.1, rtol=1e-5)
