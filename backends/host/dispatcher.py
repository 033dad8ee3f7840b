"""The machine code that walks a program's records, so that Python is not needed between kernels."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from ..compiler.codegen.loops import kernel_type
from ..compiler.codegen.vectors import BYTE, I32, I64, POINTER, Vector, VectorBuilder, integer
from .records import RecordWord, SharedWord

PATIENT_CYCLES = 200_000_000  # then it returns to Python for a moment, which lets Ctrl-C through
HOLDING_CYCLES = 400_000  # the same for a brief program, which keeps the GIL, in case it loops
SPINS = 2000  # of a waiting thread in one round, which takes a few microseconds


def emit_dispatcher(module: Any) -> None:
    """Adds `run` and `resume`, which python_calls.py describes, and `assist(shared)`, which is a worker."""
    claim = _emit_claim(module)
    _emit_entries(module, _emit_walk(module, claim))
    _emit_assist(module, claim)


def _function(module: Any, name: str, result: Any, *parameters: Any) -> tuple[VectorBuilder, list[Vector]]:
    function = ir.Function(module, ir.FunctionType(result, parameters), name)
    return VectorBuilder(function.append_basic_block()), function.args


def _call_kernel(builder: VectorBuilder, record: Vector, begin: Vector, end: Vector) -> None:
    kernel = builder.inttoptr(builder.word(record, RecordWord.KERNEL), kernel_type(I64).as_pointer())
    builder.call(kernel, [builder.at(record, 8 * RecordWord.LAST_START), begin, end])


def _read(builder: VectorBuilder, shared: Vector, word: int) -> Vector:
    return builder.load_atomic(builder.at(shared, 8 * word), "acquire", 8, typ=I64)


def _word(builder: VectorBuilder, shared: Vector, word: int) -> Vector:
    return builder.inttoptr(builder.ptrtoint(builder.at(shared, 8 * word), I64), I64.as_pointer())


def _spin(builder: VectorBuilder, work: Callable[[Vector], Vector]) -> None:
    """Repeat `work` while it gives true. It is told when a round ends; then other threads get a turn."""
    before, (top, wait, after) = builder.block, [builder.append_basic_block() for _ in range(3)]
    builder.branch(top)
    builder.position_at_end(top)
    spins = builder.phi(I64)
    following = builder.urem(builder.add(spins, integer(1)), integer(SPINS))
    ends_round = builder.icmp_signed("==", following, integer(0))
    builder.cbranch(work(ends_round), wait, after)
    builder.position_at_end(wait)
    with builder.if_then(ends_round):
        builder.intrinsic("minirt_yield", I32)
    spins.add_incoming(integer(0), before)
    spins.add_incoming(following, builder.block)
    builder.branch(top)
    builder.position_at_end(after)


def _emit_assist(module: Any, claim: Any) -> None:
    builder, (shared,) = _function(module, "assist", ir.VoidType(), POINTER)

    def count(word: int, change: int) -> None:
        builder.atomic_rmw("add", _word(builder, shared, word), integer(change), "monotonic")

    def work(ends_round: Vector) -> Vector:
        builder.call(claim, [shared, integer(0)])
        with builder.if_then(ends_round):
            count(SharedWord.ROUNDS_LEFT, -1)
        return builder.icmp_signed(">", _read(builder, shared, SharedWord.ROUNDS_LEFT), integer(0))

    count(SharedWord.PRESENT, 1)
    _spin(builder, work)
    count(SharedWord.PRESENT, -1)
    builder.ret_void()


def _emit_claim(module: Any) -> Any:
    """Run unclaimed chunks until none is left. Nobody waits for a thread that has claimed nothing.

    The caller takes them from the front and workers from the back, so that rows stay in one core's cache.
    """
    builder, (shared, from_front) = _function(module, "claim", ir.VoidType(), POINTER, I64)
    top, attempt, work, done = [builder.append_basic_block() for _ in range(4)]
    builder.branch(top)
    builder.position_at_end(top)
    claims = _read(builder, shared, SharedWord.CLAIMS)
    front, back = (builder.and_(builder.lshr(claims, integer(bits)), integer(0xFFFF)) for bits in (16, 0))
    builder.cbranch(builder.icmp_signed("<", front, back), attempt, done)

    builder.position_at_end(attempt)
    leads = builder.icmp_signed("!=", from_front, integer(0))
    taken = builder.add(claims, builder.select(leads, integer(1 << 16), integer(-1)))
    swap = builder.cmpxchg(_word(builder, shared, SharedWord.CLAIMS), claims, taken, "acq_rel", "acquire")
    builder.cbranch(builder.extract_value(swap, 1), work, top)

    builder.position_at_end(work)
    record = builder.at(builder.word(shared, SharedWord.RECORDS, POINTER), builder.lshr(claims, integer(32)))
    chunk = builder.select(leads, front, builder.sub(back, integer(1)))
    first, chunks = builder.word(record, RecordWord.BEGIN), builder.word(record, RecordWord.CHUNKS)
    turns = builder.sub(builder.word(record, RecordWord.END), first)
    bounds = [builder.mul(turns, builder.add(chunk, integer(edge))) for edge in (0, 1)]
    begin, end = (builder.add(first, builder.udiv(bound, chunks)) for bound in bounds)
    _call_kernel(builder, record, begin, end)
    builder.atomic_rmw("add", _word(builder, shared, SharedWord.DONE), integer(1), "release")
    builder.branch(top)

    builder.position_at_end(done)
    builder.ret_void()
    return builder.function


def _emit_entries(module: Any, walk: Any) -> None:
    """Python built-in functions, which are called in a tenth of the time that ctypes takes."""

    def python(name: str, *args: Vector, result: Any = POINTER) -> Vector:
        return builder.intrinsic(f"minirt_{name}", result, *args)

    def walk_without_gil(record: Vector, shared: Vector) -> Vector:
        state = python("PyEval_SaveThread")
        following = builder.call(walk, [record, shared, integer(PATIENT_CYCLES)])
        python("PyEval_RestoreThread", state, result=ir.VoidType())
        return following

    builder, numbers = _function(module, "resume", POINTER, POINTER, POINTER)
    shared, record = (python("PyLong_AsVoidPtr", number) for number in numbers)
    builder.ret(python("PyLong_FromVoidPtr", walk_without_gil(record, shared)))

    builder, (bound, *_) = _function(module, "run", POINTER, POINTER, POINTER, I64)
    shared = python("PyLong_AsVoidPtr", python("PyTuple_GetItem", bound, integer(0)))
    runs, stop = (builder.at(shared, 8 * word) for word in (SharedWord.RUNS, SharedWord.STOP))
    builder.store(builder.add(builder.word(runs, 0), integer(1)), runs)
    start = builder.word(shared, SharedWord.START, POINTER)
    is_brief = builder.icmp_signed("!=", builder.word(shared, SharedWord.IS_BRIEF), integer(0))
    with builder.if_else(is_brief) as (brief, long):
        with brief:
            builder.store(builder.call(walk, [start, shared, integer(HOLDING_CYCLES)]), stop)
        with long:
            builder.store(walk_without_gil(start, shared), stop)
    with builder.if_then(builder.icmp_signed("==", builder.word(stop, 0), integer(0))):
        builder.ret(python("PyLong_FromVoidPtr", builder.word(stop, 0, POINTER)))
    builder.ret(python("PyObject_CallNoArgs", python("PyTuple_GetItem", bound, integer(1))))


def _emit_walk(module: Any, claim: Any) -> Any:
    builder, (start, shared, patience) = _function(module, "walk", POINTER, POINTER, POINTER, I64)
    entry = builder.block
    top, look, kernel, other, branch, advance, leave = [builder.append_basic_block() for _ in range(7)]
    builder.branch(top)

    builder.position_at_end(top)
    record, cycles = builder.phi(POINTER), builder.phi(I64)
    more = builder.icmp_signed("!=", builder.ptrtoint(record, I64), integer(0))
    builder.cbranch(builder.and_(more, builder.icmp_signed("<", cycles, patience)), look, leave)

    builder.position_at_end(look)
    address, straight_on = (
        builder.word(record, RecordWord.KERNEL),
        builder.word(record, RecordWord.NEXT, POINTER),
    )
    builder.cbranch(builder.icmp_signed("!=", address, integer(0)), kernel, other)

    builder.position_at_end(kernel)
    chunks = builder.word(record, RecordWord.CHUNKS)
    with builder.if_else(builder.icmp_signed("==", chunks, integer(0))) as (alone, together):
        with alone:
            _call_kernel(
                builder, record, builder.word(record, RecordWord.BEGIN), builder.word(record, RecordWord.END)
            )
        with together:
            place = builder.sub(builder.ptrtoint(record, I64), builder.word(shared, SharedWord.RECORDS))
            builder.store_atomic(integer(0), _word(builder, shared, SharedWord.DONE), "monotonic", 8)
            claims = builder.or_(builder.shl(place, integer(32)), chunks)
            builder.store_atomic(claims, _word(builder, shared, SharedWord.CLAIMS), "release", 8)
            builder.call(claim, [shared, integer(1)])
            _spin(
                builder, lambda _: builder.icmp_signed("!=", _read(builder, shared, SharedWord.DONE), chunks)
            )
    called = builder.block
    builder.branch(advance)

    builder.position_at_end(other)
    flag = builder.word(record, RecordWord.FLAG, POINTER)
    builder.cbranch(builder.icmp_signed("!=", builder.ptrtoint(flag, I64), integer(0)), branch, leave)

    builder.position_at_end(branch)
    holds = builder.icmp_signed("!=", builder.load(flag, typ=BYTE), integer(0, BYTE))
    chosen = builder.select(holds, straight_on, builder.word(record, RecordWord.OTHERWISE, POINTER))
    builder.branch(advance)

    builder.position_at_end(advance)
    following = builder.phi(POINTER)
    following.add_incoming(straight_on, called)
    following.add_incoming(chosen, branch)
    for phi, first, later in (
        (record, start, following),
        (cycles, integer(0), builder.add(cycles, builder.word(record, RecordWord.CYCLES))),
    ):
        phi.add_incoming(first, entry)
        phi.add_incoming(later, advance)
    builder.branch(top)

    builder.position_at_end(leave)
    builder.ret(record)
    return builder.function
