"""The commands that study a model: inspect, profile and diff."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from minirt import schema
from twins import SAMPLE, residual, spoiled
from workbench import command, command_json, echo, refusal, saved


@pytest.fixture(autouse=True)
def files(in_scratch_folder):
    saved(residual(), "float.tflite")
    saved(residual("int8"), "int8.tflite")
    np.save("sample.npy", SAMPLE)


def test_inspect_reads_a_model_that_cannot_run():
    model = residual()
    model.operator_codes[0] = schema.OperatorCode("CUSTOM", "Odd\x1b[2J[red]")
    result = command("inspect", saved(model), "--micro")
    assert result.exit_code == 1
    assert "minirt has no kernel for Odd" in result.stdout and "has no such operator" in result.stdout
    assert "[red]" in result.stdout and "\x1b" not in result.stdout
    assert command_json("inspect", "model.tflite")["operators"][0]["outputs"][0]["shape"] == [1, 6, 6, 4]


def test_inspect_prints_the_resolver():
    result = command("inspect", "int8.tflite", "--micro")
    assert (result.exit_code, "resolver.AddMaxPool2D();" in result.stdout) == (0, True)


def test_profile_writes_a_trace_but_not_over_its_model():
    options = ["--runs", 2, "--backend", "numpy", "--trace"]
    assert "99th percentile" in command("profile", "int8.tflite", *options, "trace.json").stdout
    assert len(json.loads(Path("trace.json").read_text())["traceEvents"]) == 6
    assert command_json("profile", "int8.tflite", *options, "trace.json")["runs"] == 2
    assert "is an input" in refusal("profile", "int8.tflite", *options, "int8.tflite")


def test_diff_names_the_layer_and_checks_the_outputs():
    twin = residual("int8")
    saved(spoiled(twin, twin.subgraphs[0].operators[2].outputs[0], 0.1))
    result = command("diff", "float.tflite", "model.tflite", "sample.npy", "--min-snr", 20)
    assert (result.exit_code, "Most accuracy is lost at operator 2 (CONV_2D)" in result.stdout) == (1, True)
    assert command_json("diff", "float.tflite", "int8.tflite", "sample.npy", "--min-snr", 20)["samples"] == 1


@pytest.mark.parametrize("line", ["float.tflite --min-snr 20", "--against litert"])
def test_no_diff_check_passes_on_nan(line):
    pytest.importorskip("ai_edge_litert")
    saved(echo([2]), "float.tflite")
    assert command("diff", "float.tflite", *line.split(), "1,2").exit_code == 0
    result = command("diff", "float.tflite", *line.split(), "1,2", "1,nan")
    assert (result.exit_code, "hold NaN" in result.stderr) == (1, True)


def test_diff_draws():
    pytest.importorskip("matplotlib")
    assert command("diff", "float.tflite", "int8.tflite", "--plot", "diff.png").exit_code == 0
    with Image.open("diff.png") as picture:
        assert (0xF5, 0xA6, 0x5B) in {color for _, color in picture.convert("RGB").getcolors(2**20)}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("float.tflite", "give a second model"),
        ("float.tflite missing.tflite", "missing.tflite"),
        ("float.tflite int8.tflite [1,2]", "takes 72 values"),
        ("float.tflite int8.tflite --plot int8.tflite", "is an input"),
        ("float.tflite int8.tflite --range 0:1", "--range would have no effect"),
        ("float.tflite int8.tflite sample.npy --hop 2", "--hop would have no effect"),
        ("int8.tflite --against micro --plot diff.png", "for two models"),
    ],
)
def test_diff_refuses(line, message):
    assert message in refusal("diff", *line.split())
