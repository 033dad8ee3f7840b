"""A formula means on both back ends what it means to NumPy, for awkward values too."""

import numpy as np
import pytest

from minirt.backends import convert, lookup, requantize, round_away
from programs import load, run

EXACT = """add subtract multiply maximum minimum equal not_equal less greater_equal logical_and logical_xor
absolute negative square sign logical_not"""
INTEGER = "floor_divide remainder fmod left_shift right_shift bitwise_and bitwise_or bitwise_xor invert"
FLOAT = "divide copysign fmax fmin sqrt floor ceil trunc rint isnan isinf isfinite"


def awkward(dtype):
    if np.dtype(dtype).kind == "f":
        return np.array(
            [0, 0.5, -0.5, 1.5, -2.5, 127.6, -129, 3e9, -3e9, 2e19, np.inf, -np.inf, np.nan], dtype
        )
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array(
        [value for value in (0, 1, -1, 2, 7, -7, 8, 31, 32, 64, low, high) if value >= low], dtype
    )


def assert_like_numpy(formulas, arrays, backend):
    def build(program, *views):
        return [program.map(formula, *views[: getattr(formula, "nin", len(views))]) for formula in formulas]

    executable, results = load(build, arrays, backend)
    executable.run()
    assert backend == "numpy" or {type(step).__name__ for step, _ in executable.timings()} == {"Call"}
    for formula, result in zip(formulas, results, strict=True):
        with np.errstate(all="ignore"):
            expected = formula(*arrays[: getattr(formula, "nin", len(arrays))])
        np.testing.assert_array_equal(result, expected, str(formula), strict=True)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "float32", "float64"])
def test_ufuncs(dtype, backend):
    names = f"{EXACT} {FLOAT if dtype.startswith('f') else INTEGER}".split()
    pairs = [grid.ravel() for grid in np.meshgrid(awkward(dtype), awkward(dtype))]
    assert_like_numpy([getattr(np, name) for name in names], pairs, backend)


def test_python_numbers_take_the_array_type(backend):
    formulas = [lambda x: x * 3 - 1, lambda x: x < 1000, lambda x: x // 7 / 2]
    if np.lib.NumpyVersion(np.__version__) >= "2.1.0":  # which first allows a bound outside the type
        formulas.append(lambda x: np.clip(x, -500, 5))
    assert_like_numpy(formulas, [awkward(np.int8)], backend)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64"])
def test_floats_saturate_as_integers(dtype, backend):
    x, limits = awkward(np.float32), np.iinfo(dtype)
    expected = [0 if v != v else int(min(max(v, limits.min), limits.max)) for v in x.tolist()]
    assert run(lambda p, x: [p.map(lambda v: convert(v, dtype), x)], [x], backend)[0].tolist() == expected


def test_round_away(backend):
    x = np.array([0.49999997, 0.5, -0.5, 2.5, -2.4, 8388609], np.float32)
    assert run(lambda p, x: [p.map(round_away, x)], [x], backend)[0].tolist() == [0, 1, -1, 3, -2, 8388609]


@pytest.mark.parametrize("ufunc", [np.exp, np.log, np.tanh, np.sin, np.cos])
def test_transcendentals_are_within_a_few_last_bits(ufunc, backend):
    sizes = np.geomspace(1e-40, 3e38, 2000)
    x = np.concatenate([sizes, -sizes, np.linspace(-90, 90, 2001), awkward(np.float32)]).astype(np.float32)
    with np.errstate(all="ignore"):
        expected = ufunc(x.astype(np.float64)).astype(np.float32)
    (result,) = run(lambda program, x: [program.map(ufunc, x)], [x], backend)
    np.testing.assert_allclose(result, expected, rtol=8e-7, atol=1e-37)


@pytest.mark.parametrize("ufunc", [np.sin, np.cos])
def test_sines_keep_their_precision_next_to_a_zero(ufunc, backend):
    nearest_of_all = 16367173 * 2.0**72  # no float32 is closer to a multiple of pi / 2
    x = np.float32([*np.arange(3000) * np.pi / 2, nearest_of_all, 2 * nearest_of_all])
    (result,) = run(lambda program, x: [program.map(ufunc, x)], [x], backend)
    np.testing.assert_allclose(result, ufunc(x.astype(np.float64)), rtol=3e-7)


@pytest.mark.parametrize(("ufunc", "rtol"), [(np.arctan2, 4e-7), (np.power, 2e-7), (np.remainder, 0)])
def test_functions_of_two_floats(ufunc, rtol, backend):
    sizes = np.float32([*np.geomspace(1e-45, 3e38, 60), *np.linspace(0, 4, 41), 1.0001, 2**24 - 1])
    values = np.concatenate([sizes, -sizes, awkward(np.float32)])
    x, y = (grid.ravel() for grid in np.meshgrid(values, values))
    with np.errstate(all="ignore"):
        expected = ufunc(x.astype(np.float64), y.astype(np.float64)).astype(np.float32)
    (result,) = run(lambda program, x, y: [program.map(ufunc, x, y)], [x, y], backend)
    np.testing.assert_allclose(result, expected, rtol=rtol, atol=3e-45 if rtol else 0)
    assert (np.signbit(result) == np.signbit(expected))[expected == expected].all()


@pytest.mark.parametrize("dtype", ["int32", "int64", "float32"])
def test_whole_powers_are_exact(dtype, backend):
    exponents = range(7) if dtype == "float32" else [*range(7), 31, 64, np.iinfo(dtype).max]
    pairs = [grid.ravel().astype(dtype) for grid in np.meshgrid(range(-15, 16), exponents)]
    assert_like_numpy([np.power, lambda x, _: x**5], pairs, backend)


@pytest.mark.parametrize("shifts", [(-31, -2), (-8, -2), (-1, -1), (0, 0), (-3, 3)])
def test_requantize_rounds_twice(shifts, backend):
    rng = np.random.default_rng(0)
    shift = rng.integers(*shifts, 40, np.int32, endpoint=True)
    multiplier = rng.choice([0, 2**30, 2**31 - 1, *rng.integers(2**30, 2**31, 3)], 40).astype(np.int32)
    x = (rng.integers(-(2**27), 2**27, (200, 40)) >> rng.integers(0, 26, (200, 1))).astype(np.int32)
    clamps = [(0, -(2**31), 2**31 - 1), (-3, -128, 127), (-128, -128, 127)]

    def reference(x, multiplier, shift):
        high, bits = ((x << max(shift, 0)) * multiplier + 2**30) >> 31, max(-shift, 0)
        return (abs(high) + (1 << bits >> 1) >> bits) * (-1 if high < 0 else 1)

    def build(program, x):
        return [program.map(lambda *a, c=clamp: requantize(*a, *c), x, multiplier, shift) for clamp in clamps]

    scaled = np.frompyfunc(reference, 3, 1)(x, multiplier, shift)
    for (zero_point, low, high), result in zip(clamps, run(build, [x], backend), strict=True):
        np.testing.assert_array_equal(result, np.clip(scaled + zero_point, low, high))


@pytest.mark.parametrize(("size", "dtype"), [(256, "int8"), (100, "uint8"), (513, "int16"), (7, "float32")])
def test_lookup_clamps_its_index(size, dtype, backend):
    table, index = np.random.default_rng(0).integers(0, 256, size).astype(dtype), np.arange(-5, 600)
    (result,) = run(lambda program, i: [program.map(lambda at: lookup(table, at), i)], [index], backend)
    np.testing.assert_array_equal(result, table[index.clip(0, size - 1)], strict=True)


@pytest.mark.python_steps
def test_what_machine_code_lacks_runs_on_numpy(backend):
    x = np.linspace(0, 3, 10, dtype=np.float32)
    (result,) = run(lambda p, x: [p.map(np.negative, p.map(np.tan, p.map(np.square, x)))], [x], backend)
    np.testing.assert_array_equal(result, -np.tan(x * x))
