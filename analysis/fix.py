"""Rewrites a model so that stock TFLite Micro gives the original's answers, and checks that it does."""

import importlib.util
from collections import Counter
from dataclasses import dataclass, field

from ..schema import Model, ModelError, Tensor, dump, escape_controls, validate
from .data.c_arrays import ModelSource, model_bytes, open_model
from .data.ports import Shapes, unsized_inputs
from .diff.runtimes import FLOAT_TOLERANCE, diff_runtime
from .graph.entry import entered_at
from .graph.verify import verify
from .micro import Finding, check_micro
from .micro.advice import advice
from .micro.check import operator_names, resolver_lines
from .micro.operands import scale, zero_point
from .micro.repairs import repair
from .micro.repairs.interface import with_integer_io
from .micro.repairs.resolution import with_input_shapes
from .run import run_model

IO_TYPES = ("int8", "int16")


@dataclass
class Unmended:
    """What TFLite Micro still refuses or may get wrong, and what to do about it."""

    finding: Finding
    advice: str


@dataclass
class Fixed:
    """The new file's `data`, which is the old file's if there are no `changes`."""

    data: bytes = field(repr=False)
    changes: list[str]
    unmended: list[Unmended]
    ran_on_micro: bool  # whether the tflite-micro package was there to confirm the answers
    new_operators: list[str]
    resolver: list[str]
    notes: list[str]


def fix_model(source: ModelSource, shape: Shapes | None = None, io: str | None = None) -> Fixed:
    """Repair a model. `shape` sets its inputs' sizes first, and `io` its inputs' and outputs' type."""
    validate(original := open_model(source))
    model = original
    changes: list[str] = []
    notes: list[str] = []
    if shape is not None:
        model, followers = with_input_shapes(model, shape)
        changes += [f"gave {name} the shape {list(x.shape)}" for name, x in _ports(model, "inputs")]
        counts = Counter(followers)
        changes += [f"made the sizes stored in {counts[name]} {name} follow it" for name in counts]
    if unsized := unsized_inputs(model):
        raise ModelError(f"{unsized[0]}, but TFLite Micro needs a size: give one with --shape")
    if io is not None:
        model, stripped, notes = _stripped(model, io)
        changes += stripped
    model, repairs = verified_repair(model)
    changes += repairs

    report = check_micro(model)
    findings = report.problems + report.warnings
    # Where a fault is already known, the package may crash or be wrong, which would tell nothing new.
    has_known_fault = any(each.kernels == "reference" for each in findings)
    disagreements = None if has_known_fault else _disagreements(model)
    findings += disagreements or []
    return Fixed(
        data=dump(model) if changes else model_bytes(source),
        changes=changes,
        unmended=[Unmended(each, advice(each)) for each in findings],
        ran_on_micro=disagreements is not None,
        new_operators=sorted({*operator_names(model)} - {*operator_names(original)}),
        resolver=resolver_lines(model),
        notes=notes,
    )


def verified_repair(model: Model) -> tuple[Model, list[str]]:
    """`repair`, and then a check that every signature gives the same answers as before."""
    repaired, changes = repair(model)
    if changes:
        verify(model, repaired, FLOAT_TOLERANCE, inner=True)
        for key in (each.signature_key for each in model.signature_defs if each.subgraph_index):
            verify(entered_at(model, key), entered_at(repaired, key), FLOAT_TOLERANCE, inner=True)
    return repaired, changes


def _ports(model: Model, side: str) -> list[tuple[str, Tensor]]:
    graph = model.subgraphs[0]
    tensors = [graph.tensors[index] for index in getattr(graph, side)]
    return [(f"the {side.removesuffix('s')} '{escape_controls(x.name)}'", x) for x in tensors]


def _stripped(model: Model, io: str) -> tuple[Model, list[str], list[str]]:
    """The model with integer inputs and outputs, a line for each that changed, and notes on the others."""
    if io not in IO_TYPES:
        raise ValueError(f"io must be one of {', '.join(IO_TYPES)}, not {io!r}")
    result, changes, notes = with_integer_io(model, io.upper()), [], []
    for side in ("inputs", "outputs"):
        for (name, old), (_, new) in zip(_ports(model, side), _ports(result, side), strict=True):
            if old.type != new.type:
                quantization = f"scale {scale(new):.9g} and zero point {zero_point(new)}"
                changes.append(f"made {name} {io}, with {quantization}")
            elif new.type == "FLOAT32":
                notes.append(f"{name} stays float32, as it is not just a conversion of {io} data")
    types = {x.type for side in ("inputs", "outputs") for _, x in _ports(result, side)}
    if notes and io.upper() not in types:
        raise ModelError(f"no input or output is a conversion of {io} data: quantize the model to {io} first")
    return result, changes, notes


def _disagreements(model: Model) -> list[Finding] | None:
    """Run the tflite-micro package, to catch faults that the rules lack. None if it cannot be run."""
    if not importlib.util.find_spec("tflite_micro") or not model.subgraphs[0].operators:
        return None
    try:
        run_model(model, backend="numpy")
    except ValueError:  # the model refuses a random input, as a square root or a table of words may
        return None
    try:
        compared = diff_runtime(model, "micro", backend="numpy")
    except RuntimeError as error:
        return [Finding("", "unchecked", " ".join(str(error).split()), [])]
    outputs, first = model.subgraphs[0].outputs, compared.first
    if not first or not any(layer.differing for layer in compared.layers if layer.tensor in outputs):
        return []
    message = f"TFLite Micro answered a test input differently from here on, by up to {first.max_error:g}"
    return [Finding(first.operator, "unchecked", message, [(0, first.index or 0)])]
