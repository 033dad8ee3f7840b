import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile

from minirt import Builder
from minirt.analysis import Preparation, Samples, diff_models, evaluate_model, export_model, run_samples
from minirt.analysis.data.windows import cut_windows
from workbench import command_json, echo, refusal, saved

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
SET = np.arange(5 * 4 * 2, dtype=np.float32).reshape(5, 4, 2)


def read(model, data, **options):
    """Each sample's label, and its windows of the first input."""
    samples = Samples(model, data, Preparation(**options))
    return [(sample.label, [arrays[0].tolist() for arrays in sample.windows]) for sample in samples]


def write_set(kind):
    if kind == "folder":
        Path("set").mkdir()
        for number in (3, 0, 4, 1, 2):
            np.savetxt(f"set/{number}.csv", SET[number], delimiter=",")
        return "set"
    np.save("set.npy", np.asfortranarray(SET))
    np.savez("set.npz", SET)
    return {"npy": "set.npy", "npz": "set.npz", "array": SET, "list": list(SET), "mapping": {"x": SET}}[kind]


@pytest.mark.parametrize("kind", ["folder", "npy", "npz", "array", "list", "mapping"])
def test_every_command_reads_every_kind_of_set(kind):
    model, data = echo([1, 4, 2]), write_set(kind)
    assert read(model, data) == read(echo([-1, 4, 2]), data) == [(None, [[x]]) for x in SET.tolist()]
    assert [result.outputs[0].values[0].tolist() for result in run_samples(model, data)] == SET.tolist()
    assert diff_models(model, model, data).samples == 5
    assert "GOLDEN_COUNT 5" in export_model(model, data).header
    with pytest.raises(ValueError, match="has no labels"):
        evaluate_model(echo([1, 8]), data)


def test_run_keeps_a_batch_whole_and_stacks_the_outputs_of_a_set():
    write_set("npy")
    assert command_json("run", saved(echo([-1, 4, 2])), "set.npy")["outputs"][0]["shape"] == [5, 4, 2]
    printed = command_json("run", saved(echo([4, 2])), "set.npy", "-o", "out.npy")
    assert [each["sample"] for each in printed["samples"]] == [f"set.npy #{number}" for number in range(5)]
    np.testing.assert_array_equal(np.load("out.npy"), SET)
    assert "one sample" in refusal("run", "model.tflite", "set.npy", "-o", "out.png")


def test_several_inputs_go_row_by_row_and_a_lone_value_serves_all():
    b = Builder()
    b.output(b.sub(b.input([1, 2], name="a"), b.input([1, 2], name="b")))
    model, (first, second) = b.build(), SET.transpose(1, 0, 2)[:2]
    np.savez("set.npz", b=second, a=first, y=[0, 1, 0, 1, 1])
    samples = Samples(model, "set.npz")
    assert (len(samples), samples.classes) == (5, [0, 1])
    for _ in range(2):
        np.testing.assert_array_equal([np.concatenate(sample.first) for sample in samples], SET[:, :2])
    assert [sample.first[1].tolist() for sample in Samples(model, [first, "7,8"])] == [[[7, 8]]] * 5
    with pytest.raises(ValueError, match="different numbers of samples"):
        Samples(model, [first, second[:3]])


def test_a_sample_may_be_a_sequence_of_windows():
    windows = [[x] for x in SET.tolist()]
    assert read(echo([1, 4, 2]), SET.reshape(20, 2)) == read(echo([1, 4, 2]), SET, hop=1) == [(None, windows)]
    assert read(echo([1, 4, 2]), np.stack([SET, SET])) == [(None, windows)] * 2


def test_a_regression_s_targets_are_no_labels():
    np.savez("set.npz", x=SET, y=np.linspace(0, 1, 5))
    samples = Samples(echo([4, 2]), "set.npz")
    assert (len(samples), samples.classes, "left unused" in samples.notes[0]) == (5, [], True)


def test_windows_do_not_depend_on_the_blocks():
    rng = np.random.default_rng(0)
    for length, hop in rng.integers(1, 12, (100, 2)):
        blocks = np.split(np.arange(50), np.sort(rng.integers(0, 50, 6)))
        expected = np.lib.stride_tricks.sliding_window_view(np.arange(50), length)[::hop]
        np.testing.assert_array_equal(list(cut_windows(blocks, length, hop)), expected)


@pytest.mark.parametrize("name", ["long.wav", "long.npy"])
def test_memory_stays_level(name):
    values = np.zeros((500, 16000), np.int16)
    soundfile.write(name, values.ravel(), 16000) if name.endswith("wav") else np.save(name, values)
    samples = Samples(echo([1, 16000]), name)
    next(iter(samples))  # whatever it imports is not counted
    tracemalloc.start()
    count = sum(1 for sample in samples for _ in sample.windows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 500 and peak < values.nbytes / 3
