"""Running programs of primitives directly, on NumPy or on any instruction set."""

import re

import numpy as np

from minirt.backends import Program, View
from minirt.backends.layout import lay_out
from minirt.backends.numpy import Replay
from minirt.backends.view import aligned_bytes


def allocate(layout):
    """Each buffer by itself, full of rubbish."""
    return {b: np.invert(memory := aligned_bytes(b.nbytes), out=memory) for b in layout.offsets}


def load(build, arrays, backend, threads=1):
    """`build(program, *views)` gives a list of views. The executable, and the arrays that it fills."""
    program = Program()
    views = build(program, *(View.state(np.array(array, order="C")) for array in arrays))
    results = [np.zeros(view.shape, view.dtype) for view in views]
    for view, result in zip(views, results, strict=True):
        program.copy(view, View.state(result))
    if backend == "numpy":
        return Replay(program.steps, allocate(lay_out(program.steps, ()))), results
    from minirt.backends.host.executable import Compiled

    return Compiled(program.steps, (), allocate, threads), results


def run(build, arrays, backend, threads=1):
    executable, results = load(build, arrays, backend, threads)
    executable.run()
    return results


def emulate(isa, patch):
    """Make the native back end generate code as for another CPU, with its own instructions spelt out."""
    from minirt.backends.compiler.codegen import vectors
    from minirt.backends.compiler.ir.rounding import ROUNDING_DOUBLING
    from minirt.backends.compiler.targets import GENERIC
    from minirt.backends.host import cpu, executable

    host, usual = cpu.host_target(), vectors.VectorBuilder.intrinsic

    def intrinsic(builder, name, result, *args):
        if "vfmadd" in name:  # rounded down, by way of float64
            x, y, addend = (
                builder.fpext(x, vectors.value_type(np.dtype("f8"), result.count)) for x in args[:3]
            )
            nearest = builder.fptrunc(exact := builder.fadd(builder.fmul(x, y), addend), result)
            bits, one = builder.bits_of(nearest), vectors.integers((1,) * result.count)
            below = builder.sub(bits, builder.or_(builder.ashr(bits, builder.splat(31, bits)), one))
            is_above = builder.fcmp_ordered(">", builder.fpext(nearest, exact.type), exact)
            return builder.select(is_above, builder.bitcast(below, result), nearest)
        if pack := re.search(r"pack(ss|us)", name):  # within each 16 bytes
            bits, count = result.element.width, args[0].type.count
            low = -(1 << bits - 1) if pack[1] == "ss" else 0
            first, second = (builder.narrowed(x, bits, low, low + (1 << bits) - 1) for x in args)
            order = np.arange(2 * count).reshape(2, -1, 64 // bits).transpose(1, 0, 2)
            return builder.pick(first, order.ravel().tolist(), second)
        if "vpermi2var" in name:
            table, found = builder.pick(args[0], range(128), args[2]), args[1]
            for lane in map(vectors.integer, range(64)):
                index = builder.and_(builder.extract_element(args[1], lane), builder.literal(127, 8))
                found = builder.insert_element(found, builder.extract_element(table, index), lane)
            return found
        if name.endswith("pshuf.b.512"):
            return builder.in_pieces(
                32, lambda x, y: usual(builder, "llvm.x86.avx2.pshuf.b", x.type, x, y), *args
            )
        if "sqrdmulh" in name:
            return GENERIC.multiply_high(builder, *args, ROUNDING_DOUBLING)
        if "srshl" in name:
            return GENERIC.rounding_shift(builder, *args)
        if "cvtps2dq" in name:
            return builder.fptosi(usual(builder, "llvm.floor.{}", args[0].type, args[0]), result)
        if not re.search(r"vpdp|pmaddw|pmadd\.wd|sdot", name):
            return usual(builder, name, result, *args)
        *sums, a, b = args
        wide, group = vectors.vector_type(vectors.I32, a.type.count), a.type.count // result.count
        unsigned = group == 4 and isa.quad_type == "uint8"
        products = builder.mul((builder.zext if unsigned else builder.sext)(a, wide), builder.sext(b, wide))
        total, *others = sums + [builder.pick(products, range(n, wide.count, group)) for n in range(group)]
        for other in others:
            total = builder.add(total, other)
        return total

    patch(vectors.VectorBuilder, "intrinsic", intrinsic)
    patch(executable, "host_target", lambda: host._replace(isa=isa))
