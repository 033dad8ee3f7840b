"""`minirt profile --target`: the emulated run gives the host's answers, and its costs add up."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import minirt
from minirt import analysis
from workbench import command, command_json, refusal

pytest.importorskip("unicorn")
from firmware import need

MODELS = Path(__file__).parents[3] / "models"
DIGITS = MODELS / "digits_int8.bin"
WITH_CYCLES = ["cortex-m0plus", "cortex-m3", "cortex-m4"]
WITH_HELIUM = ["cortex-m55", "cortex-m85"]


@pytest.fixture(params=[*WITH_CYCLES, "cortex-m7", "cortex-m33", *WITH_HELIUM, "rv32imc"])
def target(request):
    if request.param in WITH_HELIUM:
        need("qemu-system-arm")
    return request.param


def on_host(model, *inputs):
    return minirt.Interpreter(model_content=model, backend="numpy")(*inputs)


def rectifier(shape):
    b = minirt.Builder()
    b.output(b.relu(b.input(shape)))
    return b.to_bytes()


@pytest.mark.parametrize("kind", ["int8", "float"])
def test_the_emulated_run_gives_the_hosts_outputs(target, kind):
    model = (MODELS / f"digits_{kind}.bin").read_bytes()
    (image,) = analysis.prepare_inputs(model, [MODELS / "digit.npy"]).runs[0]
    result = analysis.profile_on_target(model, target, [MODELS / "digit.npy"])
    np.testing.assert_allclose(result.outputs[0], on_host(model, image), atol=1e-6)
    assert [row.name for row in result.rows] == ["CONV_2D", "CONV_2D", "FULLY_CONNECTED", "SOFTMAX", ""]
    assert [place.name for place in result.free] == ["RESHAPE"]
    assert sum(row.instructions for row in result.rows) == result.instructions
    assert sum(row.share for row in result.rows) == pytest.approx(1)
    if target in WITH_CYCLES:
        assert result.instructions < sum(row.cycles for row in result.rows) == result.cycles
    else:
        assert result.cycles is None


@pytest.mark.parametrize("target", ["cortex-m0plus", "cortex-m4", "rv32imc", "cortex-m55"], indirect=True)
@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float32])
def test_the_stand_ins_compute_what_the_helpers_do(target, dtype):
    b = minirt.Builder()
    x, y = b.input([40], dtype), b.input([40], dtype)
    results = [
        b.mul(x, y),
        b.sub(x, y),
        b.less(x, y),
        b.greater_equal(x, y),
        b.equal(x, y),
        b.floor_mod(x, y),
    ]
    results += [
        b.cast(x, dtype=other) for other in (np.int32, np.int64, np.float32, np.float64) if other != dtype
    ]
    for result in results:
        b.output(result)
    rng = np.random.default_rng(1)
    inputs = [(rng.uniform(1, top, 40) * rng.choice([-1, 1], 40)).astype(dtype) for top in (1e6, 1e3)]
    inputs[1][0] = inputs[0][0] = 7
    emulated = analysis.profile_on_target(b.to_bytes(), target, inputs)
    for found, expected in zip(emulated.outputs, on_host(b.to_bytes(), *inputs), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_qemu_and_unicorn_count_alike(monkeypatch):
    need("qemu-system-arm")
    by_unicorn = analysis.profile_on_target(DIGITS, "cortex-m33")
    monkeypatch.setattr("minirt.analysis.emulation.profile.NEED_QEMU", ["cortex-m33"])
    assert analysis.profile_on_target(DIGITS, "cortex-m33").rows == by_unicorn.rows


@pytest.mark.parametrize(
    ("code", "cycles"),
    [
        ("0868 0a68", [4, 3, 3]),  # ldr r0, [r1]; ldr r2, [r1]: the second overlaps the first
        ("0868 0268", [4, 4, 4]),  # ldr r0, [r1]; ldr r2, [r0]: the second waits for its address
        ("0860", [2, 1, 1]),  # str r0, [r1]
        ("8850", [2, 2, 2]),  # str r0, [r1, r2]
        ("30b5", [4, 4, 4]),  # push {r4, r5, lr}
        ("82fb0301", [None, 4, 1]),  # smull r0, r1, r2, r3
    ],
)
def test_cycles_follow_the_manuals(code, cycles):
    from minirt.analysis.emulation.timings import TIMINGS

    for core, expected in zip(WITH_CYCLES, cycles, strict=True):
        assert expected is None or TIMINGS[core].cycles(bytes.fromhex(code)) == expected


def test_soft_floats_are_charged():
    hard, soft = (
        command_json("profile", MODELS / "digits_float.bin", "--target", "cortex-m4", *more)
        for more in ([], ["--no-fpu"])
    )
    assert hard["helpers"] == [] and "__aeabi_fmul" in soft["helpers"]
    assert soft["cycles"] > 10 * hard["cycles"]


def test_the_clock_gives_times():
    arguments = "profile", DIGITS, "--target", "cortex-m4", "--clock"
    result = command_json(*arguments, "120MHz")
    assert all(part["seconds"] == part["cycles"] / 120e6 for part in [result, *result["rows"]])
    last = command(*arguments, "0.12 GHz").stdout.splitlines()[-1]
    assert last.startswith(
        f"{result['cycles']:,} cycles on cortex-m4, {1e3 * result['seconds']:.3f} ms at 120"
    )
    assert "estimate" in last and "no wait states" in last


def test_shape_sizes_the_code_and_its_random_inputs():
    small, large = (
        analysis.profile_on_target(rectifier([1, 64]), "cortex-m4", shapes=[[n, 64]]) for n in (1, 50)
    )
    assert large.outputs[0].shape == (50, 64)
    assert large.cycles > 30 * small.cycles


def test_a_budget_of_ram_costs_cycles():
    fastest, smallest = (analysis.profile_on_target(DIGITS, "cortex-m4", ram_bytes=n) for n in (None, 1))
    assert smallest.cycles > fastest.cycles
    np.testing.assert_array_equal(smallest.outputs, fastest.outputs)


def test_a_failed_check_is_explained():
    b = minirt.Builder()
    b.output(b.gather(np.arange(4, dtype=np.float32), b.input([1], np.int32)))
    with pytest.raises(ValueError, match=r"the run failed on these inputs: .*GATHER"):
        analysis.profile_on_target(b.to_bytes(), "cortex-m4", [np.array([9], np.int32)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--clock 1MHz", "--clock would have no effect without --target"),
        ("--shape 1,8,8,1", "--shape would have no effect"),
        ("--no-fpu", "--no-fpu would have no effect"),
        ("--ram 1k", "--ram would have no effect"),
        ("--target cortex-m4 --runs 3", "--runs would have no effect with --target"),
        ("--target cortex-m4 --backend auto", "--backend would have no effect"),
        ("--target cortex-m4 --threads 2", "--threads would have no effect"),
        ("--target cortex-m3 --no-fpu", "--no-fpu would have no effect"),
        ("--target cortex-m7 --clock 400MHz", "--clock would have no effect"),
        ("--target cortex-m4 --clock 120", "such as 120MHz"),
        ("--target c", "choose the nearest of cortex-m0plus"),
    ],
)
def test_refusals(options, message):
    assert message in refusal("profile", DIGITS, *options.split())


def test_helium_asks_for_qemu(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "install qemu-system-arm" in refusal("profile", DIGITS, "--target", "cortex-m55")


def test_only_a_target_needs_the_extra():
    script = f"""
import sys
sys.modules["unicorn"] = None
from minirt.cli import main
main(["profile", {str(DIGITS)!r}, "--runs", "1"], standalone_mode=False)
assert not [name for name in sys.modules if "emulation" in name or "backends.device" in name]
main(["profile", {str(DIGITS)!r}, "--target", "cortex-m4"])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert done.stderr.splitlines()[-1].endswith("needs an emulator: pip install 'minirt[device]'")
