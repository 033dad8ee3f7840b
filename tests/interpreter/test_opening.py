"""Opening a model again: what the cache may skip, what it may hold, and what gets imported."""

import gc
import platform
import subprocess
import sys
import weakref

import numpy as np
import pytest

from minirt import Builder, Interpreter, custom_operator
from minirt.ops import Registration

pytest.importorskip("llvmlite")
from minirt.backends.host import builds, cache

X = np.random.default_rng(0).standard_normal((4, 32), np.float32)
WEIGHTS = np.random.default_rng(1).standard_normal((16, 32), np.float32)
GAIN = 2


def network(weights=WEIGHTS, alpha=0.25):
    b = Builder()
    b.output(b.leaky_relu(b.fully_connected(b.input(X.shape), weights), alpha=alpha))
    return b.to_bytes()


def expected(x=X, weights=WEIGHTS, alpha=0.25):
    return pytest.approx(np.maximum(x @ weights.T, alpha * x @ weights.T), abs=1e-4)


@pytest.fixture
def built(monkeypatch, tmp_path):
    """An item for each time that the compiler runs."""
    calls, usual = [], builds.build
    monkeypatch.setenv("MINIRT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(builds, "build", lambda *args: calls.append(1) or usual(*args))
    return calls


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model.tflite").write_bytes(network())
    return tmp_path / "model.tflite"


def test_a_file_is_compiled_once_for_each_shape(built, path):
    for x in (X, X[:2], X, X[:2]):
        assert Interpreter(path)(x) == expected(x)
    assert len(built) == 2


def test_a_changed_weight_or_option_is_seen(built, path):
    other = WEIGHTS.copy()
    other[-1, -1] += 1
    for change in ({}, {"weights": other}, {"alpha": 0.5}) * 2:
        path.write_bytes(network(**change))
        assert Interpreter(path)(X) == expected(**change)
    assert len(built) == 3


def test_no_weight_can_be_read_from_the_cache(built, path):
    Interpreter(model_content=network())(X)
    Interpreter(path)(X)
    stored = b"".join(entry.read_bytes() for entry in cache.folder().iterdir())
    assert len(stored) > WEIGHTS.nbytes
    assert not any(weight.tobytes() in stored for weight in WEIGHTS[0])


def test_a_users_formula_is_compiled_afresh(built, path, monkeypatch):
    def evaluate(node, program, _):
        program.map(lambda x: x * GAIN, node.operands[0].view, out=node.outputs[0].view)

    scaling = Registration("LEAKY_RELU", lambda node: node.define((4, 16)), evaluate)
    for gain in (2, 3):
        monkeypatch.setitem(globals(), "GAIN", gain)
        assert Interpreter(path, operators=[scaling])(X) == pytest.approx(gain * X @ WEIGHTS.T, abs=1e-4)


@pytest.mark.python_steps
def test_a_cached_build_calls_this_interpreters_python_steps(built, path):
    for gain in (2, 3):
        scaling = custom_operator("LEAKY_RELU", lambda _, x, n=gain: x * n, lambda node: node.define((4, 16)))
        assert Interpreter(path, operators=[scaling])(X) == pytest.approx(gain * X @ WEIGHTS.T, abs=1e-4)
    assert len(built) == 1


@pytest.mark.parametrize("state", [gc.disable, gc.enable])
def test_the_collector_is_left_as_it_was(state, path):
    state()
    try:
        Interpreter(path)(X)
        assert gc.isenabled() == (state is gc.enable)
    finally:
        gc.enable()


def test_an_interpreter_from_the_cache_frees_its_arena_when_dropped(built, path):
    Interpreter(path)(X)
    gc.disable()
    try:
        interpreter = Interpreter(path)
        interpreter(X)
        arena = weakref.ref(interpreter.tensor(0)().base)
        del interpreter
        assert arena() is None and len(built) == 1
    finally:
        gc.enable()


def python(script, *arguments):
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=False
    )
    assert not done.returncode, done.stderr
    return done.stdout.split()


def test_a_second_process_imports_neither_the_compiler_nor_other_operators(built, path):
    script = "import sys, minirt; minirt.Interpreter(sys.argv[1]).allocate_tensors(); print(*sys.modules)"
    first, second = (set(python(script, path)) for _ in range(2))
    assert "minirt.backends.compiler.host_pipeline" in first - second
    assert "minirt.ops.nn.fully_connected" in first and "minirt.ops.signal.fft" not in first
    if (sys.platform, platform.machine()) == ("linux", "x86_64"):
        assert "llvmlite.binding" not in second


def test_a_replaced_builtin_stays_when_its_module_is_imported():
    script = """
from minirt.ops import REGISTRY, Registration, register, register_operator
register("SUB", print, 2)(print)
register_operator(Registration("STRIDED_SLICE", print, print))
REGISTRY["TANH"] = Registration("TANH", print, print)
import minirt.ops.elementwise.arithmetic, minirt.ops.movement.strided_slice
print(len(REGISTRY) > 100, *(name for name in REGISTRY if REGISTRY[name].eval is print))
"""
    assert python(script) == ["True", "STRIDED_SLICE", "SUB", "TANH"]


def test_without_llvm_a_model_that_is_not_in_the_cache_runs_on_numpy(built, path):
    script = """
import sys, minirt
sys.modules["llvmlite.binding"] = None
interpreter = minirt.Interpreter(sys.argv[1])
print(interpreter([[0] * 32]).shape[0], interpreter.backend)
try:
    minirt.Interpreter(sys.argv[1], backend="native")([[0] * 32])
except ValueError as error:
    print(error)
"""
    python("import sys, minirt; minirt.Interpreter(sys.argv[1]).allocate_tensors()", path)
    assert " ".join(python(script, path)).startswith("1 numpy the native back end cannot run here")
