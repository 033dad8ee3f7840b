"""What is refused at allocation: calls that nest too deep or too wide, and all that minirt lacks."""

import graphlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import TypeVar

from ..backends import Program
from ..ops import Dynamic, UnsupportedError
from ..schema import BUILTIN_CODES, ModelError, called_subgraphs, escape_controls
from .recording.graph import Given, Graph
from .recording.prepare import UnsupportedOperatorError, emit
from .recording.recorder import Recorder, Recording
from .stage import Stage

# By how the operator's name starts.
WAYS_OUT = {
    "Flex": "a TensorFlow operator; convert the model without SELECT_TF_OPS",
    "edgetpu-custom-op": "compiled for the Edge TPU; use the model from before edgetpu_compiler",
    "ethos-u": "compiled for an Ethos-U; use the model from before Vela",
}


Recorded = TypeVar("Recorded", Stage, Recording)


def record_checked(
    recorder: Recorder, subgraph: int, given: Given, record: Callable[[], Recorded]
) -> Recorded:
    """A subgraph's first stage, or one error that lists all that minirt lacks for it and its callees."""
    reached = _reach(recorder, subgraph)
    stage, problems = None, []
    if all(site.name in recorder.registrations for index in reached for site in recorder.graphs[index].sites):
        try:
            stage = record()
        except UnsupportedError as error:
            problems.append(str(error))
    if stage is None or stage.dynamic is not None:
        trial = Recorder(recorder.model, recorder.settings)  # so that guessed shapes leave no state behind
        for index in reached:
            problems += _survey(trial.graphs[index], given if index == subgraph else {})
    if problems or stage is None:
        raise UnsupportedOperatorError(_summary(problems))
    return stage


def _reach(recorder: Recorder, subgraph: int) -> list[int]:
    """The subgraphs that a run can enter, once their calls are known to be within the limits."""
    calls: dict[int, list[int]] = {}
    waiting = [subgraph]
    while waiting:
        if (index := waiting.pop()) not in calls:
            operators = recorder.graphs[index].spec.operators
            calls[index] = [callee for operator in operators for callee in called_subgraphs(operator)]
            waiting += calls[index]
    limits = recorder.limits
    depths: dict[int, int] = {}
    sizes: dict[int, int] = {}
    for index in graphlib.TopologicalSorter(calls).static_order():
        depths[index] = max((depths[callee] + 1 for callee in calls[index]), default=0)
        sizes[index] = len(recorder.graphs[index].sites) + sum(sizes[callee] for callee in calls[index])
        if depths[index] > limits.call_depth:
            raise limits.exceeded("call_depth", f"subgraph {index} nests calls {depths[index]} deep")
        if (repeats := sizes[index] - recorder.operator_count) > limits.repeated_operators:
            raise limits.exceeded(
                "repeated_operators", f"subgraph {index}'s calls repeat {repeats:,} operators"
            )
    return sorted(calls)


def _survey(graph: Graph, given: Given) -> Iterator[str]:
    """Prepare each operator, going on with the declared shapes wherever that fails."""
    tensors = {index: graph.declared(index) for index in graph.spec.inputs} | graph.starting_tensors(given)
    for site, operator in zip(graph.sites, graph.spec.operators, strict=True):
        outputs = [graph.declared(index) for index in operator.outputs]
        if site.name not in graph.registrations:
            yield f"{site}: {_way_out(site.name)}"
        elif not called_subgraphs(operator):
            try:
                registration, node = graph.node(site.position, tensors)
                emit(registration, node, Program())
                outputs = node.outputs
            except UnsupportedError as error:
                yield str(error)
            except (Dynamic, ModelError):
                pass  # a declared shape may be a placeholder
        tensors.update((tensor.index, tensor) for tensor in outputs)


def _way_out(name: str) -> str:
    if name in BUILTIN_CODES:
        return "a builtin that minirt lacks; only Python can supply it, with minirt.custom_operator"
    found = (way for start, way in WAYS_OUT.items() if name.startswith(start))
    return next(found, "an unknown operator; only Python can supply it, with minirt.custom_operator")


def _summary(problems: list[str]) -> str:
    """A line for each kind of problem, with its first place."""
    kinds: defaultdict[str, list[str]] = defaultdict(list)
    for problem in dict.fromkeys(problems):
        kinds[re.sub(r"\(operator [^)]*\)|tensor \d+( '[^']*')?", "", problem)].append(problem)
    lines = [first + (f" (and {len(rest)} more like it)" if rest else "") for first, *rest in kinds.values()]
    return "\n  ".join(["minirt cannot run this model:", *map(escape_controls, lines)])
