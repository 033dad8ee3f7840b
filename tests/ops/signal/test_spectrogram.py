import numpy as np
import pytest

from minirt import Builder, ModelError
from oracles import assert_matches

BANDS = {"lower_frequency_limit": 20, "filterbank_channel_count": 40, "dct_coefficient_count": 10}


@pytest.mark.parametrize(
    ("window", "stride", "squared"), [(480, 160, True), (64, 100, False), (1500, 1, True)]
)
def test_front_end(window, stride, squared, backend):
    b = Builder()
    power = b.op(
        "AudioSpectrogram", b.input([1200, 2]), window_size=window, stride=stride, magnitude_squared=squared
    )
    b.output(power)
    b.output(b.op("Mfcc", power, np.int32([16000]), upper_frequency_limit=7600, **BANDS))
    assert_matches(b, [np.random.default_rng(0).standard_normal((1200, 2), np.float32)], backend)


def test_bands_must_lie_within_the_spectrum():
    b = Builder()
    with pytest.raises(ModelError, match="above half of 8000 Hz"):
        b.op("Mfcc", b.input([1, 3, 257]), np.int32([8000]), upper_frequency_limit=7600, **BANDS)
