from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from minirt import Builder
from workbench import command, command_json, echo, refusal, saved


@pytest.fixture
def line(in_scratch_folder):
    np.savez("data.npz", x=np.eye(2)[[0, 0, 1, 0]], y=["$a_$", "$a_$", "[red]", "[red]"])
    return "eval", saved(echo([1, 2])), "data.npz"


def test_the_report_and_its_picture(line):
    pytest.importorskip("matplotlib")
    printed = command(*line, "--plot", "confusion.png").stdout
    assert "Accuracy 75.00% (3 of 4)" in printed
    assert "[red]" in printed
    with Image.open("confusion.png") as picture:
        assert picture.width > 500


def test_processes_give_the_same_result(line):
    assert command_json(*line, "--jobs", 2) == command_json(*line)
    assert command_json(*line)["confusion"] == [[2, 0], [1, 1]]


@pytest.mark.parametrize(("least", "code"), [("0.75", 0), ("75%", 0), ("0.76", 1), ("76", 2), ("nan", 2)])
def test_the_least_accuracy_decides_the_exit_code(line, least, code):
    assert command(*line, "--min-accuracy", least).exit_code == code


@pytest.mark.parametrize(("samples", "code"), [([[1, 0], [np.nan, 0]], 1), ([[np.nan] * 2] * 2, 2)])
def test_the_check_fails_on_scores_that_are_nan(line, samples, code):
    np.savez("data.npz", x=samples, y=[0, 0])
    result = command(*line, "--min-accuracy", "10%")
    assert (result.exit_code, "its scores are NaN" in result.stderr) == (code, True)


def test_the_check_fails_on_files_that_cannot_be_read(line):
    Path("data", "0").mkdir(parents=True)
    Path("data", "0", "good.csv").write_text("1,0")
    Path("data", "0", "bad.png").write_text("junk")
    assert command(*line[:2], "data").exit_code == 0
    result = command(*line[:2], "data", "--min-accuracy", "10%")
    assert (result.exit_code, "1 of 2 samples could not be scored" in result.stderr) == (1, True)


def test_a_model_that_is_no_classifier_is_refused(line):
    assert "needs a classifier" in refusal("eval", saved(echo([2, 2])), "data.npz")


def test_several_models_are_set_side_by_side(line):
    b = Builder()
    b.output(b.add(b.input([1, 2]), np.float32([[0, 2]])))
    both = "eval", line[1], saved(b.build(), "biased.bin"), "data.npz"
    printed = command_json(*both, "--jobs", 2)
    assert [(x["model"], x["accuracy"]) for x in printed["models"]] == [(line[1], 0.75), ("biased.bin", 0.5)]
    assert [x["sample"][-1] for x in printed["disagreements"]] == ["0", "1", "3"]
    assert printed["disagreements"][2] == {
        "sample": "data.npz #3",
        "label": "[red]",
        "answers": ["$a_$", "[red]"],
    }
    result = command(*both, "--min-accuracy", "60%")
    assert (result.exit_code, "disagree on 3 samples" in result.stdout) == (1, True)
    assert "give DATA" in refusal(*both[:3]) and "does not exist" in refusal(*both[:3], "missing.npz")
