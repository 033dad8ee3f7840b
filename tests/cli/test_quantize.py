"""`minirt quantize`: its data, its options and its report."""

import tracemalloc
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from minirt import Builder, schema
from minirt.analysis import Preparation, evaluate_model, quantize_model
from minirt.analysis.data.ports import find_ports
from minirt.analysis.quantize.calibrate import calibration
from minirt.analysis.quantize.calibrate.samples import Split
from oracles import run_litert, run_micro, run_minirt
from workbench import EXAMPLES, command, command_json, describe, refusal, saved

FLOAT, DIGITS = EXAMPLES / "digits_float.bin", EXAMPLES / "digits.npz"
IMAGES, LABELS = np.load(DIGITS).values()

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def quantize(*options, model=FLOAT, data=DIGITS):
    return command_json("quantize", model, data, "-o", "out.tflite", *options)


def refused(array, *options):
    np.save("x.npy", array)
    return refusal("quantize", FLOAT, "x.npy", "-o", "out.tflite", *options)


def test_the_report_is_of_the_samples_kept_aside():
    report = quantize()
    assert (report["calibrated_on"], report["measured_on"]) == (288, 72)
    assert report["outputs"] == [{"name": "probabilities", "snr_db": report["snr_db"]}]
    assert report["snr_db"] > 35
    assert report["agreement"] > 0.98
    assert abs(report["accuracy"] - report["float_accuracy"]) < 0.02 < 0.9 < report["accuracy"]
    assert report["worst"]["own_snr_db"] > 30
    assert evaluate_model("out.tflite", DIGITS).accuracy > evaluate_model(FLOAT, DIGITS).accuracy - 0.005


def test_samples_kept_aside_do_not_change_the_file():
    kept = np.zeros(len(IMAGES), bool)
    kept[list(Split(schema.load(FLOAT.read_bytes()), IMAGES, Preparation(), {}, print).kept)] = True
    changed = np.where(kept[:, None, None, None], IMAGES / 2, IMAGES)
    assert quantize_model(FLOAT, IMAGES).data == quantize_model(FLOAT, changed).data


@pytest.mark.parametrize("activations", ["int8", "int16"])
@pytest.mark.parametrize("io", [None, "int8", "uint8", "int16", "float"])
def test_inputs_and_outputs_keep_their_names_in_any_type(io, activations):
    quantize("--activations", activations, *(["--io", io] if io else []))
    old, new = schema.load(FLOAT.read_bytes()), schema.load("out.tflite")
    for signature in (None, "serving_default"):
        for before, after in zip(*(chain(*find_ports(x, signature)) for x in (old, new)), strict=True):
            assert (after.name, after.shape) == (before.name, before.shape)
            assert after.dtype == {None: activations, "float": "float32"}.get(io, io)
    (source,), (result,) = find_ports(new)
    inputs = [source.encode(IMAGES[:1], [])]
    np.testing.assert_equal(
        run_micro(schema.dump(new), inputs), run_minirt(schema.dump(new), inputs, "numpy")
    )
    np.testing.assert_allclose(
        result.decode(run_litert(schema.dump(new), inputs)[0]),
        run_litert(schema.dump(old), [IMAGES[:1]])[0],
        atol=0.05,
    )


def test_several_inputs_keep_their_order_and_take_their_arrays_by_name():
    b, rng = Builder(), np.random.default_rng(0)
    small, large = b.input((1, 4), name="small"), b.input((1, 4), name="large")
    b.output(b.add(small, large, name="sum"), b.relu(small, name="part"), small)
    np.savez("x.npz", large=rng.uniform(0, 100, (50, 4)), small=rng.uniform(0, 1, (50, 4)))
    report = quantize(model=saved(b.build()), data="x.npz")
    inputs, outputs = find_ports(schema.load("out.tflite"))
    assert [port.name for port in inputs + outputs] == ["small", "large", "sum", "part", "small"]
    assert inputs[0].real_range[1] < 2 < 99 < inputs[1].real_range[1]
    assert (report["snr_db"] > 38, report["agreement"], report["accuracy"]) == (True, None, None)


def test_metadata_prepares_a_folder_of_pictures_and_is_kept(tmp_path):
    names = [f"digit {number}" for number in range(10)]
    model = schema.load(FLOAT.read_bytes())
    model = describe(model, mean=[0], std=[255], labels=names) or model
    for number, (image, label) in enumerate(zip(IMAGES[:60], LABELS, strict=False)):
        (folder := tmp_path / "pictures" / names[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(image[..., 0] * 255)).save(folder / f"{number}.png")
    (folder / "notes.png").write_text("not a picture")
    report = quantize(model=saved(model), data="pictures")
    assert report["accuracy"] > 0.9
    assert any("left out: 1" in note and "notes.png" in note for note in report["notes"])
    old, new = schema.load("model.tflite"), schema.load("out.tflite")
    assert new.metadata_bytes("TFLITE_METADATA") == old.metadata_bytes("TFLITE_METADATA")
    assert schema.associated_files(new) == schema.associated_files(old) != {}


@pytest.mark.parametrize(
    "options", [("--state", "before=after"), ("--fill", "zeros")], ids=["named", "guessed"]
)
def test_state_that_the_caller_keeps_is_fed_back(options):
    b = Builder()
    x, before = b.input((1, 4), name="x"), b.input((1, 4), name="before")
    after = b.add(b.mul(before, 0.9), x, name="after")  # it settles at ten times the input's mean
    b.output(b.fully_connected(after, np.ones((2, 4), np.float32)), after)
    np.save("x.npy", np.random.default_rng(0).random((300, 1, 4)))
    assert quantize(*options, model=saved(b.build()), data="x.npy")["snr_db"] > 30
    (_, state_in), (_, state_out) = find_ports(schema.load("out.tflite"))
    assert state_in.real_range == state_out.real_range
    assert 6 < state_in.real_range[1] < 10
    assert "no output 'y'" in refusal(
        "quantize", "model.tflite", "x.npy", "-o", "out.tflite", "--state", "x=y"
    )


@pytest.mark.parametrize("white", [1, 255])
def test_a_few_pictures_give_the_input_the_range_of_pixels(white):
    b = Builder()
    b.output(b.relu(b.input((1, 8, 8, 3))))
    pictures = np.random.default_rng(0).uniform(0.02, 0.95, (10, 8, 8, 3)).astype(np.float32) * white
    ((port,), _) = find_ports(schema.load(quantize_model(b.build(), pictures).data))
    assert port.real_range == pytest.approx((0, white))


def test_min_snr_widens_only_the_layer_that_needs_it():
    b, rng = Builder(), np.random.default_rng(0)
    x = b.fully_connected(b.input((1, 8)), np.eye(8, dtype=np.float32), name="fine")
    x = b.sub(b.add(b.tanh(x), 60.0, name="coarse"), 60.0, name="back")
    b.output(b.fully_connected(x, rng.normal(size=(4, 8)).astype(np.float32)))
    np.save("x.npy", rng.normal(size=(100, 8)))
    given = {"model": saved(b.build()), "data": "x.npy"}
    assert quantize(**given)["snr_db"] < 20
    assert quantize("--min-snr", 10, **given)["widened"] == []
    report = quantize("--min-snr", 28, **given)
    assert (report["widened"], report["snr_db"] >= 28) == (["coarse"], True)
    inputs = [np.arange(8, dtype=np.int8)[None]]
    np.testing.assert_equal(
        run_micro(Path("out.tflite").read_bytes(), inputs),
        run_minirt(Path("out.tflite").read_bytes(), inputs, "numpy"),
    )


def test_min_snr_exits_with_1_if_int16_is_not_enough():
    result = command("quantize", FLOAT, DIGITS, "-o", "out.tflite", "--min-snr", 120)
    assert (result.exit_code, "not enough for 120 dB" in result.stderr) == (1, True)
    assert schema.load("out.tflite").subgraphs


def test_data_that_cannot_be_right_is_refused(tmp_path):
    with_nan = IMAGES.copy()
    with_nan[200, 3, 3] = np.nan
    assert "too few samples: there are 3" in refused(IMAGES[:3])
    assert "all alike" in refused(IMAGES[:1].repeat(100, axis=0))
    assert "NaN" in refused(with_nan)
    assert "input 'image'" in refused(IMAGES[:, :7, :5])
    assert "finite" in refused(IMAGES, "--min-snr", "nan")
    assert "already quantized" in refusal(
        "quantize", EXAMPLES / "digits_int8.bin", DIGITS, "-o", "out.tflite"
    )
    assert not (tmp_path / "out.tflite").exists()


def test_progress_is_reported():
    calls = []
    quantize_model(FLOAT, IMAGES[:50], progress=lambda *call: calls.append(call))
    assert [total for done, total in calls if done == total] == [50, 40, 5, 10]


def test_memory_does_not_grow_with_the_samples(monkeypatch):
    monkeypatch.setattr(calibration, "FITTING_VALUES", 1)
    b, peaks = Builder(), []
    b.output(b.conv_2d(b.input((1, 32, 32, 4)), np.ones((4, 1, 1, 4), np.float32)))
    for count in (500, 500, 2500):  # the first run also imports modules
        np.save("x.npy", np.random.default_rng(0).random((count, 32, 32, 4), np.float32))
        tracemalloc.start()
        quantize_model(b.build(), "x.npy")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]
