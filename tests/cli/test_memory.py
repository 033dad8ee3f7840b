import json

import numpy as np
import pytest
from PIL import Image

from arenas import bottleneck, chain
from minirt import Builder, save
from workbench import command


@pytest.fixture(autouse=True)
def models(in_scratch_folder):
    save(bottleneck(), "wide.tflite")
    save(chain([8, 4]), "tiny.tflite")


def minirt(line):
    return command(*line.split())


def test_memory_names_the_peak():
    assert "The peak is at operator 2, DEPTHWISE_CONV_2D" in minirt("memory wide.tflite").stdout
    assert json.loads(minirt("memory wide.tflite --json").stdout)["micro_head_bytes"] == 48 * 32 * (32 + 8)


@pytest.mark.parametrize(("budget", "code"), [("72k", 0), ("0.5MB", 0), ("61440", 1), ("lots", 2), ("-1", 2)])
def test_the_budget_decides_the_exit_code(budget, code):
    assert minirt(f"memory wide.tflite --budget {budget}").exit_code == code


def test_the_arena_is_drawn():
    pytest.importorskip("matplotlib")
    assert minirt("memory wide.tflite --plot arena.png").exit_code == 0
    with Image.open("arena.png") as picture:
        assert (0xF5, 0xA6, 0x5B) in {color for _, color in picture.convert("RGB").getcolors(2**20)}


def test_shrink_meets_a_budget_and_lists_the_new_operators():
    result = minirt("shrink wide.tflite -o small.tflite --budget 40k")
    assert result.exit_code == 0
    assert "resolver.AddSlice();" in result.stdout
    assert minirt("memory small.tflite --budget 40k").exit_code == 0


def test_shrink_writes_its_best_when_nothing_fits(tmp_path):
    result = minirt("shrink wide.tflite -o small.tflite --budget 1k --json")
    assert (result.exit_code, "nothing fits 1,024 bytes" in result.stderr) == (1, True)
    assert json.loads(result.stdout)["after"]["flash_bytes"] == (tmp_path / "small.tflite").stat().st_size


def test_shrink_says_when_nothing_is_saved(tmp_path):
    result = minirt("shrink tiny.tflite -o same.tflite")
    assert (result.exit_code, "Nothing was saved" in result.stdout) == (0, True)
    assert (tmp_path / "same.tflite").read_bytes() == (tmp_path / "tiny.tflite").read_bytes()


@pytest.mark.parametrize("options", ["-o wide.tflite", "-o out.cc", "-o out.tflite --max-extra-work 0.25"])
def test_shrink_refuses_a_wrong_output_and_a_bare_share(options):
    assert minirt(f"shrink wide.tflite {options}").exit_code == 2


@pytest.mark.parametrize("line", ["memory", "shrink -o small.tflite"])
def test_no_budget_is_met_by_a_model_that_micro_cannot_run(line):
    b = Builder()
    b.output(b.max_pool_2d(b.input([1, 4, 4, 1], np.uint8, quantization=(0.1, 0)), filter=2))
    b.save("uint8.tflite")
    assert minirt(f"{line} uint8.tflite").exit_code == 0
    result = minirt(f"{line} uint8.tflite --budget 1M")
    assert (result.exit_code, "does not take UINT8 data" in result.stderr) == (1, True)
