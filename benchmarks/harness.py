"""Timing two contenders fairly: in one process, in alternating turns, by medians."""

import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

TURN_SECONDS = 0.005


def race(*contenders: Callable[[], object], seconds: float = 1.0) -> list[float]:
    """The median seconds of one call of each."""

    def turn(contender: Callable[[], object], calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            contender()
        return (time.perf_counter() - start) / calls

    warm = [min(turn(contender, 1) for _ in range(3)) for contender in contenders]
    calls = [max(int(TURN_SECONDS / once), 1) for once in warm]
    turns: list[list[float]] = []
    deadline = time.perf_counter() + seconds
    while len(turns) < 5 or time.perf_counter() < deadline:
        turns.append(list(map(turn, contenders, calls)))
    return [statistics.median(times) for times in zip(*turns, strict=True)]


def sample_inputs(interpreter: Any, model: Path | None = None) -> list[Any]:
    """The arrays `0/in0`, `0/in1`... of an .npz file beside the model, or else random ones."""
    details = interpreter.get_input_details()
    if model and model.with_suffix(".npz").exists():
        with np.load(model.with_suffix(".npz")) as stored:
            return [stored[f"0/in{number}"] for number in range(len(details))]
    rng = np.random.default_rng(0)

    def random(shape: Sequence[int], dtype: Any) -> Any:
        if np.dtype(dtype).kind == "f":
            return rng.standard_normal(shape).astype(dtype)
        codes = np.dtype(dtype).itemsize < 4  # wider integers tend to be indices
        return rng.integers(0, 1 << 16 if codes else 2, shape).astype(dtype)

    return [random(detail["shape"], detail["dtype"]) for detail in details]


def inference(interpreter: Any, inputs: Sequence[Any]) -> Callable[[], None]:
    """Allocate, and give a function that sets the inputs, invokes and gets the outputs."""
    details = interpreter.get_input_details()
    for detail, value in zip(details, inputs, strict=True):
        if tuple(detail["shape"]) != value.shape:
            interpreter.resize_tensor_input(detail["index"], value.shape)
    interpreter.allocate_tensors()
    feeds = [(detail["index"], value) for detail, value in zip(details, inputs, strict=True)]
    outputs = [detail["index"] for detail in interpreter.get_output_details()]

    def run() -> None:
        for index, value in feeds:
            interpreter.set_tensor(index, value)
        interpreter.invoke()
        for index in outputs:
            interpreter.get_tensor(index)

    return run


def micro_inference(model: Path, inputs: Sequence[Any]) -> Callable[[], None]:
    """The same, for TFLite Micro's Python wheel."""
    from tflite_micro.python.tflite_micro.runtime import Interpreter

    from minirt import load
    from minirt.analysis import check_micro

    if not check_micro(loaded := load(model)).runs:  # the wheel crashes on some of these
        raise ValueError(model)
    interpreter = Interpreter.from_file(str(model), arena_size=256 << 20)

    def run() -> None:
        for position, value in enumerate(inputs):
            interpreter.set_input(value, position)
        interpreter.invoke()
        for position in range(len(loaded.subgraphs[0].outputs)):
            interpreter.get_output(position)

    return run
