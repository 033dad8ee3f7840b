from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from minirt.analysis import Preparation, prepare_inputs
from workbench import describe, echo

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
PHOTO = Image.fromarray(PIXELS)


def tensor(model, image=PHOTO, name="picture.png", save=None, **options):
    image.save(name, **save or {})
    return prepare_inputs(model, [name], Preparation(**options)).runs[0][0]


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ([1, 6, 8, 3], PIXELS[None]),
        ([-1, -1, -1, 3], PIXELS[None]),
        ([1, 3, 6, 8], PIXELS.transpose(2, 0, 1)[None]),
        ([1, 6, 8], np.array(PHOTO.convert("L"))[None]),
        ([1, 1, 6, 8], np.array(PHOTO.convert("L"))[None, None]),
        ([6, 8, 4], np.array(PHOTO.convert("RGBA"))),
        ([5, 9, 3], np.array(PHOTO.resize((9, 5), Image.Resampling.BILINEAR))),
        ([1, 25], np.array(PHOTO.convert("L").resize((5, 5), Image.Resampling.BILINEAR)).reshape(1, 25)),
    ],
)
def test_pictures_are_fitted_to_the_layout(shape, expected):
    np.testing.assert_array_equal(tensor(echo(shape, np.uint8)), expected, strict=True)


def test_the_range_comes_from_options_then_metadata():
    described = describe(echo([6, 8, 3]), [10, 20, 30], [2])
    np.testing.assert_allclose(tensor(described, pixel_range=(-1, 1)), PIXELS / 127.5 - 1, atol=1e-6)
    np.testing.assert_allclose(tensor(described, mean=(5,), std=(4,)), (PIXELS - 5.0) / 4)
    np.testing.assert_allclose(tensor(described), (PIXELS - [10, 20, 30]) / 2)
    int8 = echo([6, 8, 3], np.int8, (2.0, 0))
    np.testing.assert_array_equal(tensor(int8, raw=True), PIXELS.view(np.int8))
    np.testing.assert_array_equal(tensor(int8, pixel_range=(0, 255)), np.minimum((PIXELS + 1.0) // 2, 127))
    with pytest.raises(ValueError, match="--range"):
        tensor(echo([6, 8, 3]))


def test_an_array_of_pixels_takes_the_range_too():
    pixels = PIXELS.transpose(2, 0, 1)
    prepared = prepare_inputs(echo([3, 6, 8]), [pixels], Preparation(mean=(1, 2, 3), std=(2,)))
    np.testing.assert_array_equal(prepared.runs[0][0], (pixels - np.array([1, 2, 3])[:, None, None]) / 2)


@pytest.mark.parametrize("quantization", [None, (1 / 255, -128), (1 / 128, 0), (1.0, -128), (1.0, 0)])
def test_a_usual_range_takes_pixels_by_default(quantization):
    np.testing.assert_array_equal(tensor(echo([6, 8, 3], np.int8, quantization)), PIXELS.astype(int) - 128)


def test_a_nearly_usual_range_gets_real_values():
    codes = tensor(echo([6, 8, 3], np.int8, (1 / 258, -128)))
    np.testing.assert_allclose((codes + 128.0) / 258, np.minimum(PIXELS / 255, 255 / 258), atol=0.51 / 258)


@pytest.mark.parametrize(
    "typing", [(np.int8, (0.41 / 255, -128)), (np.uint8, (0.41 / 255, 0)), (np.int8, (0.0186, -14)), ()]
)
def test_any_other_range_asks_for_one(typing):
    model, pixels = echo([1, 8, 8, 3], *typing), np.resize(PIXELS, (8, 8, 3))
    with pytest.raises(ValueError, match="give --range"):
        tensor(model)
    for array in (pixels, pixels.astype(int)):
        with pytest.raises(ValueError, match="give --range"):
            prepare_inputs(model, [array])


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float32])
@pytest.mark.parametrize("shape", [[1, 6, 8, 3], [1, 3, 6, 8], [1, 9, 9, 1]])
def test_an_array_of_pixels_is_treated_as_the_picture_is(shape, dtype):
    for model, options in (
        (describe(echo(shape), [127.5], [127.5]), {}),
        (echo(shape, np.int8, (1 / 255, -128)), {}),
        (echo(shape), {"pixel_range": (-1, 1)}),
    ):
        prepared = prepare_inputs(model, [PIXELS.astype(dtype)], Preparation(**options))
        np.testing.assert_array_equal(prepared.runs[0][0], tensor(model, **options))


def test_real_values_are_not_taken_for_pixels():
    values = np.float32(PIXELS / 127.5 - 1)
    assert (prepare_inputs(describe(echo([6, 8, 3]), [127.5], [127.5]), [values]).runs[0][0] == values).all()
    bright = np.float32(PIXELS / 100)
    assert "clipped" in prepare_inputs(echo([6, 8, 3], np.int8, (1 / 255, -128)), [bright]).notes[-1]
    readings = np.arange(192).reshape(64, 3)
    assert (prepare_inputs(echo([-1, 64, 3]), [readings]).runs[0][0] == readings).all()


def test_a_range_scales_a_table_of_pixels_and_is_refused_for_other_values():
    model, options = echo([6, 8, 3]), Preparation(pixel_range=(0, 1))
    np.savetxt("pixels.csv", PIXELS.reshape(6, -1), "%d", ",")
    np.testing.assert_allclose(prepare_inputs(model, ["pixels.csv"], options).runs[0][0], PIXELS / 255, 1e-6)
    for values in (PIXELS / 255, PIXELS - 128.0, PIXELS * 256.0):
        with pytest.raises(ValueError, match="--range would have no effect"):
            prepare_inputs(model, [values], options)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA", "CMYK"])
def test_every_mode(mode):
    image = PHOTO.convert(mode)
    np.testing.assert_array_equal(tensor(echo([6, 8, 3], np.uint8), image, "a.tiff"), image.convert("RGB"))


def test_sixteen_bits_keep_their_precision():
    deep = np.linspace(0, 65535, 48).astype(np.uint16).reshape(6, 8)
    values = tensor(echo([6, 8, 3]), Image.fromarray(deep), pixel_range=(0, 1))
    np.testing.assert_allclose(values, np.dstack([deep / 65535] * 3), atol=1e-6)


def test_transparency_shows_white():
    assert tensor(echo([6, 8, 3], np.uint8), Image.new("RGBA", (8, 6))).min() == 255


def test_exif_orientation_is_obeyed():
    exif = Image.Exif()
    exif[0x0112] = 6
    upright = tensor(echo([8, 6, 3], np.uint8), save={"exif": exif})
    np.testing.assert_array_equal(upright, np.rot90(PIXELS, -1))


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "ppm", "gif"])
def test_a_picture_that_is_cut_short_is_refused(suffix):
    path = Path(f"picture.{suffix}")
    PHOTO.save(path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(ValueError, match="cannot read picture"):
        prepare_inputs(echo([6, 8, 3], np.uint8), [path])


@pytest.mark.parametrize(
    ("name", "other"), [("IMG_1.HEIC", ".jpg"), ("memo.m4a", ".wav"), ("log.xlsx", ".csv")]
)
def test_a_format_that_is_not_read_is_named_with_one_that_is(name, other, tmp_path):
    (tmp_path / name).write_bytes(bytes(64))
    with pytest.raises(ValueError, match=f"save it as {other}"):
        prepare_inputs(echo([1, 8, 8, 3]), tmp_path / name)
