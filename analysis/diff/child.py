"""The script that runs another runtime: FOLDER/model.tflite turns each inN.npz there into an outN.npz."""

import sys
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import numpy as np

Invoke = Callable[[list[np.ndarray]], list[np.ndarray]]


def litert(path: Path) -> Invoke:
    """LiteRT as it runs by default, with XNNPACK."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path))

    def invoke(arrays: list[np.ndarray]) -> list[np.ndarray]:
        inputs = list(zip(interpreter.get_input_details(), arrays, strict=True))
        for details, array in inputs:
            if tuple(details["shape"]) != array.shape:
                interpreter.resize_tensor_input(details["index"], array.shape)
        interpreter.allocate_tensors()
        for details, array in inputs:
            interpreter.set_tensor(details["index"], array)
        interpreter.invoke()
        return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]

    return invoke


def micro(path: Path, outputs: int, arena: int) -> Invoke:
    """TFLite Micro, with its reference kernels."""
    from tflite_micro.python.tflite_micro.runtime import Interpreter

    interpreter = Interpreter.from_file(str(path), arena_size=arena)

    def invoke(arrays: list[np.ndarray]) -> list[np.ndarray]:
        for position, array in enumerate(arrays):
            interpreter.set_input(array, position)
        interpreter.invoke()
        return [interpreter.get_output(position) for position in range(outputs)]

    return invoke


def main(runtime: str, folder: Path, outputs: int, arena: int, *starts: int) -> None:
    """`starts` has the number of each sample's first invocation, and then the number of all of them."""
    path = folder / "model.tflite"
    for start, end in pairwise(starts):
        invoke = litert(path) if runtime == "litert" else micro(path, outputs, arena)  # with fresh state
        for number in range(start, end):
            with np.load(folder / f"in{number}.npz") as arrays:
                np.savez(folder / f"out{number}.npz", *invoke(list(arrays.values())))


if __name__ == "__main__":
    sys.tracebacklimit = 0  # the parent shows the last lines
    main(sys.argv[1], Path(sys.argv[2]), *map(int, sys.argv[3:]))
