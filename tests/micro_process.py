"""Runs many models on TFLite Micro, each in a process of its own, because it aborts on some."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

MAX_ARENA_BYTES, SECONDS = 256 * 2**20, 60


def run_isolated(jobs):
    """A job is a model's bytes, the inputs of each run, and the number of outputs.

    Its result is the outputs of each run or, if TFLite Micro fails, what it printed.
    """
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-P", __file__, folder]
        subprocess.run(command, input=pickle.dumps(jobs), capture_output=True, check=True)
        return [
            pickle.loads(path.read_bytes())
            if path.exists()
            else path.with_suffix(".log").read_text("latin-1")
            for path in (Path(folder, str(number)) for number in range(len(jobs)))
        ]


def _run(data, runs, count):
    interpreter = Interpreter.from_bytes(data, arena_size=min(2**20 + 500 * len(data), MAX_ARENA_BYTES))
    for inputs in runs:
        for position, values in enumerate(inputs):
            interpreter.set_input(values, position)
        interpreter.invoke()
        yield [interpreter.get_output(position).copy() for position in range(count)]


if __name__ == "__main__":
    import resource

    from tflite_micro.python.tflite_micro.runtime import Interpreter

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for number, job in enumerate(pickle.load(sys.stdin.buffer)):
        if not os.fork():
            path = Path(sys.argv[1], str(number))
            os.dup2(os.open(path.with_suffix(".log"), os.O_WRONLY | os.O_CREAT), 2)
            signal.alarm(SECONDS)
            try:
                path.write_bytes(pickle.dumps(list(_run(*job))))
            except Exception as error:
                print(error, file=sys.stderr, flush=True)
            os._exit(0)
        os.wait()
