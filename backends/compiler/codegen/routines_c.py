"""Routines as portable C99. Integers wrap by way of unsigned types, so nothing is undefined."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from ...view import DType
from ..ir.rounding import Rounding
from ..ir.statements import INT, POINTER, Operand, Routine, Statement

LONGEST_EXPRESSION = 70  # that is written where it is used; a longer one gets a name

_PREAMBLE = """\
#include <stdint.h>
#include <string.h>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "the constants in this file are for a little-endian processor"
#endif

/* The arena holds different types at different times. Each kernel keeps a stack frame of its own. */
#ifdef __GNUC__
#define ALIASES __attribute__((may_alias))
#define KERNEL static __attribute__((noinline))
#else
#define ALIASES
#define KERNEL static
#endif

typedef int8_t i8;
typedef uint8_t u8;
typedef int16_t ALIASES i16;
typedef uint16_t ALIASES u16;
typedef int32_t ALIASES i32;
typedef uint32_t ALIASES u32;
typedef int64_t ALIASES i64;
typedef uint64_t ALIASES u64;
typedef float ALIASES f32;
typedef double ALIASES f64;

/* Pointers count bytes. */
#define AT(type, pointer) (*(type *)(void *)(pointer))
#define CONSTANTS(array) ((i8 *)(uintptr_t)(array))
"""
_OPERATORS = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "quotient": "/", "left_shift": "<<",
    "right_shift": ">>", "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^", "equal": "==",
    "not_equal": "!=", "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=",
}  # fmt: skip
_SUFFIXES = {"uint32": "u", "int64": "ll", "uint64": "ull"}
_MAY_OVERFLOW = {"add": "add", "subtract": "sub", "multiply": "mul", "left_shift": "shl"}


def c_source(
    routines: Mapping[str, Routine],
    constants: Mapping[str, bytes],
    public: Collection[str],
    notes: Mapping[str, str],
) -> str:
    """`notes` are comments for some of the routines. Each routine comes after those that it calls."""
    helpers: dict[str, str] = {}
    functions = [
        (f"/* {notes[name]} */\n" if name in notes else "")
        + _CFunction(helpers).text(name, routine, name in public)
        for name, routine in routines.items()
    ]
    arrays = [_array(name, data) for name, data in constants.items()]
    return "\n".join(
        [_PREAMBLE, *(f"static inline {helper}" for helper in helpers.values()), "", *arrays, *functions]
    )


def _array(name: str, data: bytes) -> str:
    """In words of 8 bytes, which is how C99 can ask for their alignment."""
    words = np.frombuffer(data + bytes(-len(data) % 8), ">u8").byteswap().tobytes().hex(" ", 8).split()
    rows = (", ".join(f"0x{word}u" for word in words[start : start + 5]) for start in range(0, len(words), 5))
    return f"static const uint64_t {name}[] = {{\n  " + ",\n  ".join(rows) + "\n};\n"


def _type(dtype: DType) -> str:
    return "i8 *" if dtype == POINTER else "int" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"


def _declaration(value: Operand) -> str:
    return f"{_type(value.dtype)} {value.name}".replace("* ", "*")


def _grouped(text: str) -> str:
    """In brackets, unless it is one name, number, call or subscript."""
    inner = text
    while (shorter := re.sub(r"\([^()]*\)|\[[^\[\]]*\]", "", inner)) != inner:
        inner = shorter
    return text if re.fullmatch(r"[\w.]*", inner) else f"({text})"


class _CFunction:
    """A value that is used once is written out there, unless something could change it on the way."""

    def __init__(self, helpers: dict[str, str]) -> None:
        self._helpers = helpers
        self._lines: list[str] = []
        self._pending: dict[Operand, str] = {}
        self._uses: Counter[str] = Counter()
        self._declared: set[str] = set()
        self._depth = 1

    def text(self, name: str, routine: Routine, is_public: bool) -> str:
        self._uses.update(arg.name for statement in routine.statements() for arg in statement.args)
        self._uses.update(statement.detail for statement in routine.statements() if statement.op == "goto")
        parameters = []
        for parameter in routine.parameters:
            self._declared.add(parameter.name)
            is_void = is_public and parameter.dtype == POINTER
            parameters.append(
                f"void *{parameter.name}_memory" if is_void else _declaration(parameter).replace("i32", "int")
            )
            if is_void:
                self._line(f"{_declaration(parameter)} = (i8 *){parameter.name}_memory;")
            if not self._uses[parameter.name]:
                self._line(f"(void){parameter.name};")
        self._run(routine.body)
        result = "void " if routine.result is None else "void *" if routine.result == POINTER else "int "
        head = f"{'' if is_public else 'KERNEL '}{result}{name}({', '.join(parameters)}) {{"
        return "\n".join([head, *self._lines, "}\n"])

    def _line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    def _settle(self) -> None:
        for value, text in self._pending.items():
            self._line(f"{_declaration(value)} = {text};")
        self._pending.clear()

    def _block(self, head: str, body: Sequence[Statement], tail: str = "") -> None:
        self._line(f"{head} {{".lstrip())
        self._depth += 1
        self._run(body)
        if tail:
            self._line(tail)
        self._depth -= 1
        self._line("}")

    def _run(self, body: Sequence[Statement]) -> None:
        for statement in body:
            args, result = list(map(self._read, statement.args)), statement.result
            if result is None:
                self._settle()
                self._act(statement, args)
            elif result.is_variable:
                self._settle()
                self._assign(result, self._expression(statement, result, args))
            elif uses := self._uses[result.name]:
                self._pending[result] = self._expression(statement, result, args)
                if uses > 1 or len(self._pending[result]) > LONGEST_EXPRESSION:
                    self._line(f"{_declaration(result)} = {self._pending.pop(result)};")
            else:
                self._line(f"(void){_grouped(self._expression(statement, result, args))};")
        self._settle()

    def _assign(self, variable: Operand, text: str) -> None:
        if variable.name not in self._declared:
            self._declared.add(variable.name)
            self._line(f"{_declaration(variable)} = {text};")
        elif update := re.fullmatch(rf"{variable.name} ([-+]) (.*)", text):
            self._line(f"{variable.name} {update[1]}= {update[2]};")
        else:
            self._line(f"{variable.name} = {text};")

    def _act(self, statement: Statement, args: list[str]) -> None:
        op, _, values, detail, body = statement
        match op:
            case "store" if detail[1] < values[1].dtype.itemsize:
                kind = _type(values[1].dtype)
                put = self._helper("void", f"put_{kind}", f"i8 *p, {kind} a", "memcpy(p, &a, sizeof a)")
                self._line(f"{put}({_moved(args[0], detail[0])}, {args[1]});")
            case "store":
                self._line(f"{_place(values[1].dtype, args[0], detail[0])} = {args[1]};")
            case "call":
                self._line(f"{detail}({', '.join(args)});")
            case "repeat":
                count = f"n{self._depth}"
                self._block(f"for (i32 {count} = {args[0]}; {count} > 0; {count}--)", body)
            case "when" | "switch":
                self._block(f"{'if' if op == 'when' else op} ({args[0]})", body)
            case "case":
                self._block(f"case {detail}:", body, "break;")
            case "block":
                self._block("", body)
                if len(self._lines) > 2 and self._lines[-3].strip() == "{" and "=" not in self._lines[-2]:
                    self._lines[-3:] = [self._lines[-2][2:]]  # it declares nothing
            case "label" if self._uses[detail]:
                self._lines.append(f"{detail}:;")
            case "goto" | "return":
                self._line(f"{op} {detail or args[0]};")

    def _read(self, value: Operand) -> str:
        if not value.literal:
            return self._pending.pop(value, value.name)
        if value.dtype == POINTER:
            return "0"
        number, size = value.number, value.dtype.itemsize
        if value.dtype.kind == "f" and not np.isfinite(number):
            bits = Operand("", np.dtype(f"u{size}"), literal=value.literal)
            return f"{self._bitcast(bits.dtype, value.dtype)}({self._read(bits)})"
        if value.dtype.kind == "f":
            return str(value.dtype.type(number)) + ("f" if size == 4 else "")
        if size >= 4 and number == -(1 << 8 * size - 1):
            return f"INT{8 * size}_MIN"
        return f"{int(number)}{_SUFFIXES.get(value.dtype.name, '')}"

    def _expression(self, statement: Statement, result: Operand, args: list[str]) -> str:
        op, _, values, detail, _ = statement
        kind, terms = _type(result.dtype), list(map(_grouped, args))
        match op:
            case "copy":
                return args[0]
            case "symbol":
                return f"CONSTANTS({detail})"
            case "call":
                return f"{detail}({', '.join(args)})"
            case "offset":
                return _moved(args[0], values[1].number) if values[1].literal else f"{args[0]} + {terms[1]}"
            case "load" if detail[1] < result.dtype.itemsize:
                get = self._helper(
                    kind, f"get_{kind}", "i8 *p", f"{kind} a; memcpy(&a, p, sizeof a); return a"
                )
                return f"{get}({_moved(args[0], detail[0])})"
            case "load":
                return _place(result.dtype, args[0], detail[0])
            case "cast":
                return f"({kind}){terms[0]}"
            case "bitcast" if "f" in (result.dtype.kind, values[0].dtype.kind):
                return f"{self._bitcast(values[0].dtype, result.dtype)}({args[0]})"
            case "bitcast":
                return f"({kind}){terms[0]}"
            case "where":
                return "{} ? {} : {}".format(*terms)
            case "negative":
                return f"-{terms[0]}"
            case "fma":
                return "{} * {} + {}".format(*terms)
            case "multiply_add" if result.dtype.kind == "f" or detail:
                return "{} + {} * {}".format(*terms)
        is_comparison = result.dtype.kind == "b" and not op.startswith("bitwise")
        # Compilers warn of a comparison that its types decide, or that has the same value on both sides.
        is_suspect = is_comparison and (values[0].dtype not in (INT, np.float32) or args[0] == args[1])
        if op in _OPERATORS and (result.dtype.kind == "f" or op not in _MAY_OVERFLOW) and not is_suspect:
            return f"{terms[0]} {_OPERATORS[op]} {terms[1]}"
        return f"{self._function(op, values[0].dtype, result.dtype, len(args), detail)}({', '.join(args)})"

    def _function(
        self, op: str, dtype: DType, result: DType, count: int, detail: Rounding | None = None
    ) -> str:
        """A small function for what one of C's operators does not do safely."""
        kind, unsigned = _type(dtype), f"u{max(8 * dtype.itemsize, 32)}"
        name = _MAY_OVERFLOW.get(op, op.removesuffix("imum"))
        match op:
            case "maximum" | "minimum":  # a NaN wins, as in NumPy
                is_nan = " || a != a" if dtype.kind == "f" else ""
                value = f"a {'>' if op == 'maximum' else '<'} b{is_nan} ? a : b"
            case "absolute" | "copysign":
                bits, sign = np.dtype(f"u{dtype.itemsize}"), f"(({unsigned})1 << {8 * dtype.itemsize - 1})"
                to_bits = self._bitcast(dtype, bits)
                new_sign = f" | ({to_bits}(b) & {sign})" if op == "copysign" else ""
                value = f"{self._bitcast(bits, dtype)}(({to_bits}(a) & ~{sign}){new_sign})"
            case "multiply_add":
                value = f"({kind})(({unsigned})a + ({unsigned})b * ({unsigned})c)"
            case "saturating_cast":
                width = 8 * result.itemsize
                name, limit = f"to_i{width}", f"{2.0 ** (width - 1):.1f}{'f' if dtype.itemsize == 4 else ''}"
                value = (
                    f"a >= {limit} ? INT{width}_MAX : a > -{limit} ? (i{width})a : a < 0 ? INT{width}_MIN : 0"
                )
            case "multiply_add_high":
                value = "(i32)((u32)c + (u32)(((i64)a * b + 0x80000000ll) >> 32))"
            case "multiply_high":
                assert detail
                quarters, ties_down, doubled = detail
                name += "".join(f"_{int(part)}" for part in detail)
                total = f"(i64)a * b + {quarters << 30}ll"
                total += " - (a < 0 ? 0x80000000ll : 0)" if ties_down else ""
                value = f"(i32)(({total}) >> {32 - doubled})"
            case _ if op in _MAY_OVERFLOW:
                value = f"({kind})(({unsigned})a {_OPERATORS[op]} ({unsigned})b)"
            case _:
                value = f"a {_OPERATORS[op]} b"
        return self._helper(
            _type(result),
            f"{name}_{kind}",
            ", ".join(f"{kind} {x}" for x in "abc"[:count]),
            f"return {value}",
        )

    def _bitcast(self, source: DType, result: DType) -> str:
        old, new = _type(source), _type(result)
        return self._helper(
            new, f"{old}_as_{new}", f"{old} a", f"{new} b; memcpy(&b, &a, sizeof b); return b"
        )

    def _helper(self, result: str, name: str, parameters: str, body: str) -> str:
        self._helpers[name] = f"{result} {name}({parameters}) {{ {body}; }}"
        return name


def _moved(pointer: str, distance: int) -> str:
    return f"{pointer} {'-' if distance < 0 else '+'} {abs(distance)}" if distance else pointer


def _place(dtype: DType, pointer: str, offset: int) -> str:
    return (
        f"{_grouped(pointer)}[{offset}]"
        if dtype == np.int8
        else f"AT({_type(dtype)}, {_moved(pointer, offset)})"
    )
