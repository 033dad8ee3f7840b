from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

from minirt import Builder
from workbench import command, command_json, describe, echo, refusal, saved

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
PCM = np.random.default_rng(0).integers(-30000, 30000, (1000, 2), np.int16)


def events(*line):
    return [tuple(event.values()) for event in command_json("run", *line)["events"]]


@pytest.fixture
def spotter(in_scratch_folder):
    """Ten seconds of sound, a front end that gives a frame's peak, and a model that calls loud ones "yes"."""
    b = Builder()
    b.output(b.reduce_max(b.input([1, 20]), [1]))
    frontend = saved(b.build(), "frontend.tflite")
    b = Builder()
    loudness = b.mean(b.input([1, 50]), [1], keep_dims=True)
    b.output(b.add(b.mul(loudness, np.float32([[-1, 1]])), np.float32([[1, 0]])))
    soundfile.write("talk.wav", np.repeat(0.75 * (np.arange(10) == 4), 1000), 1000)
    model = saved(describe(b.build(), labels=["silence", "$yes_$"]))
    return model, "talk.wav", "--frontend", frontend, "--rate", 1000


def test_a_keyword_is_found_though_the_mean_would_hide_it(spotter):
    assert events(*spotter) == [(0, "silence", 0, 4, 1), (1, "$yes_$", 4, 5, 0.75), (0, "silence", 5, 10, 1)]
    assert "4.00     5.00      1  $yes_$" in command("run", *spotter).stdout
    assert [event[0] for event in events(*spotter, "--threshold", 0.8)] == [0, 0]


def test_windows_overlap_apart_from_the_front_end_s_frames(spotter):
    assert events(*spotter, "--hop", 200)[1] == (1, "$yes_$", 3.8, 5.2, 0.75)
    for options, windows in (("--hop 200", 46), ("--hop 10", 20), ("--frame-hop 10 --hop 100", 96)):
        assert command_json("run", *spotter, *options.split())["outputs"][0]["shape"][0] == windows


def test_the_timeline(spotter):
    pytest.importorskip("matplotlib")
    assert command("run", *spotter, "--plot", "timeline.png").exit_code == 0
    with Image.open("timeline.png") as picture:
        assert picture.width > 500
    assert "no effect" in refusal("run", saved(echo([2])), "--plot", "timeline.png")


def test_a_table_s_events_are_in_rows_unless_it_has_a_rate():
    Path("log.csv").write_text("score\n0.25\n0.75\n1\n0\n0.75")
    model = saved(echo([1, 1]))
    assert events(model, "log.csv") == [(0, None, 1, 3, 1), (0, None, 4, 5, 0.75)]
    assert events(model, "log.csv", "--rate", 0.5)[0] == (0, None, 2, 6, 1)


def test_scores_outside_0_to_1_need_labels_or_a_threshold():
    Path("log.csv").write_text("a,b\n-3,5\n4,2")
    assert "events" not in command_json("run", saved(echo([1, 2])), "log.csv")
    assert events("model.tflite", "log.csv", "--threshold", 4.5) == [(1, None, 0, 1, 5)]
    assert [x[1] for x in events(saved(describe(echo([1, 2]), labels=["p", "q"])), "log.csv")] == ["q", "p"]


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (echo([1, 64, 2]), ""),
        (echo([2, 64]), "--hop 16"),
        (echo([1, -1, 2]), "--range 0:10"),
        (echo([64, 2], np.int16), ""),
        (echo([64, 2], np.int16, (2**-15, 0)), "--hop 48"),
    ],
)
def test_a_model_that_passes_sound_on_writes_the_same_sound(model, options):
    soundfile.write("in.wav", PCM, 8000)
    assert command("run", saved(model), "in.wav", *options.split(), "-o", "out.wav").exit_code == 0
    samples, rate = soundfile.read("out.wav", dtype="int16")
    assert rate == 8000
    np.testing.assert_array_equal(samples, PCM)


def test_sound_from_no_sound_needs_a_rate_and_scores_are_no_sound(spotter):
    assert "shaped like sound" in refusal("run", *spotter, "-o", "out.wav")
    line = "run", saved(echo([1, 100])), "--fill", 2, "-o", "out.wav"
    assert "give --rate" in refusal(*line)
    assert "100 samples were NaN, or were clipped" in command(*line, "--rate", 100).stderr
