"""Short, seeded samples of what campaign.py does at length."""

import subprocess
import sys

import numpy as np
import pytest

from minirt import Builder
from oracles import run_minirt
from safety import graphs, mutants


@pytest.fixture(scope="module")
def originals():
    models = [graphs.random_graph(seed)[0] for seed in range(1, 100) if seed % 5]
    return [data for data in models if len(data) < 20_000]


@pytest.mark.parametrize("seed", range(60))
def test_the_back_ends_agree(seed):
    pytest.importorskip("llvmlite")
    graphs.compare(seed)


@pytest.mark.python_steps
def test_a_mutant_is_answered_or_refused(originals, backend):
    outcomes = set()
    for seed in range(800 if backend == "numpy" else 120):
        rng = np.random.default_rng(seed)
        outcomes.add(mutants.check(mutants.mutate(rng, mutants.pick(rng, originals)), backend, seed))
    assert outcomes == {True, False}


@pytest.mark.parametrize(("side", "offset"), [("start", -1), ("end", 5)])
def test_a_fence_stops_the_first_stray_byte(side, offset):
    script = f"""if True:
        import ctypes, resource, sys, numpy
        sys.path = {sys.path!r}
        from safety.guards import fenced
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        array = fenced(numpy.zeros(5, "u1"), {side!r})
        print(ctypes.string_at(array.ctypes.data, 5).hex(), flush=True)
        ctypes.string_at(array.ctypes.data + {offset}, 1)
    """
    child = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (child.stdout, child.returncode < 0) == ("0000000000\n", True)


def test_cache_bands_follow_gathered_rows(backend):
    x, rows = np.arange(2**18, dtype=np.float32).reshape(512, 512), np.arange(512, dtype=np.int32)[::-1]
    b = Builder()
    b.output(b.fully_connected(b.gather(b.input(x.shape), rows), np.eye(512, dtype=np.float32), None))
    np.testing.assert_array_equal(run_minirt(b, [x], backend)[0], x[rows])
