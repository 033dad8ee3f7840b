"""The long runs behind docs/safety.md. Each case runs in a child process, under caps on memory and time.

PYTHONPATH=tests python -m safety.campaign --help
"""

import contextlib
import mmap
import os
import resource
import signal
import sys
import time
import traceback
import warnings
from pathlib import Path

import click
import numpy as np

from minirt import Builder, Interpreter, schema
from safety import graphs, mutants
from workbench import EXAMPLES

MOST_BYTES = 3 << 30  # of address space
MOST_SECONDS = 10  # of CPU, for one case

first = click.option("--first", default=0, help="The first case's seed.")
count = click.option("--count", default=1000)
models = click.argument("models", nargs=-1, type=click.Path(exists=True, path_type=Path))


@click.group()
def main():
    warnings.simplefilter("error")


@main.command()
@first
@count
def compare(first, count):
    """Run random graphs on both back ends."""
    sweep(range(first, first + count), lambda seed: graphs.compare(seed) or True)


@main.command()
@first
@count
@click.option("--backend", default="numpy")
@models
def mutate(first, count, backend, models):
    """Run mutants of MODELS, or of random graphs."""
    seeds = originals(models)

    def case(seed):
        rng = np.random.default_rng(seed)
        return mutants.check(mutants.mutate(rng, mutants.pick(rng, seeds)), backend, seed)

    sweep(range(first, first + count), case)


@main.command()
@click.option("--seconds", default=1200)
@click.argument("corpus", type=click.Path(exists=True, file_okay=False, path_type=Path))
@models
def fuzz(seconds, corpus, models):
    """Fuzz the reader and every Prepare with atheris. The folder CORPUS keeps its findings and progress."""
    import atheris

    for number, data in enumerate(originals(models)):
        (corpus / f"original{number}").write_bytes(data)
    for name, module in list(sys.modules.items()):
        for item in vars(module).values() if name.startswith(("minirt.schema", "minirt.ops")) else ():
            for function in vars(item).values() if isinstance(item, type) else [item]:
                if hasattr(function, "__code__") and function.__module__ == name:
                    atheris.instrument_func(function)

    def case(data):
        try:
            mutants.answer(data, "numpy")
        except Exception:
            if report(name := f"finding-{hash(data):x}"):
                (corpus / name).write_bytes(data)

    def mutator(data, most, seed):
        with contextlib.suppress(Exception):  # fields can be changed only in a file that makes some sense
            if seed % 2:
                return mutants.mutate(np.random.default_rng(seed), data)[:most]
        return atheris.Mutate(data, most)

    options = [
        f"-max_total_time={seconds}",
        "-rss_limit_mb=8192",
        f"-timeout={6 * MOST_SECONDS}",
        f"-artifact_prefix={corpus}/",
    ]
    atheris.Setup(["fuzz", str(corpus), *options], case, custom_mutator=mutator)
    atheris.Fuzz()


@main.command()
@click.option("--backend", default="native")
def endure(backend):
    """Watch the memory over a million invocations, and over a thousand interpreters."""
    data = (EXAMPLES / "digits_int8.bin").read_bytes()
    interpreter = Interpreter(model_content=data, backend=backend)
    x = np.zeros(interpreter.get_input_details()[0]["shape"], interpreter.get_input_details()[0]["dtype"])
    for what, times, action in (
        ("invocations", 1_000_000, lambda: interpreter(x)),
        ("interpreters", 1000, lambda: Interpreter(model_content=data, backend=backend)(x)),
    ):
        resident = []
        for part in (times // 10, times):  # the first warms up
            for _ in range(part):
                action()
            resident.append(int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE)
        print(f"{times:,} {what}: {resident[1] - resident[0]:+,} bytes resident")


@main.command()
@click.option("--backend", default="native")
def scale(backend):
    """Time loading, planning and compiling a residual network, and one ten times as deep."""
    for depth in (1, 100, 1000):
        b = Builder()
        x = b.input([1, 8, 8, 16])
        for _ in range(depth):
            x = b.add(x, b.depthwise_conv_2d(b.conv_2d(x, ones(16, 1, 1, 16)), ones(1, 3, 3, 16), None))
        b.output(x)
        data, start = b.to_bytes(), time.process_time()
        Interpreter(model_content=data, backend=backend).allocate_tensors()
        print(f"{3 * depth:,} operators: {time.process_time() - start:.2f} s")


def ones(*shape):
    return np.ones(shape, np.float32)


def originals(paths):
    files = [path.read_bytes() for path in paths] or [graphs.random_graph(seed)[0] for seed in range(200)]
    return [data for data in files if not schema.load(data).unread]


def report(case, places=set()):  # noqa: B006
    """Print the current exception, and say whether it is the first from its place."""
    frames = [frame for frame in traceback.extract_tb(sys.exc_info()[2]) if "site-packages" not in frame[0]]
    place = " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames[:-4:-1])
    print(f"{case}: {place}: {sys.exc_info()[1]!r:.300}", flush=True)
    return place not in places and not places.add(place)


def sweep(seeds, case):
    """A child works through the seeds, and another takes over if it dies."""
    tally = np.frombuffer(mmap.mmap(-1, 24), np.int64)  # cases begun, answered and failed
    while tally[0] < len(seeds):
        if not (child := os.fork()):
            resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
            for seed in seeds[tally[0] :]:
                tally[0] += 1
                signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
                try:
                    tally[1] += case(seed)
                except Exception:
                    tally[2] += 1
                    report(f"seed {seed}")
            os._exit(0)
        if status := os.waitpid(child, 0)[1]:
            tally[2] += 1
            print(f"seed {seeds[tally[0] - 1]}: {signal.strsignal(status & 127)}", flush=True)
    print("{:,} cases: {:,} answered, {:,} failed, the rest refused".format(*tally))
    sys.exit(bool(tally[2]))


if __name__ == "__main__":
    main()
