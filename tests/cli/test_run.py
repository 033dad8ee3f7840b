import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from click.testing import CliRunner
from PIL import Image

import minirt
from minirt.cli import main
from workbench import EXAMPLES, command, command_json, describe, echo, refusal, saved

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def test_json_holds_only_the_raw_outputs(backend):
    printed = command_json(
        "run", EXAMPLES / "runtime_pad.bin", "paddings=[[0,0],[1,0]]", "[[1,2],[3,4]]", "--backend", backend
    )
    values = [[0, 1, 2], [0, 3, 4]]
    assert printed == {"outputs": [{"name": "y", "dtype": "float32", "shape": [2, 3], "values": values}]}


def test_json_is_strict():
    (output,) = command_json("run", saved(echo([3, 1])), "-inf,nan,1")["outputs"]
    assert output["values"] == [["-Infinity"], ["NaN"], [1]]


def test_codes_are_shown_as_real_values():
    model = saved(echo([1], np.int8, (1 / 256, -128)))
    assert "0.9414" in command("run", model, "113", "--raw").stdout
    assert command_json("run", model, "-113", "--raw")["outputs"][0]["values"] == [-113]


def test_probabilities_are_ranked_and_other_vectors_are_shown_too():
    model = saved(echo([3]))
    assert command("run", model, "0.25,0,0.75").stdout.splitlines()[1:] == [
        "  class     score",
        "      2    0.7500  " + 15 * "\N{FULL BLOCK}",
        "      0    0.2500  " + 5 * "\N{FULL BLOCK}",
    ]
    assert "min 0, mean 149.5, max 299" in command("run", saved(echo([300])), "--fill", "iota").stdout


def test_strings_are_shown_as_text():
    assert "['né']" in command("run", saved(echo([1], object)), "né").stdout


def test_a_terminal_may_lack_a_label_s_letters():
    model = saved(describe(echo([2]), labels=["猫", "dog"]))
    printed = CliRunner(charset="cp1252").invoke(main, ["run", model, "1,0"]).stdout
    assert r"\u732b" in printed and "####" in printed


OPTIONS = ["--range 0:1", "--mean 1", "--std 2", "--raw", "--rate 8000", "--hop 8", "--fill 1", "--seed 1"]
TAKEN = {  # the options that each kind of input takes
    "a.png": "range mean std raw",
    "pixels.npy": "range mean std raw",
    "a.wav": "range raw rate hop",
    "a.csv": "raw",
    "a.bin": "raw",
    "": "raw fill seed",
}


@pytest.mark.parametrize("source", TAKEN)
def test_every_option_takes_effect_or_is_refused(source):
    model = saved(echo([1, 16], np.int8, (1 / 128, 0)))
    Image.new("L", (4, 4), 99).save("a.png")
    np.save("pixels.npy", np.full((4, 4), 99, np.uint8))
    soundfile.write("a.wav", np.linspace(-0.5, 0.5, 64), 16000)
    Path("a.csv").write_text("-1," * 16)
    Path("a.bin").write_bytes(bytes(16))
    plain = command_json("run", model, *source.split())
    for option in OPTIONS:
        line, name = ["run", model, *source.split(), *option.split()], option.split()[0]
        if name[2:] not in TAKEN[source].split():
            assert f"{name} would have no effect" in refusal(*line)
        elif name != "--raw":  # which changes nothing for bytes, or for sound at this scale
            assert command_json(*line) != plain


@pytest.mark.parametrize(
    "options", ["--labels labels.txt", "--top 2", "--frontend model.tflite", "--threads 2 --backend numpy"]
)
def test_an_option_that_the_model_cannot_use_is_refused(options):
    Path("labels.txt").write_text("ant\nbee")
    assert "would have no effect" in refusal("run", saved(echo([2, 2])), *options.split())


def test_scores_with_nan_are_not_ranked():
    result = command("run", saved(describe(echo([3]), labels=list("abc"))), "1,nan,0")
    assert "nan" in result.stdout and "class" not in result.stdout


def test_a_limit_gives_no_advice_for_python():
    b = minirt.Builder()
    b.output(b.fill(b.input([2], np.int32), np.float32(1), shape=[None, None]))
    message = refusal("run", saved(b.build()), "99999,99999")
    assert "over the limit" in message and "limits=" not in message


@pytest.mark.parametrize("name", ["model.cc", "model.tflite"])
@pytest.mark.parametrize("line", ["00000000: {}  ....TFL3", "00000000  {}  |....TFL3|", "{}"])
def test_a_hex_dump_is_called_one(name, line):
    Path(name).write_text(line.format(minirt.schema.dump(echo([1]))[:16].hex(" ", 2)))
    assert "hex dump" in refusal("run", name)


def slicer(input_shape, output_shape):
    b = minirt.Builder()
    b.output(
        b.reshape(b.slice(b.reshape(b.input(input_shape), [-1]), [0], [np.prod(output_shape)]), output_shape)
    )
    return saved(b.build())


@pytest.mark.parametrize("shape", [(1, 10, 4), (1, 1, 17, 3), (1, 6, 17, 3), (1, 20, 30), (1, 4, 4, 17)])
def test_boxes_and_keypoints_are_not_saved_as_pixels(shape):
    assert "--as" in refusal("run", slicer([1, 64, 64, 3], shape), "-o", "out.png")


@pytest.mark.parametrize("shape", [(1, 16, 16), (1, 16, 16, 1)])
def test_a_grey_output_is_saved_at_its_own_size(shape):
    assert command("run", slicer([1, 32, 32, 3], shape), "-o", "out.png").exit_code == 0
    with Image.open("out.png") as picture:
        assert picture.size == (16, 16) and picture.mode != "RGBA"


def test_help_cuts_no_summary():
    assert "..." not in command("--help").stdout.partition("Commands:")[2]


def test_notes_go_to_stderr():
    model = saved(echo([1], np.int8, (1 / 255, -128)))
    assert "clipped" in command("run", model, "2.0").stderr
    assert "random values (seed 12345)" in command("run", model).stderr


def test_an_error_says_how_the_inputs_were_made():
    assert "filled with -1" in refusal("run", EXAMPLES / "runtime_pad.bin", "--fill", "-1")


def test_a_huge_input_is_refused_before_it_is_filled():
    assert "over the limit" in refusal("run", saved(echo([40_000, 40_000], np.int8)))


def test_the_example_classifier_reads_its_digit():
    (output,) = command_json("run", EXAMPLES / "digits_int8.bin", EXAMPLES / "digit.npy")["outputs"]
    assert [len(output["top"]), output["top"][0]["index"]] == [5, 7]


@pytest.mark.parametrize(
    "text",
    [
        "ant\r\nbée\r\ncat\r\n\r\n",
        "0 ant\n2 cat\n1 bée",
        "background\nant\nbée\ncat",
        '"ant"\n"bée"\n"cat"',
        '["ant", "bée", "cat"]',
        '{"1": "bée", "0": "ant", "2": "cat"}',
        '{"bée": 1, "ant": 0, "cat": 2}',
    ],
)
def test_labels_come_from_a_file_or_else_the_model(text):
    Path("labels.txt").write_bytes(text.encode("utf-8-sig"))
    run = ("run", saved(describe(echo([1, 3]), labels=list("abc"))), "1,3,2", "--top", 1)
    assert command_json(*run)["outputs"][0]["top"] == [{"index": 1, "label": "b", "score": 3}]
    assert command_json(*run, "--labels", "labels.txt")["outputs"][0]["top"][0]["label"] == "bée"
    assert "labels" in refusal("run", saved(echo([1, 9])), "--labels", "labels.txt")


def test_names_stay_plain_text():
    model = saved(describe(echo([1, 2], name="\x1b]0;x\a"), labels=["[red]a", "\x1b[2Jb"]))
    printed = command("run", model).stdout
    assert all(name in printed for name in (r"\x1b]0;x\x07", "[red]a", r"\x1b[2Jb"))


def test_a_signature_picks_its_subgraph():
    b = minirt.Builder()
    for key, graph, factor in (("double", b, 2.0), ("triple", b.subgraph(), 3.0)):
        graph.output(graph.mul(graph.input([1], name="x"), factor), name=key)
        graph.signature(key)
    run = ("run", saved(b.build()), "x=5")
    assert command_json(*run)["outputs"][0]["values"] == [10]
    assert command_json(*run, "--signature", "triple")["outputs"][0]["values"] == [15]
    assert "['double', 'triple']" in refusal(*run, "--signature", "halve")


@pytest.mark.parametrize("shape", [(1, 5, 6, 3), (1, 3, 5, 6)])
def test_outputs_are_saved(shape):
    pixels = np.random.default_rng(0).integers(0, 256, (5, 6, 3), np.uint8)
    Image.fromarray(pixels).save("in.png")
    model = saved(echo(shape, name="file"))
    for name in ("out.png", "out.npy", "out.npz"):
        assert command("run", model, "in.png", "--range", "-1:1", "-o", name).exit_code == 0
    np.testing.assert_array_equal(Image.open("out.png"), pixels)
    with np.load("out.npz") as archive:
        np.testing.assert_array_equal(archive["file"], np.load("out.npy"))
        assert archive["file"].shape == shape


def test_an_input_is_never_overwritten():
    np.save("x.npy", [1, 2])
    Path("link.npy").hardlink_to("x.npy")
    assert "is an input" in refusal("run", saved(echo([2])), "x=x.npy", "-o", "link.npy")
    assert "is an input" in refusal("run", "-o", "link.npy", "model.tflite", "--labels", "x.npy")
    assert np.load("x.npy").dtype.kind == "i"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.tflite", "does not exist"),
        ("junk.npz", "not a TFLite model"),
        ("model.tflite junk.npz", "cannot read junk.npz"),
        ("model.tflite junk.wav", "cannot read junk.wav: Format"),
        ("model.tflite junk.jpg", "not a picture"),
        ("model.tflite --fill some", "--fill takes"),
        ("model.tflite --range 1", "--range takes"),
        ("model.tflite --jsno", "--json"),
        ("model.tflite -x", "No such option"),
        ("model.tflite -o out.txt", "-o writes"),
        ("model.tflite -o out.png", "shaped like a picture"),
        ("model.tflite -o nowhere/out.npy", "no folder"),
    ],
)
def test_mistakes_get_a_message_and_exit_code_2(arguments, message):
    saved(echo([16]))
    for name in ("junk.npz", "junk.wav", "junk.jpg"):
        Path(name).write_text("junk")
    assert message in refusal("run", *arguments.split())


def test_a_short_run_imports_nothing_heavy():
    line = [sys.executable, "-X", "importtime", "-m", "minirt", "run", EXAMPLES / "digits_int8.bin"]
    imported = subprocess.run(line, capture_output=True, text=True, check=True).stderr.split()
    assert "numpy" in imported
    assert not {"llvmlite", "rich", "PIL", "soundfile", "matplotlib"} & set(imported)


def test_a_closed_pipe_is_quiet():
    line = [sys.executable, "-m", "minirt", "run", saved(echo([99999, 1])), "--fill", "1", "--json"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        process.stdout.close()
        assert len(process.stderr.readlines()) == 1  # the note on the fill


def test_the_rows_of_an_open_batch_are_ranked_if_that_is_asked():
    np.save("rows.npy", np.eye(3)[[2, 0]])
    line = "run", saved(echo([-1, 3])), "rows.npy"
    assert command_json(*line)["outputs"][0]["shape"] == [2, 3]
    assert [x["outputs"][0]["top"][0]["index"] for x in command_json(*line, "--top", 1)["samples"]] == [2, 0]
