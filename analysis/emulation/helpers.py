"""Stand-ins for the compiler's helpers, such as soft floats, which a firmware takes from libgcc.

The emulated processor has an FPU and a divider even where the target has none, so most stand-ins are one
operation. Their own instructions are not counted: a call is charged what libgcc's function typically takes.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import llvmlite.binding as llvm

from ...backends.compiler.targets.microcontroller import Core
from ...ops import UnsupportedError
from .timings import Cost, is_thumb

# The mean of a call to GCC 12.2's libgcc on random operands, with its return. The columns are instructions
# and cycles on Cortex-M0+, the same on Cortex-M4 (which stands for the other Arm cores), and instructions on
# RV32, where 0 means that it needs no helper.
COSTS = {
    "float add": (72, 98, 53, 60, 74),
    "float multiply": (118, 145, 32, 36, 107),
    "float divide": (378, 451, 148, 162, 102),
    "float compare": (25, 45, 33, 56, 17),
    "float to i32": (22, 26, 13, 17, 19),
    "i32 to float": (45, 62, 25, 31, 45),
    "float to i64": (765, 1107, 172, 276, 29),
    "i64 to float": (572, 753, 28, 34, 98),
    "double add": (128, 173, 68, 89, 94),
    "double multiply": (294, 352, 50, 63, 199),
    "double divide": (629, 752, 575, 614, 204),
    "double compare": (40, 71, 40, 57, 18),
    "double to i32": (35, 54, 15, 19, 22),
    "i32 to double": (50, 69, 34, 48, 48),
    "double to i64": (766, 1114, 172, 270, 33),
    "i64 to double": (507, 659, 44, 62, 66),
    "i32 divide": (114, 127, 4, 14, 0),
    "i64 divide": (562, 726, 65, 127, 69),
    "i64 shift": (12, 14, 12, 16, 0),
    "i64 multiply": (41, 59, 5, 9, 0),
    "leading zeros": (19, 23, 2, 6, 14),
    "float to double": (23, 34, 9, 13, 28),
    "double to float": (51, 73, 14, 18, 39),
}
STORE = "define void @store(ptr %a, i32 %b) nounwind { store volatile i32 %b, ptr %a  ret void }"
WIDE = "i160"  # LLVM would call these very helpers to divide 64 bits, but it writes out a loop for more


class Helper(NamedTuple):
    work: str  # its row of `COSTS`
    operands: tuple[str, ...]  # the LLVM types of %a and %b
    result: str
    body: str  # LLVM instructions that compute %r


def helper_cost(name: str, core: Core) -> Cost:
    row = COSTS[HELPERS[name].work]
    if not is_thumb(core):
        return Cost(row[4], 0)
    return Cost(*row[2:4]) if core.has_long_multiply else Cost(*row[:2])


def stand_ins(names: Iterable[str], core: Core) -> bytes:
    """An object with these helpers, and with `store`, by which an emulator sets a system register."""
    functions = [STORE]
    for name in names:
        if name not in HELPERS:
            raise UnsupportedError(f"the code calls {name}, whose cost is unknown: time it on a board")
        _, operands, result, body = HELPERS[name]
        parameters = ", ".join(f"{kind} %{letter}" for kind, letter in zip(operands, "ab", strict=False))
        functions.append(f"define {result} @{name}({parameters}) nounwind {{ {body}  ret {result} %r }}")
    triple, cpu, features, abi = core.architecture, core.cpu, "+m,+c,+f,+d", "ilp32"
    if is_thumb(core):
        triple, cpu, features, abi = "thumbv7em-unknown-none-eabi", "cortex-m7", "", ""
    machine = llvm.Target.from_triple(triple).create_target_machine(
        cpu, features, reloc="static", codemodel="small", abiname=abi
    )
    with llvm.create_context() as context, llvm.parse_assembly("\n".join(functions), context) as module:
        return bytes(machine.emit_object(module))


def _float_helpers(kind: str, arm: str, gcc: str) -> Iterator[tuple[str, Helper]]:
    """Each has a name in Arm's run-time ABI and another in GCC, which spell the type as `arm` and `gcc`."""
    pair = kind, kind
    for op, work in {"add": "add", "sub": "add", "mul": "multiply", "div": "divide"}.items():
        helper = Helper(f"{kind} {work}", pair, kind, f"%r = f{op} {kind} %a, %b")
        yield from ((f"__aeabi_{arm}{op}", helper), (f"__{op}{gcc}3", helper))

    def comparison(predicate: str, yes: int, no: int) -> Helper:
        body = f"%c = fcmp {predicate} {kind} %a, %b  %r = select i1 %c, i32 {yes}, i32 {no}"
        return Helper(f"{kind} compare", pair, "i32", body)

    # GCC's give a number that compares with 0 as the operands do with each other.
    for op, answers in {"eq": (0, 1), "lt": (-1, 1), "le": (0, 1), "gt": (1, -1), "ge": (0, -1)}.items():
        yield f"__aeabi_{arm}cmp{op}", comparison(f"o{op}", 1, 0)
        yield f"__{op}{gcc}2", comparison(f"o{op}", *answers)
    yield f"__ne{gcc}2", comparison("une", 1, 0)
    yield from ((name, comparison("uno", 1, 0)) for name in (f"__aeabi_{arm}cmpun", f"__unord{gcc}2"))

    for whole, arm_whole, gcc_whole in (("i32", "i", "si"), ("i64", "l", "di")):
        for sign, u in (("s", ""), ("u", "u")):
            body = f"%r = fpto{sign}i {kind} %a to i32" if whole == "i32" else _to_long(kind)
            helper = Helper(f"{kind} to {whole}", (kind,), whole, body)
            yield f"__aeabi_{arm}2{u}{arm_whole}z", helper
            yield f"__fix{'uns' if u else ''}{gcc}{gcc_whole}", helper
            body = f"%r = {sign}itofp i32 %a to {kind}" if whole == "i32" else _from_long(kind, sign)
            helper = Helper(f"{whole} to {kind}", (whole,), kind, body)
            yield f"__aeabi_{u}{arm_whole}2{arm}", helper
            yield f"__float{'un' if u else ''}{gcc_whole}{gcc}", helper


def _to_long(kind: str) -> str:
    """No 32-bit FPU converts 64 bits, so each half is converted alone."""
    return f"""
        %x = {"fpext" if kind == "float" else "bitcast"} {kind} %a to double
        %size = call double @llvm.fabs.f64(double %x)
        %words = fdiv double %size, {2.0**32}
        %high = fptoui double %words to i32
        %whole_words = uitofp i32 %high to double
        %rest = call double @llvm.fma.f64(double %whole_words, double {-(2.0**32)}, double %size)
        %low = fptoui double %rest to i32
        %half = insertelement <2 x i32> poison, i32 %low, i32 0
        %halves = insertelement <2 x i32> %half, i32 %high, i32 1
        %plus = bitcast <2 x i32> %halves to i64
        %minus = sub i64 0, %plus
        %is_negative = fcmp olt double %x, 0.0
        %r = select i1 %is_negative, i64 %minus, i64 %plus"""


def _from_long(kind: str, sign: str) -> str:
    """Past 2**53, a float is rounded twice, which may change its last bit."""
    return f"""
        %top = lshr i64 %a, 32
        %high = trunc i64 %top to i32
        %low = trunc i64 %a to i32
        %words = {sign}itofp i32 %high to double
        %rest = uitofp i32 %low to double
        %sum = call double @llvm.fma.f64(double %words, double {2.0**32}, double %rest)
        %r = {"fptrunc" if kind == "float" else "bitcast"} double %sum to {kind}"""


def _division(kind: str, sign: str, results: str) -> Helper:
    """`results` is "q" for the quotient, "m" for the remainder, or both."""
    extend = "sext" if sign == "s" else "zext"
    body = f"%q = {sign}div i32 %a, %b"
    if kind == "i64":
        body = f"%x = {extend} i64 %a to {WIDE}  %y = {extend} i64 %b to {WIDE}  %w = {sign}div {WIDE} %x, %y"
        body += f"  %q = trunc {WIDE} %w to i64"
    body += f"  %p = mul {kind} %q, %b  %m = sub {kind} %a, %p"
    result = f"[{len(results)} x {kind}]"
    body += f"  %first = insertvalue {result} poison, {kind} %{results[0]}, 0"
    body += f"  %r = insertvalue {result} %first, {kind} %{results[-1]}, {len(results) - 1}"
    return Helper(f"{kind} divide", (kind, kind), result, body)


def _integer_helpers() -> Iterator[tuple[str, Helper]]:
    for sign, u in (("s", ""), ("u", "u")):
        yield f"__aeabi_{u}idiv", _division("i32", sign, "q")
        yield f"__aeabi_{u}idivmod", _division("i32", sign, "qm")
        yield f"__aeabi_{u}ldivmod", _division("i64", sign, "qm")
        yield f"__{u}divdi3", _division("i64", sign, "q")
        yield f"__{u}moddi3", _division("i64", sign, "m")
    for name, op in {"llsl": "shl", "llsr": "lshr", "lasr": "ashr"}.items():
        body = f"%n = zext i32 %b to i64  %r = {op} i64 %a, %n"
        yield f"__aeabi_{name}", Helper("i64 shift", ("i64", "i32"), "i64", body)
    yield "__aeabi_lmul", Helper("i64 multiply", ("i64", "i64"), "i64", "%r = mul i64 %a, %b")
    yield "__clzsi2", Helper("leading zeros", ("i32",), "i32", "%r = call i32 @llvm.ctlz.i32(i32 %a, i1 0)")


_WIDEN = Helper("float to double", ("float",), "double", "%r = fpext float %a to double")
_NARROW = Helper("double to float", ("double",), "float", "%r = fptrunc double %a to float")
HELPERS = {
    **dict(_float_helpers("float", "f", "sf")),
    **dict(_float_helpers("double", "d", "df")),
    **dict(_integer_helpers()),
    **dict.fromkeys(("__aeabi_f2d", "__extendsfdf2"), _WIDEN),
    **dict.fromkeys(("__aeabi_d2f", "__truncdfsf2"), _NARROW),
}
