"""Contractions, rescaling and reductions against NumPy, on every instruction set, real or emulated."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from minirt import Builder, Interpreter
from minirt.backends import Program, View, lookup, requantize
from oracles import random_array
from programs import emulate, load, run

pytest.importorskip("llvmlite")
from minirt.backends.compiler.codegen.loops import emit_kernel
from minirt.backends.compiler.codegen.objects import module_text, parsed_module
from minirt.backends.compiler.host_pipeline import compile_steps
from minirt.backends.compiler.passes import winograd
from minirt.backends.compiler.targets import VECTOR_SETS, Target
from minirt.backends.host import builds, cpu, generator

TYPES = ["float32 float32 float32", "int8 int8 int32", "uint8 int16 int32", "int16 int8 int64"]
CONVOLUTIONS = [  # height, width, groups, depth, filters, taps, stride
    (9, 11, 1, 3, 21, 3, 2),
    (7, 7, 20, 1, 1, 3, 1),
    (13, 17, 35, 1, 1, 5, 2),  # depthwise, in groups of rows that overlap
    (9, 9, 5, 1, 3, 4, 1),
    (5, 6, 1, 41, 3, 1, 1),
    (12, 11, 1, 32, 32, 3, 1),  # by Winograd's method, with a remainder
    (1, 1, 1, 130, 40, 1, 1),
    (9, 10, 1, 44, 8, 3, 2),  # too few filters for a vector, which takes several terms of each sum
    (6, 7, 1, 132, 17, 1, 1),  # likewise, with the last vector overlapping along both axes
]


@pytest.fixture(params=[None, *VECTOR_SETS], ids=lambda isa: isa.name if isa else "numpy")
def backend(request, monkeypatch, tmp_path):
    if (isa := request.param) in cpu.host_instruction_sets():
        monkeypatch.setenv("MINIRT_ISA", isa.name)
        assert cpu.host_target().isa.name == isa.name
    elif isa and isa.vector_bytes > 16 and cpu.host_target().isa.vector_bytes == 16:
        pytest.skip("the emulation needs AVX2")
    elif isa:
        emulate(isa, monkeypatch.setattr)
    return "native" if isa else "numpy"


def convolutions(types, cases=CONVOLUTIONS):
    """A program's builder, its inputs and each answer with the size of its terms."""
    rng, (x_type, weight_type, sum_type) = np.random.default_rng(0), types.split()
    inputs, layers, answers = [], [], []
    for height, width, groups, depth, filters, taps, stride in cases:
        x = random_array(rng, (height, width, groups, depth), x_type)
        weights = random_array(rng, (groups, filters, taps, taps, depth), weight_type)
        weights = weights >> 7 if weight_type == "int16" else weights
        windows = sliding_window_view(x.astype(np.float64), (taps, taps), (0, 1))[::stride, ::stride]
        answers.append([np.einsum("hwgdij,gfijd->hwgf", f(windows), f(weights)) for f in (np.positive, abs)])
        inputs.append(x)
        layers.append((weights, windows.shape[:2], taps, stride))

    def build(program, *views):
        sums = []
        for x, (weights, (rows, columns), taps, stride) in zip(views, layers, strict=True):
            windows = x.windows(0, rows, taps, stride).windows(1, columns, taps, stride)
            sums.append(
                program.contract(windows.transpose(0, 1, 2, 4, 5, 3)[:, :, :, None], weights, 3, sum_type)
            )
        return sums

    return build, inputs, answers


@pytest.mark.parametrize("types", TYPES)
def test_convolutions(types, backend):
    build, inputs, answers = convolutions(types)
    for result, (answer, terms) in zip(run(build, inputs, backend), answers, strict=True):
        assert (np.abs(result - answer) <= (1e-6 * terms if result.dtype.kind == "f" else 0)).all()


@pytest.mark.parametrize("lowest", [-128, -127])
def test_extreme_bytes_do_not_saturate(lowest, backend):
    x, weights = np.int8([[-128] * 130, [127] * 130]), np.int8([[lowest] * 130, [127] * 130] * 20)
    sums = run(
        lambda p, x, w: [p.contract(x[:, None], b, 1, np.int32) for b in (weights, w)], [x, weights], backend
    )
    np.testing.assert_array_equal(sums, [x.astype(int) @ weights.T] * 2)


@pytest.mark.parametrize("large", [{0: 254}, {1: -255}, {2: 128}, {1: 255}, {0: -129, 2: 200}])
def test_depthwise_weights_that_had_a_zero_point(large, backend):
    """A few pass the range of int8, in the given rows."""
    rng = np.random.default_rng(0)
    x, weights = random_array(rng, (6, 9, 35), np.uint8), rng.integers(-128, 128, (35, 3, 3), np.int16)
    for row, value in large.items():
        weights[::7, row, 1] = value

    def build(program, x):
        return [program.contract(x.windows(0, 4, 3).windows(1, 7, 3), weights, 2, np.int32)]

    expected = (sliding_window_view(x.astype(int), (3, 3), (0, 1)) * weights).sum((3, 4))
    np.testing.assert_array_equal(run(build, [x], backend)[0], expected)


def test_an_operand_may_start_at_an_odd_byte(backend):
    """As after a SLICE and a BITCAST."""
    data = random_array(np.random.default_rng(0), (129,), np.int8)

    def build(program, x):
        rows = x[1::2].bitcast(np.int16).reshape(4, 16)
        return [program.contract(rows[:, None], rows, 1, np.int64)]

    rows = data[1:].view(np.int16).reshape(4, 16).astype(np.int64)
    np.testing.assert_array_equal(run(build, [data], backend)[0], rows @ rows.T)


@pytest.mark.parametrize("shifts", [(-14, -1), (-15, -14), (-3, 2), (-31, -10)])
@pytest.mark.parametrize("codes", [(-128, -128, 127), (-128, -128, 90), (17, -128, 127), (255, 0, 255)])
def test_requantizing_is_exact_beside_every_threshold(codes, shifts, backend):
    rng, dtype = np.random.default_rng(0), np.int8 if codes[1] else np.uint8
    mantissas, shift = rng.integers(2**30, 2**31, 80, np.int32), rng.integers(*shifts, 80, np.int32, True)
    mantissas[:3] = 0, 2**30, 2**31 - 1
    steps = np.arange(-260, 260)[:, None, None] + 0.5
    thresholds = steps / np.ldexp(np.maximum(mantissas, 1), shift - 31) + np.arange(-2, 3)[:, None]
    x = np.clip(thresholds, -(2**31) >> max(shifts[1], 0), 2**31 - 1 >> max(shifts[1], 0)).astype(np.int32)

    def formula(*operands):
        return requantize(*operands, *codes).astype(dtype)

    (result,) = run(lambda program, x: [program.map(formula, x, mantissas, shift)], [x], backend)
    np.testing.assert_array_equal(result, formula(x, mantissas, shift))


@pytest.mark.parametrize("count", [5, 20, 300])
def test_byte_tables(count, backend):
    rng = np.random.default_rng(0)
    table, index = random_array(rng, (256,), np.int8), rng.integers(256, size=count).astype(np.uint8)
    (result,) = run(lambda program, x: [program.map(lambda at: lookup(table, at), x)], [index], backend)
    np.testing.assert_array_equal(result, table[index])


@pytest.mark.parametrize("seed", range(3))
def test_short_axes_are_padded_and_joined(seed, backend):
    rng, b, inputs, answers = np.random.default_rng(seed), Builder(), [], []
    for dtype, mode in zip(
        rng.permutation(["int8", "int16", "float32"]), ["", "REFLECT", "SYMMETRIC"], strict=True
    ):
        value = random_array(rng, (int(rng.integers(64, 99)), *rng.integers(1, 6, 2)), str(dtype))
        x, paddings = b.input(value.shape, value.dtype), np.zeros((3, 2), np.int32)
        axis = int(rng.integers(1, 3))
        paddings[axis] = rng.integers(0, value.shape[axis] + (mode != "REFLECT"), 2)
        b.output(b.mirror_pad(x, paddings, mode=mode) if mode else b.pad(x, paddings))
        b.output(b.concatenation(x, x, x, axis=axis))
        inputs.append(value)
        answers += [np.pad(value, paddings, mode.lower() or "constant"), np.concatenate([value] * 3, axis)]
    for result, answer in zip(Interpreter(b.build(), backend=backend)(*inputs), answers, strict=True):
        np.testing.assert_array_equal(result, answer)


@pytest.mark.parametrize("form", [0, 1])
@pytest.mark.parametrize(
    ("dtype", "largest", "depth"), [("int8", 127, 224), ("uint8", 227, 64), ("uint8", 255, 64)]
)
def test_winograd_is_exact_on_extreme_integers(form, dtype, largest, depth, backend, monkeypatch):
    """Its sums wrap. These are as large as a tile of four allows, and the last weights are too large."""
    monkeypatch.setattr(winograd, "WORTHWHILE", 100)
    monkeypatch.setattr(winograd, "INTEGER_FORMS", [winograd.INTEGER_FORMS[form]])
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    x = np.broadcast_to(rng.choice([limits.min, limits.max], (11, 10, 1)), (11, 10, depth)).astype(dtype)
    x[:4, :4], signs = max(limits.min, limits.max, key=abs), rng.choice([-1, 1], (16, 3, 3, 1))
    signs[0], signs[1] = 1, -1
    weights = np.broadcast_to(signs * largest, (16, 3, 3, depth)).astype(np.int16)

    def build(program, x):
        windows = x.windows(0, 9, 3).windows(1, 8, 3).transpose(0, 1, 3, 4, 2)
        return [program.contract(windows[:, :, None], weights, 3, np.int32)]

    windows = sliding_window_view(x.astype(int), (3, 3), (0, 1))
    np.testing.assert_array_equal(run(build, [x], backend)[0], np.einsum("hwdij,fijd->hwf", windows, weights))


@pytest.mark.parametrize(("count", "repeats"), [(20, 2), (16, 3), (100, 2)])
def test_arithmetic_on_repeated_bytes_compiles(count, repeats, backend):
    x = random_array(np.random.default_rng(0), (count, 1), np.int8)
    (result,) = run(lambda p, x: [p.map(lambda y: y + y, x.broadcast_to((count, repeats)))], [x], backend)
    np.testing.assert_array_equal(result, (x + x).repeat(repeats, 1))


@pytest.mark.parametrize(("shape", "axes"), [((2, 128, 128, 16), (1, 2)), ((9000, 1, 3, 5), (0, 1))])
def test_long_float_sums_stay_accurate(shape, axes, backend):
    """One running sum of a tenth would be out by up to a part in ten thousand."""
    if backend == "numpy":
        pytest.skip("NumPy chooses its own order")
    x = np.full(shape, 0.1, np.float32) * np.arange(1, shape[-1] + 1, dtype=np.float32)
    (result,) = run(lambda program, x: [program.reduce(np.add, x, axes)], [x], backend)
    np.testing.assert_allclose(result, x.sum(axes, np.float64), rtol=5e-6)


def test_reductions(backend):
    x = random_array(np.random.default_rng(0), (5, 19, 37), np.int8)
    folds = [(np.add, (2,), np.int32), (np.maximum, (0, 1), np.int8), (np.minimum, (0, 1, 2), np.float32)]
    results = run(lambda p, x: [p.reduce(ufunc, x, *rest) for ufunc, *rest in folds], [x], backend)
    for (ufunc, *rest), result in zip(folds, results, strict=True):
        np.testing.assert_array_equal(result, ufunc.reduce(x, *rest))


@pytest.mark.parametrize(
    ("name", "instruction"),
    [("avx512vnni", "vpdpbusd"), ("avxvnni", "vpdpbusd"), ("avx512", "vpmaddwd"), ("avx2", "vpmaddwd"),
     ("neondot", "sdot"), ("neon", "smlal")],
)  # fmt: skip
def test_each_instruction_set_gets_its_own_dot_product(name, instruction):
    isa = next(isa for isa in VECTOR_SETS if isa.name == name)
    generator.llvm.initialize_all_targets()
    generator.llvm.initialize_all_asmprinters()
    machine = generator.target_machine(Target.portable(isa, f"{isa.architecture}-unknown-linux-gnu"))
    build, inputs, _ = convolutions(TYPES[1], CONVOLUTIONS[:1])
    program = Program()
    sums = build(program, *map(View.state, inputs))
    kernels = builds.distinct_kernels(compile_steps(program.steps, [sums[0].buffer], isa).steps)
    text = module_text(lambda module: [emit_kernel(module, f"k{n}", k, isa) for n, k in enumerate(kernels)])
    with parsed_module(machine, text) as module:
        assert instruction in machine.emit_assembly(module)


def test_an_unknown_instruction_set_is_named(monkeypatch):
    monkeypatch.setenv("MINIRT_ISA", "mmx")
    with pytest.raises(ValueError, match=r"MINIRT_ISA is 'mmx'.*avx2"):
        load(lambda program: [View.of(1)], [], "native")


def test_a_zero_point_does_not_wrap_the_largest_sums(backend):
    b = Builder()
    x = b.input([1, 1, 1, 1], np.uint8, quantization=(1 - 2**-24, 0))
    weights = b.constant([[[[1]]]], np.uint8, quantization=(1.0, 0))
    b.output(b.conv_2d(x, weights, b.constant([2**31 - 300], np.int32), quantization=(1.0, 200)))
    assert Interpreter(b.build(), backend=backend)(np.uint8([[[[255]]]])).item() == 255
