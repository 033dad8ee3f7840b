"""The part of an exported header that sets up and tests TFLite Micro.

Its functions are templates, so that the header needs none of TFLite Micro's own.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...backends.device.c_text import c_literal
from ...backends.device.self_test import FLOAT_TOLERANCE
from ...schema import Model
from ..micro import MicroReport
from ..micro.arena import micro_arena
from ..micro.check import resolver_methods, variable_lines

_SETUP = """\
/* To run the model on TFLite Micro:

     alignas(16) static uint8_t arena[{upper}_ARENA_BYTES];
     const tflite::Model* model = tflite::GetModel({name}_data);
     tflite::MicroMutableOpResolver<{upper}_OPERATOR_COUNT> resolver;
     {name}_add_operators(resolver);
     {interpreter}
     interpreter.AllocateTensors();
*/
{arena}
#define {upper}_OPERATOR_COUNT {operators}
#define {upper}_RESOURCE_VARIABLE_COUNT {variables}
"""
_ADD_OPERATORS = """\
/* Registers the model's operators. Returns false if the resolver has no room for one. */
template <class Resolver>
bool {name}_add_operators(Resolver &{parameter}) {{
  return {calls};
}}
"""
_CLOSE = """\
inline bool {name}_close(const void *found, const float *expected, int count, float tolerance) {{
  for (int i = 0; i < count; i++) {{
    const float a = static_cast<const float *>(found)[i], b = expected[i];
    if (!(a == b || (a != a && b != b) || (a - b <= tolerance && b - a <= tolerance))) return false;
  }}
  return true;
}}
"""
_SELF_TEST = """\
/* Call it just after AllocateTensors. Returns 0, or the number of the first invocation that is wrong. */
template <class Interpreter>
int {name}_self_test(Interpreter &interpreter) {{
  for (int run = 0; run < {upper}_GOLDEN_COUNT; run++) {{
    {steps}
  }}
  return 0;
}}
"""


class GoldenArray(NamedTuple):
    """The C array with a tensor's values in every invocation, and the tensor's place in the interpreter."""

    name: str
    position: int
    values: np.ndarray

    @property
    def this_run(self) -> str:
        """Where the values of the invocation `run` start. A complex number takes two elements."""
        return f"{self.name} + run * {self.values[0].size * (1 + np.iscomplexobj(self.values))}"


def setup_macros(name: str, model: Model, report: MicroReport) -> str:
    """The sizes that the firmware needs, under a comment that shows how to use them."""
    upper = name.upper()
    interpreter = ["tflite::MicroInterpreter interpreter(model, resolver, arena, sizeof arena);"]
    if report.resource_variables:
        interpreter = variable_lines(f"{upper}_RESOURCE_VARIABLE_COUNT")
    arena = f"/* There is no {upper}_ARENA_BYTES, because {report.verdict}. */"
    if report.runs:
        arena = f"#define {upper}_ARENA_BYTES {micro_arena(model).recommended} /* enough for CMSIS-NN too */"
    return _SETUP.format(
        name=name,
        upper=upper,
        interpreter="\n     ".join(interpreter),
        arena=arena,
        operators=max(len(resolver_methods(model)), 1),
        variables=report.resource_variables,
    )


def resolver_function(name: str, model: Model) -> str:
    calls = [f"resolver.{method}() == 0" for method in resolver_methods(model)]
    text = " &&\n         ".join(calls) or "true"
    return _ADD_OPERATORS.format(name=name, parameter="resolver" if calls else "", calls=text)


def self_test_function(name: str, inputs: Sequence[GoldenArray], outputs: Sequence[GoldenArray]) -> str:
    steps = [
        f"memcpy(interpreter.input({x.position})->data.raw, {x.this_run}, {x.values[0].nbytes});"
        for x in inputs
    ]
    steps.append("if (interpreter.Invoke() != 0) return run + 1;")
    for y in outputs:
        arguments = f"interpreter.output({y.position})->data.raw, {y.this_run}"
        differs = f"memcmp({arguments}, {y.values[0].nbytes})"
        if y.values.dtype == np.float32:
            tolerance = np.float32(FLOAT_TOLERANCE * np.abs(y.values[np.isfinite(y.values)]).max(initial=0))
            differs = f"!{name}_close({arguments}, {y.values[0].size}, {c_literal(tolerance)})"
        steps.append(f"if ({differs}) return run + 1;")
    close = [_CLOSE.format(name=name)] if any(y.values.dtype == np.float32 for y in outputs) else []
    return "\n".join([*close, _SELF_TEST.format(name=name, upper=name.upper(), steps="\n    ".join(steps))])
