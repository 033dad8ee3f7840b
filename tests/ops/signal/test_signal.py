"""The Fourier transforms, and TFLite Micro's audio front end and streaming operators."""

import numpy as np
import pytest

import minirt
from minirt import Builder, ModelError
from oracles import (
    assert_matches,
    assert_same,
    assert_streams_match,
    micro_runner,
    minirt_runner,
    random_array,
    run_micro,
    run_minirt,
)

TYPE_CODES = {np.float32: 0, np.int32: 2, np.int16: 7}


def spread(rng, size, dtype):
    """Unsigned values of every magnitude."""
    return random_array(rng, [size], dtype) >> rng.integers(0, 8 * np.dtype(dtype).itemsize, size).astype(
        dtype
    )


def test_rfft2d_crops_and_pads(backend):
    b = Builder()
    x = b.input([2, 5, 12])
    for lengths in ([8, 16], [4, 8], [1, 32]):
        b.output(b.op("RFFT2D", x, np.int32(lengths)))
    assert_matches(b, [random_array(np.random.default_rng(0), x.shape, np.float32)], backend)


@pytest.mark.parametrize("lengths", [(1, 1), (3, 2), (6, 21), (7, 34)])
def test_rfft2d_of_lengths_that_litert_refuses(lengths, backend):
    b, x = Builder(), random_array(np.random.default_rng(0), [2, 5, 12], np.float32)
    b.output(b.op("RFFT2D", b.input(x.shape), np.int32(lengths)))
    assert_same(*run_minirt(b, [x], backend), np.fft.rfft2(x, lengths).astype(np.complex64))


@pytest.mark.parametrize(
    ("dtype", "length"),
    [
        (np.int16, 4),
        (np.int16, 256),
        (np.int16, 60),
        (np.int32, 48),
        (np.float32, 64),
        (np.float32, 60),
        (np.float32, 4),
    ],
)
def test_signal_ffts(dtype, length, backend):
    b, rng = Builder(), np.random.default_rng(length)
    inputs = [random_array(rng, [3, size], dtype) for size in (length - 1, length + 2)]
    for name, x in zip(("SignalRfft", "SignalIrfft"), inputs, strict=True):
        b.output(b.op(name, b.input(x.shape, dtype), T=TYPE_CODES[dtype], fft_length=length))
    assert_matches(b, inputs, backend, run_micro)


def test_window_scaling_and_energy(backend):
    b, rng = Builder(), np.random.default_rng(0)
    x = b.input([40], np.int16)
    b.output(b.op("SignalWindow", x, random_array(rng, [20], np.int16), shift=12))
    b.output(b.op("SignalFftAutoScale", x), b.op("SignalEnergy", x, start_index=0, end_index=20))
    runs = [[random_array(rng, [40], np.int16) // divisor] for divisor in (1, 2, 100, 30000)]
    assert_streams_match(b, [*runs, [np.zeros(40, np.int16)]], backend, micro_runner)


def test_filter_bank(backend):
    b, rng = Builder(), np.random.default_rng(0)
    slopes = [random_array(rng, [30], np.int16) for _ in range(2)]
    layout = [np.int16(row) for row in ([2, 4, 9, 9, 20], [0, 4, 8, 12, 20], [4, 4, 0, 8, 10])]
    b.output(b.op("SignalFilterBank", b.input([33], np.uint32), *slopes, *layout, num_channels=4))
    assert_matches(b, [spread(rng, 33, np.uint32)], backend, run_micro)


def test_square_root(backend):
    b, rng = Builder(), np.random.default_rng(0)
    roots = spread(rng, 300, np.uint32).astype(np.uint64)
    edges = [
        roots * roots - 1,
        roots * roots + roots,
        roots * roots + roots + 1,
        np.uint64([0, 2**32 - 1, 2**64 - 1]),
    ]
    x = np.concatenate([spread(rng, 300, np.uint64), *edges])
    b.output(b.op("SignalFilterBankSquareRoot", b.input(x.shape, np.uint64), b.input([], np.int32)))
    assert_streams_match(b, [[x, np.array(bits, np.int32)] for bits in (0, 3)], backend, micro_runner)


@pytest.mark.parametrize("clamping", [False, True])
def test_noise_reduction_gain_and_logarithm(clamping, backend):
    b, rng = Builder(), np.random.default_rng(0)
    x = b.input([2001], np.uint32)
    smoothing = {"smoothing": 409, "one_minus_smoothing": 15975, "smoothing_bits": 10 * clamping}
    smoothing |= {"alternate_smoothing": 983, "alternate_one_minus_smoothing": 15401, "clamping": clamping}
    smoothing |= {"min_signal_remaining": 819, "num_channels": 2001, "spectral_subtraction_bits": 14}
    cleaned, noise = b.op("SignalFilterBankSpectralSubtraction", x, **smoothing)
    b.output(cleaned, noise, b.op("SignalPCAN", x, noise, random_array(rng, [125], np.int16), snr_shift=6))
    b.output(b.op("SignalFilterBankLog", x, input_correction_bits=3 * clamping, output_scale=1600))
    assert_streams_match(b, [[spread(rng, 2001, np.uint32)] for _ in range(3)], backend, micro_runner)


def test_delay_and_overlap_add(backend):
    b, rng = Builder(), np.random.default_rng(0)
    for dtype in (np.float32, np.int16):
        x = b.input([2, 3, 8], dtype)
        b.output(b.op("SignalOverlapAdd", x, T=TYPE_CODES[dtype], frame_step=3))
    b.output(*(b.op("SignalDelay", x, delay_length=length) for length in (0, 3, 11)))
    runs = [[random_array(rng, x.shape, dtype) for dtype in (np.float32, np.int16)] for _ in range(4)]
    assert_streams_match(b, runs, backend, micro_runner)


@pytest.mark.parametrize(
    ("name", "shape", "options"),
    [
        ("SignalFramer", [2, 6], {"frame_size": 8, "frame_step": 3, "prefill": True}),
        ("SignalFramer", [2, 6], {"frame_size": 11, "frame_step": 3, "prefill": False}),
        ("SignalFramer", [4], {"frame_size": 3, "frame_step": 4, "prefill": False}),
        (
            "SignalStacker",
            [3],
            {"num_channels": 3, "stacker_left_context": 2, "stacker_right_context": 1, "stacker_step": 2},
        ),
    ],
)
def test_frames_and_when_they_are_valid(name, shape, options, backend):
    b, rng = Builder(), np.random.default_rng(0)
    b.output(b.op(name, b.input(shape, np.int16), **options))
    ours, theirs = minirt_runner(b.to_bytes(), backend), micro_runner(b.to_bytes())
    for _ in range(6):
        inputs = [random_array(rng, shape, np.int16)]
        (frames, valid), (expected, expected_valid) = ours(inputs), theirs(inputs)
        assert valid == expected_valid
        if valid:  # Micro leaves other frames unwritten
            assert_same(frames, expected)
    assert valid


def test_circular_buffer_keeps_the_last_slots_until_reset(backend):
    b = Builder()
    x = b.input([1, 1, 1, 1], np.int8, quantization=(1.0, 0))
    b.output(b.op("CIRCULAR_BUFFER", x, shape=(1, 3, 1, 1), cycles_max=1))
    interpreter = minirt.Interpreter(model_content=b.to_bytes(), backend=backend)
    slots = [interpreter(np.full(x.shape, code, np.int8)).ravel().tolist() for code in (1, 2, 3, 4)]
    assert slots == [[0, 0, 1], [0, 1, 2], [1, 2, 3], [2, 3, 4]]
    interpreter.reset_all_variables()
    assert interpreter(np.full(x.shape, 5, np.int8)).ravel().tolist() == [0, 0, 5]


def test_the_lowest_sample_leaves_no_room_to_scale(backend):
    b, x = Builder(), np.int16([-32768, 5])
    b.output(b.op("SignalFftAutoScale", b.input([2], np.int16)))
    assert [output.tolist() for output in run_minirt(b, [x], backend)] == [[-32768, 5], 0]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("SignalRfft", {"fft_length": 14}, "no prime factor over 5"),
        ("SignalRfft", {"fft_length": 4}, "does not fit"),
        ("SignalFramer", {"frame_size": 4, "frame_step": 0}, "frame_step is 0"),
        ("SignalDelay", {"delay_length": "long"}, "not a number"),
    ],
)
def test_bad_options(name, options, message):
    b = Builder()
    with pytest.raises(ModelError, match=message):
        b.output(b.op(name, b.input([8], np.int16), **options))
        run_minirt(b, [np.zeros(8, np.int16)], "numpy")
