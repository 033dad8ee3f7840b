"""Finding the activations whose rounding to int8 costs the outputs the most.

A tensor's own signal-to-noise ratio says little about that, since some errors fade on the way to the outputs
and others grow. So the float model is run with one group of tensors rounded at a time.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ... import ops
from ...interpreter import Interpreter
from ...models.edit import operator_code
from ...schema import Model, Operator
from ..graph.entry import entered_at
from .calibrate.samples import Split
from .graphs import Place, add_tensor, editable, reachable
from .measurement import NoiseSums, affordable_runs, first_windows
from .plan.groups import Group
from .plan.scheme import Scheme

TRIAL_VALUES, MOST_TRIALS = 2**23, 32  # bounds on the runs for each group


def rank_groups(
    scheme: Scheme, signature: str | None, split: Split, advance: Callable[[int], None]
) -> list[Group]:
    """The groups that could be int16, the most harmful first. `advance` is told their number after each."""
    network = scheme.network
    groups = list(dict.fromkeys(network.groups.values()))
    if scheme.io in ("INT8", "UINT8"):  # these are rounded to 8 bits anyway
        groups = [group for group in groups if network.ports.isdisjoint(group)]
    rounded: set[Place] = set()

    def tap(node: ops.Node, values: np.ndarray) -> np.ndarray:
        if (place := Place(node.site.subgraph or network.entry, node.output.index)) not in rounded:
            return values
        coding, (gain, offset) = scheme.coding(place), scheme.stretch(place)
        codes = coding.encode(np.asarray(gain * values + offset, np.float32)).astype(np.float32)
        real = ((codes - coding.zero_point) * coding.scale - offset) / gain
        return np.asarray(real, np.float32).reshape(values.shape)

    operator = ops.custom_operator("Tap", tap, lambda node: node.define(node.input(0).shape))
    model = _tapped(scheme, operator)
    recordings = first_windows(split, affordable_runs(scheme.model, TRIAL_VALUES, MOST_TRIALS))
    runs = sum(map(len, recordings)) * len(groups)
    interpreter = Interpreter(
        model_content=entered_at(model, signature), operators=[operator], expected_runs=runs
    )

    def answers() -> list[list[np.ndarray]]:
        results = []
        for windows in recordings:
            interpreter.reset_state()
            results += [interpreter(*inputs) for inputs in windows]
        return [list(result) if isinstance(result, tuple) else [result] for result in results]

    expected, ratios = answers(), {}
    for group in groups:
        rounded, sums = set(group), NoiseSums(len(expected[0]))
        for pair in zip(expected, answers(), strict=True):
            sums.add(*pair)
        ratios[group] = min(np.nan_to_num(sums.decibels(), nan=-np.inf))
        advance(len(groups))
    return sorted(groups, key=ratios.__getitem__)


def _tapped(scheme: Scheme, tap: ops.Registration) -> Model:
    """The float model with this operator after each activation's writer."""
    model = editable(scheme.model)
    code = operator_code(model, tap, "FLOAT32")
    for number in reachable(model, [scheme.network.entry]):
        graph, operators = model.subgraphs[number], []
        for operator in graph.operators:
            places = [Place(number, index) for index in operator.outputs]
            moved = {
                x.index: add_tensor(graph, x.tensor(model))
                for x in places
                if x.tensor(model).type == "FLOAT32"
            }
            operators.append(replace(operator, outputs=tuple(moved.get(x, x) for x in operator.outputs)))
            operators += [Operator(code, (new,), (old,)) for old, new in moved.items()]
        graph.operators = operators
    return model
