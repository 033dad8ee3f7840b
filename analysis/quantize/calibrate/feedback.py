"""State that the caller keeps: outputs that it gives back as inputs in the next invocation."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from ...data.ports import Port
from ...graph.caller import ModelCaller

Feedback = dict[int, int]
"""For the position of each such input, that of its output."""


def named_feedback(inputs: list[Port], outputs: list[Port], state: Mapping[str, str]) -> Feedback:
    """The pairs that the user named."""
    feedback = {_position(inputs, x, "input"): _position(outputs, y, "output") for x, y in state.items()}
    for source, result in ((inputs[x], outputs[y]) for x, y in feedback.items()):
        if not _fits(source, result):
            raise ValueError(
                f"--state cannot give output '{result.name}' to {source}: their sizes or types differ"
            )
    return feedback


def guessed_feedback(
    inputs: list[Port], outputs: list[Port], zeros: Iterable[int], notes: list[str]
) -> Feedback:
    """An input that is always zero is state that was just reset, if only one output can be its next."""
    fitting = {x: [y for y, port in enumerate(outputs) if _fits(inputs[x], port)] for x in zeros}
    feedback = {}
    for x, found in fitting.items():
        if len(found) == 1 < len(outputs) and list(fitting.values()).count(found) == 1:
            feedback[x] = found[0]
            notes.append(
                f"{inputs[x]} is always 0, so it is taken as state, and fed output '{outputs[found[0]].name}'"
            )
        else:
            notes.append(
                f"warning: {inputs[x]} is always 0, so its range is a guess; if it is state, give --state"
            )
    return feedback


def feed_back(
    feedback: Feedback, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """The inputs, with the state among the last invocation's `outputs` if there was one."""
    return [
        outputs[feedback[at]].reshape(x.shape) if outputs and at in feedback else x
        for at, x in enumerate(inputs)
    ]


def with_state(
    windows: Iterable[list[np.ndarray]], feedback: Feedback, caller: ModelCaller
) -> Iterator[list[np.ndarray]]:
    """A recording's inputs, with the state that the caller's model hands on from each to the next."""
    outputs: list[np.ndarray] = []
    caller.reset()
    for given in windows:
        yield (inputs := feed_back(feedback, given, outputs))
        outputs = caller(inputs)


def _fits(source: Port, result: Port) -> bool:
    return (source.size, source.dtype) == (result.size, result.dtype)


def _position(ports: list[Port], name: str, side: str) -> int:
    if not (found := [at for at, port in enumerate(ports) if name in port.aliases]):
        raise ValueError(f"the model has no {side} '{name}'; it has {[port.name for port in ports]}")
    return found[0]
