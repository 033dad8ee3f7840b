from pathlib import Path

import numpy as np
import pytest

import minirt
from arenas import Network
from minirt import Builder
from minirt.analysis import fix_model, shrink_model
from oracles import random_array, run_minirt
from workbench import EXAMPLES, command, command_json, refusal, saved

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def gelu(shape=(None, 4), quantized=True):
    b = Builder()
    x = b.input(shape, name="x")
    if quantized:
        x = b.dequantize(b.gelu(b.quantize(x, dtype=np.int8, quantization=(0.05, 3))))
    b.output(x if quantized else b.gelu(x), name="y")
    b.signature()
    return saved(b.build())


def test_inspect_suggests_fix_and_fix_mends():
    assert "`minirt fix` mends all of this" in command("inspect", gelu(), "--micro").stdout
    result = command("fix", gelu(), "-o", "fixed.tflite")
    assert (result.exit_code, "-1 GELU" in result.stdout, "AddGather" in result.stdout) == (0, True, True)
    assert command("inspect", "fixed.tflite", "--micro").exit_code == 0


def test_what_cannot_be_mended_is_named_with_advice():
    path = gelu(quantized=False)
    assert "minirt fix" not in command("inspect", path, "--micro").stdout
    result = command("fix", path, "-o", "fixed.tflite")
    assert (result.exit_code, "GELU (operator 0)" in result.stdout, "approximate=True" in result.stdout) == (
        1,
        True,
        True,
    )
    assert not shrink_model(path).fits
    assert "quantize the model" in refusal("fix", path, "-o", "fixed.tflite", "--io", "int8")


def test_a_sound_model_is_written_as_it_was():
    assert command_json("fix", EXAMPLES / "digits_int8.bin", "-o", "fixed.tflite")["changes"] == []
    assert Path("fixed.tflite").read_bytes() == (EXAMPLES / "digits_int8.bin").read_bytes()


@pytest.mark.parametrize("shape", ["2x5", "x=2,5", "0=[2, 5]", "(2, 5)", "2X5"])
def test_shape_and_io_keep_the_names(shape):
    assert (
        command("fix", gelu([None, None]), "-o", "fixed.tflite", "--shape", shape, "--io", "int8").exit_code
        == 0
    )
    run = minirt.Interpreter("fixed.tflite").get_signature_runner()
    (details,) = run.get_input_details().values()
    assert (details["name"], details["shape"].tolist(), details["quantization"][1]) == ("x", [2, 5], 3)
    assert run(x=np.full((2, 5), 103, np.int8))["y"].tolist() == [[103] * 5] * 2


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], "give one with --shape"),
        (["--shape", "4"], "needs 2 sizes"),
        (["--shape", "z=1x4"], "its inputs are 'x'"),
        (["--shape", "1x-4"], "cannot have the shape"),
        (["--shape", "big"], "not a valid integer"),
    ],
)
def test_a_missing_or_wrong_shape_is_refused(options, words):
    assert words in refusal("fix", gelu([None, None]), "-o", "fixed.tflite", *options)
    assert not Path("fixed.tflite").exists()


@pytest.mark.parametrize("shape", ["1x9x9x1", "1x16x16x1"])
def test_a_size_that_the_layers_cannot_take_is_refused(shape):
    assert "cannot take that shape" in refusal(
        "fix", EXAMPLES / "digits_int8.bin", "-o", "x.tflite", "--shape", shape
    )


def test_shrink_starts_with_the_repairs():
    shrunk = shrink_model(gelu())
    assert shrunk.fits and "GATHER" in shrunk.new_operators


def test_inspect_lists_the_tensors_for_the_edits():
    lines = command("inspect", EXAMPLES / "digits_int8.bin", "--tensors").stdout.splitlines()
    index = next(int(line.split()[0]) for line in lines if line.endswith("  conv1"))
    assert minirt.cut(EXAMPLES / "digits_int8.bin", outputs=index).subgraphs[0].tensors[-1].name == "conv1"


def test_stored_sizes_follow_another_resolution():
    def converted(size):
        net = Network(np.int8, (1, size, size, 3))
        x = net.add(net.resize_bilinear(net.conv(net.image, 3, stride=2), [size, size]), net.image)
        x = net.transpose_conv(
            [1, 2 * size, 2 * size, 2], net.weights(2, 2, 2, 3), x, stride=2, padding="VALID"
        )
        rows = net.reshape(net.mean(x, [1], keep_dims=True), [1, 2 * size, 2])
        return net.finish(rows, net.average_pool_2d(x, filter=2 * size, padding="VALID"))

    fixed, inputs = (
        fix_model(converted(8), [1, 6, 6, 3]),
        [random_array(np.random.default_rng(0), (1, 6, 6, 3), np.int8)],
    )
    expected = run_minirt(minirt.schema.dump(converted(6)), inputs, "numpy")
    np.testing.assert_equal(run_minirt(fixed.data, inputs, "numpy"), expected)
