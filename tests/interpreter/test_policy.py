"""Which back end runs a shape, and that its answers never change."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

from minirt import Builder, Interpreter, Limits
from minirt.interpreter import cache, policy

pytest.importorskip("llvmlite")


def doubling(dtype=np.float32):
    b = Builder()
    x = b.input([1, 3], dtype)
    b.output(b.add(x, x))
    return b.to_bytes()


def backends(interpreter, rows, dtype=np.float32):
    found = []
    for count in rows:
        assert (interpreter(np.ones((count, 3), dtype)) == 2).all()
        found.append(interpreter.backend)
    return found


def test_the_back_end_is_known_after_allocation(backend):
    interpreter = Interpreter(model_content=doubling(), backend=backend)
    with pytest.raises(RuntimeError, match="allocate_tensors"):
        _ = interpreter.backend
    interpreter.allocate_tensors()
    assert interpreter.backend == backend


@pytest.mark.parametrize(("backend", "compiled"), [("auto", 2), ("native", 4), ("numpy", 0)])
def test_shapes_that_keep_changing_stop_being_compiled(backend, compiled):
    found = backends(Interpreter(model_content=doubling(), backend=backend), range(1, 9))
    assert found == ["native"] * compiled + ["numpy"] * (8 - compiled)


def test_a_new_shape_is_compiled_if_the_last_one_ran_often(monkeypatch):
    monkeypatch.setattr(policy, "OPERATIONS_TO_COMPILE", 100)
    found = backends(Interpreter(model_content=doubling()), [1, 2, *[3] * 20, 4, 5])
    assert found[2:] == ["numpy"] * 20 + ["native", "numpy"]


def test_a_float_shape_keeps_its_back_end_through_eviction_and_pickling(monkeypatch):
    monkeypatch.setattr(policy, "OPERATIONS_TO_COMPILE", 100)
    monkeypatch.setattr(cache, "MOST_STAGES", 2)
    interpreter, rows = Interpreter(model_content=doubling()), [1, 2, 3, 4, *[5] * 20, 6]
    first = dict(zip(rows, backends(interpreter, rows), strict=True))
    assert set(first.values()) == {"native", "numpy"}
    for each in (interpreter, pickle.loads(pickle.dumps(interpreter))):
        assert backends(each, rows[::-1]) == [first[count] for count in rows[::-1]]


def test_an_integer_shape_is_compiled_once_it_is_hot(monkeypatch):
    monkeypatch.setattr(policy, "OPERATIONS_TO_COMPILE", 100)
    found = backends(Interpreter(model_content=doubling(np.int32)), [1, 2, *[3] * 20], np.int32)
    assert (found[2], found[-1]) == ("numpy", "native")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"expected_runs": 1}, "numpy"),
        ({"expected_runs": 10**6}, "native"),
        ({"expected_runs": 1, "backend": "native"}, "native"),
        ({"limits": Limits(compiled_steps=2)}, "numpy"),
    ],
)
def test_what_the_user_says_counts(options, expected):
    assert backends(Interpreter(model_content=doubling(), **options), [1]) == [expected]


OBSTACLES = {
    "executable": "import ctypes; ctypes.CDLL(None).prctl(65, 1, 0, 0, 0) == 0 or sys.exit(77)",
    "0.43": "import llvmlite; llvmlite.__version__ = '0.43.0'",
    "does not load": "sys.modules['llvmlite.binding'] = None",
    "NumPy 2": "import numpy; numpy.__version__ = '3.0.0'",
}
STARTING = """
import minirt
b = minirt.Builder()
b.output(b.abs(b.input([1])))
interpreter = minirt.Interpreter(model_content=b.to_bytes())
print(interpreter([-2]), interpreter.backend)
minirt.Interpreter(model_content=b.to_bytes(), backend="native")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="prctl")
@pytest.mark.parametrize("reason", OBSTACLES)
def test_where_native_code_cannot_run_auto_is_numpy_and_native_raises(reason, monkeypatch, tmp_path):
    monkeypatch.setenv("MINIRT_CACHE_DIR", str(tmp_path))
    script = f"import sys\n{OBSTACLES[reason]}\n{STARTING}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    if done.returncode == 77:
        pytest.skip("this kernel cannot forbid executable memory")
    assert done.stdout == "[2.] numpy\n", done.stderr
    assert "ValueError: the native back end cannot run here" in done.stderr and reason in done.stderr
