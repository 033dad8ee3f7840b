"""A firmware's routines and constant arrays, by name. Equal ones are kept once."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from ..ir.statements import INT, Operand, Routine, Statement

# Layers of one form differ in the numbers of these, which come from their scales and zero points.
RESCALING = {
    "add",
    "subtract",
    "multiply",
    "multiply_high",
    "multiply_add_high",
    "right_shift",
    "rounding_shift",
}
MOST_NUMBERS = 4  # that are passed to a shared routine


class Module:
    def __init__(self, prefix: str, shares_code: bool = True) -> None:
        self.routines: dict[str, Routine] = {}
        self.constants: dict[str, bytes] = {}
        self.origins: dict[str, list[Hashable]] = {}  # by routine, the operators that it works for
        self._prefix, self._shares_code = prefix, shares_code
        self._names: dict[Hashable, str] = {}
        self._general: dict[Routine, tuple[Routine, Sequence[Operand]]] = {}

    def find_shared(self, routines: Iterable[Routine]) -> None:
        """Find those that differ in a few numbers only, and make these the parameters of one routine."""
        forms: defaultdict[Routine, list[Routine]] = defaultdict(list)
        for routine in dict.fromkeys(routines):
            forms[_with_numbers(routine, (Operand("", INT) for _ in _numbers(routine)))].append(routine)
        for alike in forms.values():
            columns = list(zip(*map(_numbers, alike), strict=True))
            varying = list(dict.fromkeys(column for column in columns if len(set(column)) > 1))
            if 0 < len(varying) <= MOST_NUMBERS:
                names = {
                    column: Operand(f"number{n + 1}", INT, is_variable=True)
                    for n, column in enumerate(varying)
                }
                general = _with_numbers(alike[0], (names.get(column, column[0]) for column in columns))
                general = general._replace(parameters=(*general.parameters, *names.values()))
                self._general |= {
                    each: (general, [column[n] for column in varying]) for n, each in enumerate(alike)
                }

    def routine(self, routine: Routine, origins: Sequence[Hashable]) -> tuple[str, Sequence[Operand]]:
        """Its name, and the numbers to pass after its own arguments."""
        routine, numbers = self._general.get(routine, (routine, ()))
        key = routine if self._shares_code else (routine, *origins)
        name = self._names.setdefault(key, f"{self._prefix}_kernel{len(self.routines)}")
        self.routines[name] = routine
        self.origins[name] = list(dict.fromkeys([*self.origins.get(name, ()), *origins]))
        return name, numbers

    def constant(self, data: bytes) -> str:
        name = self._names.setdefault(data, f"{self._prefix}_data{len(self.constants)}")
        self.constants[name] = data
        return name


def _is_number(statement: Statement, arg: Operand) -> bool:
    return statement.op in RESCALING and bool(arg.literal) and arg.dtype == INT


def _numbers(routine: Routine) -> list[Operand]:
    return [
        arg._replace(lanes=1) for each in routine.statements() for arg in each.args if _is_number(each, arg)
    ]


def _with_numbers(routine: Routine, numbers: Iterator[Operand]) -> Routine:
    def changed(statement: Statement) -> Statement:
        args = [
            next(numbers)._replace(lanes=arg.lanes) if _is_number(statement, arg) else arg
            for arg in statement.args
        ]
        return statement._replace(args=tuple(args), body=tuple(map(changed, statement.body)))

    return routine._replace(body=tuple(map(changed, routine.body)))
