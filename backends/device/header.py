"""The header that goes with a firmware's object or C file."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..view import Array, DType, Shape
from .c_text import c_literal, comment_text, element_type, string_literal
from .firmware import ARENA_ALIGNMENT, Firmware

_TEMPLATE = """\
/* Written by minirt compile, for the target {target}. */
#ifndef MINIRT_{upper}_H
#define MINIRT_{upper}_H

#include <stdint.h>
{requirement}
#define {upper}_ARENA_BYTES {arena} /* all the RAM that it uses, besides its stack */
#define {upper}_ARENA_ALIGNMENT {alignment}
#define {upper}_STACK_BYTES {stack}

/* The arena's two parts, for the functions that take them apart. Align both as the arena. */
#define {upper}_SCRATCH_BYTES {scratch} /* holds the inputs and outputs; free for other uses between runs */
#define {upper}_STATE_BYTES {state} /* must be left alone between runs */

{tensors}
/* {name}_invoke returns 0{codes} */

#ifdef __cplusplus
extern "C" {{
#endif

/* Call this before the first run, and to reset the state. The arena may hold anything. */
void {name}_init(void *arena);
/* Write every input before each run, which overwrites them. An index out of range gives a null pointer. */
void *{name}_input(void *arena, int index);
int {name}_invoke(void *arena);
/* Read the outputs before writing the next inputs, as they may share their memory. */
void *{name}_output(void *arena, int index);

/* For models that share their scratch memory. Pass it to {name}_input and {name}_output as the arena. */
void {name}_init_state(void *state);
int {name}_invoke_split(void *scratch, void *state);
{self_test}
#ifdef __cplusplus
}}
#endif

#endif
"""
_SELF_TEST = """
/* Returns 0, or the number of the first sample run whose outputs are wrong. It leaves the state reset. */
int {name}_self_test(void *arena);
"""
_NEEDS_FPU = """
#if defined(__arm__) && !defined(__ARM_FP) && !defined(__ARM_FEATURE_MVE)
#error "this model uses the FPU's registers: build with the FPU enabled, or pass --no-fpu to minirt compile"
#endif
"""


class TensorFacts(NamedTuple):
    name: str
    dtype: DType
    shape: Shape
    quantization: tuple[float, int] | None

    @staticmethod
    def of(name: str, dtype: DType, shape: Shape, quantization: tuple[Array, Array] | None) -> "TensorFacts":
        """Scales for each channel are left out."""
        scale, zero_point = quantization or (np.zeros(0), np.zeros(0))
        return TensorFacts(
            name, dtype, shape, (float(scale.item()), int(zero_point.item())) if scale.size == 1 else None
        )


def header(
    firmware: Firmware,
    inputs: Sequence[TensorFacts],
    outputs: Sequence[TensorFacts],
    stack_bytes: int,
    needs_fpu: bool,
    has_self_test: bool,
) -> str:
    upper = firmware.name.upper()
    checks = [f"\n     {code}  {comment_text(text)}" for code, text in enumerate(failures(firmware), 1)]
    codes = f", or the code of a run-time check that failed:{''.join(checks)}"
    return _TEMPLATE.format(
        name=firmware.name,
        upper=upper,
        target=firmware.core.name,
        requirement=_NEEDS_FPU if needs_fpu else "",
        self_test=_SELF_TEST.format(name=firmware.name) if has_self_test else "",
        arena=firmware.arena_bytes,
        alignment=ARENA_ALIGNMENT,
        stack=stack_bytes,
        scratch=max(firmware.scratch_bytes, 1),
        state=firmware.state_bytes,
        tensors="\n".join(
            [*tensor_macros(f"{upper}_INPUT", inputs), *tensor_macros(f"{upper}_OUTPUT", outputs)]
        ),
        codes=codes if checks else ": it has no run-time checks.",
    )


def failures(firmware: Firmware) -> list[str]:
    """What each of the codes that `invoke` can return means, from 1 on."""
    return [str(check.error(check.message.replace("{}", "(...)"))) for check in firmware.checks]


def tensor_macros(prefix: str, tensors: Sequence[TensorFacts]) -> list[str]:
    lines = [f"#define {prefix}_COUNT {len(tensors)}"]
    for index, (name, dtype, shape, quantization) in enumerate(tensors):
        size = int(np.prod(shape))
        facts = {
            "NAME": string_literal(name),
            "TYPE": element_type(dtype),
            "RANK": len(shape),
            "SHAPE": f"{{{', '.join(map(str, shape or [1]))}}}",
            "SIZE": size,
            "BYTES": size * dtype.itemsize,
        }
        if quantization:
            facts |= {"SCALE": c_literal(np.float32(quantization[0])), "ZERO_POINT": f"({quantization[1]})"}
        lines += [f"#define {prefix}_{index}_{fact} {value}" for fact, value in facts.items()]
    return [*lines, ""]
