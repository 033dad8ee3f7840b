"""The last step: the repairs of `minirt fix`, for a model that TFLite Micro would not run rightly."""

from ....schema import Model
from ...data.ports import find_ports, unsized_inputs
from ...fix import verified_repair
from ...micro import MicroReport, check_micro


def for_micro(model: Model) -> tuple[Model, list[str]]:
    """The model to write, and what a user of TFLite Micro must know of it.

    Repairs fix an open batch size, so they are made only where the reference kernels need them and then work.
    """
    report = check_micro(model)
    if not report.fault_count or unsized_inputs(model):
        return model, report.notes
    repaired, changes = verified_repair(model)
    after = check_micro(repaired)
    if (
        after.runs
        and _reference_faults(after) < _reference_faults(report)
        and _types(repaired) == _types(model)
    ):
        return repaired, [f"repaired for TFLite Micro: {'; '.join(changes)}", *after.notes]
    if after.fault_count < report.fault_count:
        return model, [*report.notes, f"`minirt fix` mends {'some' if after.fault_count else 'all'} of that."]
    return model, report.notes


def _reference_faults(report: MicroReport) -> int:
    return sum(each.kernels == "reference" for each in report.problems + report.warnings)


def _types(model: Model) -> tuple[list[str], bool]:
    """What repairs must keep: the types of the inputs and outputs, and whether the model uses floats."""
    has_floats = any(x.type == "FLOAT32" for graph in model.subgraphs for x in graph.tensors)
    return [port.tensor.type for side in find_ports(model) for port in side], has_floats
