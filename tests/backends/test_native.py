"""What the native back end does beyond computing: fusing, sharing code, caching, and using threads."""

import itertools
import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc

import numpy as np
import pytest

from minirt.backends import Jump, View
from programs import load, run

pytest.importorskip("llvmlite")
from minirt.backends.host import cache, generator, library
from minirt.backends.host.records import SharedWord

X = np.random.default_rng(0).standard_normal((512, 64)).astype(np.float32)
WEIGHTS = np.random.default_rng(1).standard_normal((512, 64)).astype(np.float32) / 8


def steps(executable):
    return [step for step, _ in executable.timings()]


def softmax_of_dense(program, x):
    powers = program.map(np.exp, program.contract(x[:, None], WEIGHTS, 1, np.float32))
    return [program.map(np.divide, powers, program.reduce(np.add, powers, [1])[:, None])]


def test_maps_and_copies_fuse_into_the_contraction():
    def build(program, x):
        sums = program.contract(x[:, None], WEIGHTS[:8], 1, np.float32)
        return [program.copy(program.map(lambda v: np.maximum(v + 1, 0), sums).transpose(1, 0))]

    executable, (result,) = load(build, [X], "native")
    assert len(steps(executable)) == 1
    np.testing.assert_allclose(result, np.maximum(X @ WEIGHTS[:8].T + 1, 0).T, atol=1e-5)


def test_fusion_keeps_the_order_of_writes_to_state(backend):
    def build(program, state):
        doubled = program.map(lambda v: v * 2, state)
        before = program.copy(state[::-1])
        program.copy(doubled, state)
        return [program.map(np.add, before, state)]

    executable, (result,) = load(build, [np.arange(37)], backend)
    for factor in (1, 2):
        executable.run()
        np.testing.assert_array_equal(result, factor * (np.arange(37)[::-1] + 2 * np.arange(37)))


def test_large_intermediates_pass_in_bands():
    rows = np.tile(X, (9, 1))
    executable, (result,) = load(softmax_of_dense, [rows], "native")
    assert any(isinstance(step, Jump) for step in steps(executable))
    powers = np.exp(rows @ WEIGHTS.T)
    np.testing.assert_allclose(result, powers / powers.sum(1, keepdims=True), rtol=1e-4)


def test_like_layers_share_their_code():
    def build(program, x):
        for start in range(0, 512, 64):
            x = program.contract(x[:, None], WEIGHTS[start : start + 64], 1, np.float32)
        return [x]

    calls = steps(load(build, [X[:8]], "native")[0])
    assert len(calls) == 8 and len({call.kernel for call in calls}) == 1


def test_a_run_allocates_nothing():
    executable, _ = load(softmax_of_dense, [X], "native")
    executable.run()
    tracemalloc.start()
    executable.run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200  # the numbers of this very measurement


FRAGMENTED = """
import mmap, numpy as np, minirt
from minirt.backends.host import executable, library
executable.load_library = library.LlvmLibrary
b = minirt.Builder()
b.output(b.tanh(b.input([64])))
first, second = (minirt.Interpreter(None, b.to_bytes(), backend="native") for _ in range(2))
first.allocate_tensors()
sizes = [1] * 3000 + [5 << 30] + [1] * 3000
regions = [mmap.mmap(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ) for size in sizes]
regions[2500].close()
assert np.allclose(second(np.ones(64)), np.tanh(1))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the layout of addresses")
def test_code_loads_where_the_first_free_pages_are_gigabytes_apart():
    subprocess.run([sys.executable, "-c", FRAGMENTED], check=True)


@pytest.mark.parametrize("isa", ["", "generic"])
def test_both_loaders_give_the_same_bits(isa, monkeypatch):
    def build(program, x):  # without a vector instruction, rounding calls the C library
        return [*softmax_of_dense(program, x), program.map(np.floor, x)]

    monkeypatch.setenv("MINIRT_ISA", isa)
    usual = run(build, [X], "native")
    monkeypatch.setattr("minirt.backends.host.executable.load_library", library.LlvmLibrary)
    np.testing.assert_equal(run(build, [X], "native"), usual)
    np.testing.assert_array_equal(usual[1], np.floor(X))


class TestCache:
    @pytest.fixture(autouse=True)
    def counted(self, monkeypatch, tmp_path):
        self.negate(5)  # loads the dispatcher, which happens once a process
        self.folder, self.compilations, usual = tmp_path / "cache", [], generator.generate
        monkeypatch.setenv("MINIRT_CACHE_DIR", str(self.folder))
        monkeypatch.setattr(generator, "generate", lambda *args: self.compilations.append(1) or usual(*args))

    def negate(self, size):
        (result,) = run(lambda program, x: [program.map(np.negative, x)], [np.arange(size)], "native")
        assert result.tolist() == [-value for value in range(size)]

    def test_only_new_programs_are_compiled(self):
        for size in (5, 5, 3):
            self.negate(size)
        assert len(self.compilations) == 2

    @pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-1] + b"?", lambda _: b""])
    def test_a_damaged_entry_is_compiled_again(self, damage):
        self.negate(5)
        for entry in self.folder.iterdir():
            entry.write_bytes(damage(entry.read_bytes()))
        self.negate(5)
        self.negate(5)
        assert len(self.compilations) == 2

    def test_a_folder_that_cannot_be_written_costs_only_time(self):
        self.folder.write_text("in the way")
        self.negate(5)
        self.negate(5)
        assert len(self.compilations) == 2

    @pytest.mark.skipif(os.name != "posix", reason="permission bits")
    def test_code_that_others_could_have_written_is_not_run(self):
        self.negate(5)
        self.folder.chmod(0o777)
        self.negate(5)
        assert len(self.compilations) == 2

    def test_its_size_is_bounded_and_other_files_stay(self, monkeypatch):
        monkeypatch.setattr(cache, "MOST_ENTRIES", 3)
        self.negate(1)
        (self.folder / "notes.txt").touch()
        for size in (2, 3, 5):
            self.negate(size)
        assert len(list(self.folder.iterdir())) == 4 and (self.folder / "notes.txt").exists()


class TestThreads:
    @pytest.fixture(autouse=True)
    def many_cores(self, monkeypatch):
        monkeypatch.setattr("minirt.backends.host.executable.usable_cores", lambda: 64)

    @pytest.mark.parametrize("threads", [2, 7])
    def test_results_are_those_of_one_thread(self, threads):
        (expected,) = run(softmax_of_dense, [X], "native")
        executable, (result,) = load(softmax_of_dense, [X], "native", threads)
        for _ in range(20):
            result[...] = 0
            executable.run()
            np.testing.assert_array_equal(result, expected)

    def test_idle_workers_stop_spinning(self):
        executable, _ = load(softmax_of_dense, [X], "native", threads=3)
        executable.run()
        shared = executable._walk.shared
        for _ in range(3000):
            time.sleep(0.01)
            if shared[SharedWord.ROUNDS_LEFT] <= 0 and not shared[SharedWord.PRESENT]:
                break
        assert shared[SharedWord.ROUNDS_LEFT] <= 0 and shared[SharedWord.PRESENT] == 0

    @pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
    @pytest.mark.filterwarnings("ignore:.*fork")
    def test_a_forked_child_runs(self):
        executable, (result,) = load(softmax_of_dense, [X], "native", threads=2)
        executable.run()
        expected, result[...] = result.copy(), 0
        if (child := os.fork()) == 0:
            executable.run()
            os._exit(int(not np.array_equal(result, expected)))
        assert os.waitpid(child, 0)[1] == 0

    @pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
    @pytest.mark.filterwarnings("ignore:.*fork")
    def test_a_child_forked_while_another_thread_compiles_can_compile(self):
        inside = threading.Event()

        def compile_slowly():
            with generator._generating, generator.ffi.lib._lock:
                inside.set()
                time.sleep(0.1)

        threading.Thread(target=compile_slowly).start()
        inside.wait()
        if (child := os.fork()) == 0:
            signal.alarm(60)
            os._exit(int(run(lambda program, x: [program.map(np.negative, x)], [1], "native") != [-1]))
        assert os.waitpid(child, 0)[1] == 0


@pytest.mark.python_steps
def test_loops_branches_and_python_steps_mix(backend):
    def build(program, rows):
        total = program.fill(View.scratch([3], np.int64), 0)
        with program.each(rows) as (row,), program.when(program.map(lambda first: first % 2 == 0, row[0])):
            program.host(lambda sums, new: sums * 10 + new, [total, row], [total])
        return [total]

    assert run(build, [np.arange(9).reshape(3, 3)], backend)[0].tolist() == [6, 17, 28]


@pytest.mark.parametrize("taps", [(3, 3), (5, 5), (1, 5), (3, 5)])
def test_an_output_depends_on_its_own_window_alone(taps, backend):
    rng = np.random.default_rng(0)
    image = rng.standard_normal((33, 32, 32), np.float32)
    weights = np.abs(rng.standard_normal((32, *taps, 32), np.float32))
    rows, columns = (size - count + 1 for size, count in zip(image.shape, taps, strict=False))

    def build(program, x):
        windows = x.windows(0, rows, taps[0]).windows(1, columns, taps[1]).transpose(0, 1, 3, 4, 2)
        return [program.contract(windows[:, :, None], weights, 3, np.float32)]

    changing = image.copy()
    executable, (result,) = load(lambda program: build(program, View.state(changing)), [], backend)
    executable.run()
    clean = result.copy()
    for odd, (row, column) in itertools.product(
        [1e6, -1e9, 3e38, np.inf, np.nan], [(7, 7), (8, 10), (32, 0)]
    ):
        changing[...] = image
        changing[row, column, 0] = odd
        executable.run()
        reached = np.zeros(result.shape, bool)
        reached[max(row - taps[0] + 1, 0) : row + 1, max(column - taps[1] + 1, 0) : column + 1] = True
        np.testing.assert_array_equal(result[~reached], clean[~reached])
        if not np.isfinite(odd):
            np.testing.assert_array_equal(result[reached], odd)


def test_a_chain_of_byte_maps_becomes_one_lookup():
    def build(program, x):
        real = program.map(lambda code, scale: code * scale, x, np.float32(0.05))
        swish = program.map(lambda v: v / (1 + np.exp(-v)) + np.tan(v), real)
        return [program.map(lambda v: v * 20, swish, out=View.scratch(x.shape, np.int8))]

    codes = np.arange(-128, 128, dtype=np.int8)
    executable, (result,) = load(build, [codes], "native")
    (call,) = steps(executable)
    assert [i.op for i in call.kernel.code if i.op != "cast"] == ["load", "lookup_byte", "store"]
    np.testing.assert_array_equal(result, run(build, [codes], "numpy")[0])


def test_a_table_is_not_used_once_its_source_has_changed():
    def build(program, x):
        real = program.map(lambda code: np.exp(code * np.float32(0.03)), x)
        program.fill(x, 0)
        return [program.map(np.floor, real, out=View.scratch(x.shape, np.int8))]

    assert run(build, [np.int8([0, 50, 100])], "native")[0].tolist() == [1, 4, 20]
