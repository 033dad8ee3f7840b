"""A C function that runs a firmware on recorded inputs, and compares its outputs with the recorded ones."""

from collections.abc import Sequence

import numpy as np

from ..view import Array
from .c_text import c_literal, element_type, initializer

FLOAT_TOLERANCE = 1e-4  # of an output's largest magnitude

_TEMPLATE = """\
/* Written by minirt compile. */
#include <math.h>
#include <string.h>

#include "{header}"

{arrays}
{compare}int {name}_self_test(void *arena) {{
  {name}_init(arena);
{runs}  {name}_init(arena);
  return 0;
}}
"""
_CLOSE = """\
static int close_{kind}(const void *found, const {kind} *expected, long count, {kind} tolerance) {{
  for (long i = 0; i < count; i++) {{
    {kind} a, b = expected[i];
    memcpy(&a, (const char *)found + i * (long)sizeof a, sizeof a);
    if (!(a == b || (a != a && b != b) || (a - b <= tolerance && b - a <= tolerance))) return 0;
  }}
  return 1;
}}

"""


def self_test(name: str, header_name: str, all_inputs: Sequence[Array], all_outputs: Sequence[Array]) -> str:
    """Each tensor's values in some invocations in a row, from a fresh state, lie along its first axis."""
    arrays: dict[tuple[str, bytes], tuple[str, str]] = {}
    lines, kinds = [], set[str]()

    def array(values: Array) -> str:
        key, label = (values.dtype.name, values.tobytes()), f"values{len(arrays)}"
        body, length = initializer(values)
        definition = f"static const {element_type(values.dtype)} {label}[{length}] = {{\n  {body}\n}};\n"
        return arrays.setdefault(key, (label, definition))[0]

    for run in range(1, len(all_outputs[0]) + 1):
        inputs, outputs = ([values[run - 1, ...] for values in side] for side in (all_inputs, all_outputs))
        lines += [
            f"memcpy({name}_input(arena, {n}), {array(x)}, {x.nbytes});"
            for n, x in enumerate(inputs)
            if x.size
        ]
        lines.append(f"if ({name}_invoke(arena)) return {run};")
        for index, values in enumerate(outputs):
            found, kind = f"{name}_output(arena, {index})", element_type(values.dtype)
            if values.size and kind in ("float", "double"):
                parts = np.ravel(values).view(values.real.dtype)
                tolerance = parts.dtype.type(
                    FLOAT_TOLERANCE * np.abs(parts[np.isfinite(parts)]).max(initial=0)
                )
                arguments = f"{found}, {array(values)}, {parts.size}, {c_literal(tolerance)}"
                lines.append(f"if (!close_{kind}({arguments})) return {run};")
                kinds.add(kind)
            elif values.size:
                lines.append(f"if (memcmp({found}, {array(values)}, {values.nbytes})) return {run};")
    return _TEMPLATE.format(
        name=name,
        header=header_name,
        arrays="\n".join(text for _, text in arrays.values()),
        compare="".join(_CLOSE.format(kind=kind) for kind in sorted(kinds)),
        runs="".join(f"  {line}\n" for line in lines),
    )
