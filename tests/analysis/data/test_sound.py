import numpy as np
import pytest
import soundfile

from minirt import Builder
from minirt.analysis import Preparation, prepare_inputs, run_model
from workbench import describe, echo, saved

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
PCM = np.random.default_rng(0).integers(-30000, 30000, (100, 2), np.int16)
MONO = PCM[:, 0]


def windows(model, samples, file_rate=8000, name="sound.wav", **options):
    soundfile.write(name, samples, file_rate)
    return np.array([run[0] for run in prepare_inputs(model, [name], Preparation(**options)).runs])


@pytest.mark.parametrize(
    ("model", "samples", "expected"),
    [
        (echo([100]), PCM, PCM.mean(axis=1) / 32768),
        (echo([-1, 100, 2]), PCM, PCM[None] / 32768),
        (echo([2, 100]), PCM, PCM.T / 32768),
        (echo([100, 2]), MONO, np.c_[MONO, MONO] / 32768),
        (echo([1, -1]), MONO, MONO[None] / 32768),
        (describe(echo([200]), channels=2), PCM, PCM.ravel() / 32768),
        (echo([100], np.int16), MONO, MONO),
        (echo([100], np.int16, (2**-15, 0)), MONO, MONO),
    ],
)
@pytest.mark.parametrize("name", ["sound.wav", "sound.flac"])
def test_sound_is_fitted_to_the_layout(model, samples, expected, name):
    np.testing.assert_array_equal(windows(model, samples, name=name), [expected])


def test_the_last_window_is_kept_if_it_is_at_least_half_sound():
    assert windows(echo([60], np.int16), MONO).ravel().tolist() == [*MONO, *[0] * 20]
    assert windows(echo([45], np.int16), MONO).ravel().tolist() == [*MONO[:90]]
    assert windows(echo([500], np.int16), MONO).ravel().tolist() == [*MONO, *[0] * 400]
    assert windows(echo([60], np.int16), MONO, hop=20)[:, 0].tolist() == [*MONO[:41:20]]


def test_resampling_keeps_a_tone_and_drops_what_would_alias():
    def tone(hertz, rate):
        return 0.4 * np.sin(2 * np.pi * hertz * np.arange(rate // 10) / rate)

    sound = tone(440, 44100) + tone(12000, 44100)
    for model, options in ((describe(echo([1600]), rate=16000), {}), (echo([1600]), {"rate": 16000})):
        heard = windows(model, sound, 44100, **options)[0]
        np.testing.assert_allclose(heard[200:-200], tone(440, 16000)[200:-200], atol=1e-3)


@pytest.mark.parametrize(("length", "rate"), [(60, 44100), (-1, 48000), (16000, 8000), (44100, 16000)])
def test_a_doubtful_rate_is_asked_for(length, rate):
    model = echo([1, length], np.int16)
    with pytest.raises(ValueError, match=f"--rate {rate}"):
        windows(model, MONO, rate)
    assert windows(model, MONO, rate, rate=rate).ravel()[:100].tolist() == [*MONO]


def test_a_file_of_exactly_one_window_may_have_any_rate():
    assert windows(echo([100], np.int16), MONO, 48000).tolist() == [[*MONO]]


def test_only_a_front_end_with_usual_frames_is_taken_to_be_for_16_khz():
    sound = np.tile(MONO, 144)
    assert len(windows(echo([480]), sound, 48000, frontend=saved(echo([480])))) == 10
    with pytest.raises(ValueError, match="--rate"):
        windows(echo([1440]), sound, 48000, frontend=saved(echo([1440])))


def test_top_ranks_the_mean_of_the_windows():
    soundfile.write("sound.wav", MONO, 8000)
    (output,) = run_model(echo([1, 20]), ["sound.wav"]).outputs
    means = MONO.reshape(5, 20).mean(axis=0) / 32768
    assert output.values.shape == (5, 1, 20)
    assert (output.top[0].index, output.top[0].score) == (means.argmax(), pytest.approx(means.max()))


def test_a_front_end_turns_frames_into_features():
    b = Builder()
    b.output(b.slice(b.input([1, 30], np.int16), [0, 0], [1, 2]))
    frontend = saved(b.build(), "frontend.tflite")
    features = windows(echo([1, 4, 2], np.int16), MONO, 1000, frontend=frontend, rate=1000)
    assert features.tolist() == [[[[*MONO[start : start + 2]] for start in (0, 20, 40, 60)]]]


def test_the_front_end_runs_on_the_chosen_back_end():
    soundfile.write("sound.wav", MONO, 16000)
    options = Preparation(frontend=saved(echo([100], np.int16)))
    with pytest.raises(ValueError, match="abacus"):
        prepare_inputs(echo([100], np.int16), ["sound.wav"], options, backend="abacus")


@pytest.mark.parametrize("model", [echo([1, 49, 10]), echo([1960], np.int8, (0.1, -128))])
def test_a_model_that_takes_features_asks_for_a_front_end(model):
    with pytest.raises(ValueError, match="--frontend"):
        windows(model, MONO)


def test_sound_that_is_resampled_in_blocks_is_the_same_as_if_whole():
    soxr = pytest.importorskip("soxr")
    sound = np.tile(MONO, 3000)
    whole = soxr.resample(np.float32(sound / 32768), 48000, 16000)
    np.testing.assert_allclose(windows(echo([1000]), sound, 48000, rate=16000).ravel(), whole, atol=1e-6)
