"""The source file and the header that hold an exported model."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...backends.device.c_text import (
    check_identifier,
    check_includable,
    comment_text,
    element_type,
    initializer,
)
from ...backends.device.header import TensorFacts, tensor_macros
from ...schema import Model, validate
from ..data.c_arrays import ModelSource, model_bytes, open_model
from ..data.ports import Port, find_ports
from ..data.preparation import Preparation
from ..data.sources import Sources
from ..graph.goldens import Goldens, record_goldens, wants_goldens
from ..graph.prepared import with_computed_shapes
from ..micro import check_micro
from ..micro.repairs import mended_share
from .micro_code import GoldenArray, resolver_function, self_test_function, setup_macros

Ports = dict[str, list[Port]]
"""A model's ports, under the keys "input" and "output"."""

ALIGNMENT = 16  # what TFLite Micro asks of a model's bytes

_HEADER = """\
/* Written by minirt export. */
#ifndef {guard}
#define {guard}

#include <stdint.h>
#include <string.h>

{macros}
#ifdef __cplusplus
extern "C" {{
#endif

{declarations}
#ifdef __cplusplus
}}

extern "C++" {{

{functions}
}}
#endif

#endif
"""
_SOURCE = """\
/* Written by minirt export. */
#include "{header}"
{includes}
#ifdef __cplusplus
#define MINIRT_ALIGNED alignas({alignment})
#else
#define MINIRT_ALIGNED _Alignas({alignment})
#endif

{definitions}"""


@dataclass(frozen=True)
class ExportedModel:
    """Two files that compile as C11 and as C++11."""

    source: str
    header: str
    arrays: dict[str, int]  # each array's name and length; `NAME_len` holds the length in C
    notes: list[str]  # what TFLite Micro will refuse, get wrong or need, and how the inputs were read


class _Array(NamedTuple):
    comment: str
    c_type: str
    initializer: str
    length: int


def export_model(
    model: ModelSource,
    inputs: Sources = (),
    preparation: Preparation | None = None,
    *,
    name: str = "model",
    header_name: str = "model.h",
    backend: str = "auto",
    invocations: int | None = None,
) -> ExportedModel:
    """A model's bytes as the array `NAME_data`. Inputs, or a fill, add goldens for so many `invocations`."""
    check_identifier(name)
    check_includable(header_name)
    if invocations is not None and invocations < 1:
        raise ValueError(f"there must be at least 1 invocation, not {invocations}")
    preparation, opened, data = preparation or Preparation(), open_model(model), model_bytes(model)
    validate(opened)
    report, sized = check_micro(opened), with_computed_shapes(opened)
    notes = report.notes
    if share := mended_share(opened, report):
        notes.append(f"`minirt fix` mends {share} of that.")
    ports = dict(zip(("input", "output"), find_ports(sized, preparation.signature), strict=True))
    arrays = {f"{name}_data": _Array("The .tflite file", "unsigned char", _hexadecimal(data), len(data))}
    macros, functions = [setup_macros(name, opened, report)], [resolver_function(name, opened)]
    for side, listed in ports.items():
        macros.append(
            "\n".join(
                tensor_macros(
                    f"{name}_{side}".upper(),
                    [TensorFacts.of(x.name, x.dtype, x.shape, x.quantization) for x in listed],
                )
            )
        )

    if wants_goldens(inputs, preparation):
        goldens = record_goldens(opened, inputs, preparation, backend, invocations)
        notes += goldens.notes
        arrays |= _golden_arrays(name, ports, goldens)
        macros.append(
            f"#define {name.upper()}_GOLDEN_COUNT {goldens.invocations} /* invocations in a row */\n"
        )
        functions += _self_test(name, opened, ports, goldens)
    elif preparation != Preparation() or backend != "auto" or invocations:
        raise ValueError("the options for golden inputs would have no effect: give an INPUT, or --fill")

    declarations, definitions = _declare_and_define(arrays)
    includes = "\n#include <math.h>\n" * any(word in definitions for word in ("NAN,", "INFINITY,"))
    parts = {"macros": "\n".join(macros), "declarations": declarations, "functions": "\n".join(functions)}
    return ExportedModel(
        _SOURCE.format(header=header_name, includes=includes, alignment=ALIGNMENT, definitions=definitions),
        _HEADER.format(guard=f"MINIRT_{name.upper()}_H", **parts),
        {array: each.length for array, each in arrays.items()},
        notes,
    )


def _declare_and_define(arrays: dict[str, _Array]) -> tuple[str, str]:
    declarations, definitions = [], []
    for array, (comment, c_type, body, length) in arrays.items():
        head, size = f"const {c_type} {array}[{max(length, 1)}]", f"const unsigned int {array}_len"
        declarations.append(f"/* {comment} */\nextern {head};\nextern {size};\n")
        definitions.append(f"MINIRT_ALIGNED {head} = {{\n  {body}\n}};\n{size} = {length};\n")
    return "\n".join(declarations), "\n".join(definitions)


def _hexadecimal(data: bytes) -> str:
    rows = (data[start : start + 16].hex(" ") for start in range(0, len(data), 16))
    return "\n  ".join(f"0x{row.replace(' ', ', 0x')}," for row in rows)


def _golden_arrays(name: str, ports: Ports, goldens: Goldens) -> dict[str, _Array]:
    """Each tensor in the first invocation and, if there are more, in all of them."""
    first, every = {}, {}
    for side, stacks in (("input", goldens.inputs), ("output", goldens.outputs)):
        for number, (port, values) in enumerate(zip(ports[side], stacks, strict=True)):
            first[f"{name}_{side}_{number}"] = _golden(port, values[0, ...])
            if goldens.invocations > 1:
                every[f"{name}_golden_{side}_{number}"] = _golden(port, values)
    return first | every


def _golden(port: Port, values: np.ndarray) -> _Array:
    """The array has the same bytes as the tensor."""
    if values.dtype.kind not in "biufc":
        raise ValueError(f"'{port.name}' holds {port.tensor.type} values, which a C array cannot")
    comment = f"{comment_text(port.name)}: {values.dtype} {list(values.shape)}"
    if port.quantization and port.quantization[0].size == 1:
        comment += f", scale {port.quantization[0]:.9g}, zero point {port.quantization[1]}"
    return _Array(comment, element_type(values.dtype), *initializer(values))


def _self_test(name: str, model: Model, ports: Ports, goldens: Goldens) -> list[str]:
    """There is none unless the goldens fit the main graph's stored shapes, as TFLite Micro runs only that."""
    graph, prefix = model.subgraphs[0], f"{name}_golden" if goldens.invocations > 1 else name
    sides = []
    for side, indices, stacks in (
        ("input", graph.inputs, goldens.inputs),
        ("output", graph.outputs, goldens.outputs),
    ):
        arrays = []
        for n, (port, values) in enumerate(zip(ports[side], stacks, strict=True)):
            if port.subgraph or graph.tensors[port.index].shape != values.shape[1:]:
                return []
            arrays.append(GoldenArray(f"{prefix}_{side}_{n}", indices.index(port.index), values))
        sides.append(arrays)
    return [self_test_function(name, *sides)]
