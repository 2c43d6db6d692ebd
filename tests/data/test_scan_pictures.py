"""PNG and JPEG slices."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from latentjax.config.reading import Reading
from latentjax.data.scans.series import read_series
from latentjax.errors import InputError

NOISE = np.random.default_rng(0).integers(-9, 265, (224, 224)).clip(0, 255).astype(np.uint8)


def load(path, modality="photo"):
    (series,), _ = read_series(path, modality, Reading())
    return series.load()


def write_png(path, width, height, colour_type, data):
    """A 16-bit PNG, which Pillow cannot write in colour."""
    header = struct.pack(">IIBBBBB", width, height, 16, colour_type, 0, 0, 0)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(data), b"IEND"
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


@pytest.mark.parametrize(
    ("patterns", "numbers", "expected"),
    [
        (["{}"], [8, 9, 10, 11], [[8, 9, 10, 11]]),
        (["a_{:03}"], [1, 2, 3, 5, 6, 7, 9], [[1, 2, 3], [5, 6, 7]]),
        (["a_{:03}", "a_{:03}_copy001", "a_{:03}_copy002"], [1, 2, 3], [[1, 2, 3]] * 3),
        (["slice{}_T1", "slice{}_T2"], [1, 2, 3], [[1, 2, 3]] * 2),
        (["IM-1-{}", "IM-2-{}", "IM-3-{}", "IM-4-{}"], [1, 2, 3], [[1, 2, 3]] * 4),
        (["<MPR[1]>_0.75_{}_256px"], [1, 2, 3], [[1, 2, 3]]),
        (["a{}", "Survey_{}", "a{}_mask"], [1, 2, 3], [[1, 2, 3]]),
    ],
)
def test_names_give_series_and_order(tmp_path, patterns, numbers, expected):
    for pattern in patterns:
        for number in numbers:
            Image.new("L", (4, 4), number).save(tmp_path / f"{pattern.format(number)}.png")
    series, _ = read_series(tmp_path, "mri", Reading())
    assert [one.load()[:, 0, 0, 0].tolist() for one in series] == expected


def test_series_and_slices_are_chosen_by_option(tmp_path):
    for name in ("t1_tra", "t1_cor", "t2_tra"):
        for number in range(10):
            Image.new("L", (4, 4), number).save(tmp_path / f"{name}_{number}.png")
    reading = Reading(series=("T1",), skip_series=("mri:cor",), slice_range=(0.3, 0.7))
    (series,), left_out = read_series(tmp_path, "mri", reading)
    assert (series.name, series.load()[:, 0, 0, 0].tolist(), len(left_out)) == ("t1_tra", [3, 4, 5, 6], 2)
    assert [one.slices for one in read_series(tmp_path, "dat", reading)[0]] == [10, 10, 10]
    with pytest.raises(InputError, match="--slice_range"):
        read_series(tmp_path, "mri", Reading(slice_range=(30, 70)))


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "P"])
def test_eight_bits_keep_their_intensities(tmp_path, mode):
    dim = NOISE // 4
    image = Image.fromarray(255 - dim if mode == "P" else dim).convert(mode)
    if mode == "P":
        image.putpalette(np.repeat(np.arange(255, -1, -1), 3).tolist())
    image.save(tmp_path / "1.png")
    np.testing.assert_array_equal(load(tmp_path), dim[None, ..., None])


def test_colour_stays_except_in_triplets(tmp_path):
    for number in range(3):
        Image.new("RGB", (8, 4), (200, 0, 0)).save(tmp_path / f"{number}.png")
    colour, grey = load(tmp_path), load(tmp_path, "mri")
    assert (colour[:, 56:168] == (200, 0, 0)).all()
    assert not colour[:, :56].any() and not colour[:, 168:].any()
    assert grey.shape == (3, 224, 224, 1) and grey.max() == round(0.299 * 200)


@pytest.mark.parametrize("scale", [1, 257])
@pytest.mark.parametrize(("colour_type", "greys", "alphas"), [(0, 1, 0), (4, 1, 1), (2, 3, 0), (6, 3, 1)])
def test_sixteen_bits_are_windowed_past_a_hot_pixel(tmp_path, scale, colour_type, greys, alphas):
    values, expected = NOISE.astype(np.uint16) * scale, NOISE.copy()
    values[0, 0], expected[0, 0] = 65535, 255
    rows = np.dstack([values] * greys + [np.full_like(values, 65535)] * alphas).astype(">u2")
    write_png(tmp_path / "1.png", 224, 224, colour_type, b"".join(b"\0" + row.tobytes() for row in rows))
    np.testing.assert_array_equal(load(tmp_path), expected[None, ..., None])


def test_a_jpeg_is_turned_as_its_exif_says(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("L", (16, 8), 200).save(tmp_path / "1.JPG", exif=exif)
    pixels = load(tmp_path)[0, ..., 0]
    assert (pixels[0, 112], pixels[112, 0]) == (200, 0)


@pytest.mark.parametrize("suffix", ["png", "jpg"])
@pytest.mark.parametrize("kept", [0, 20, 5000])
def test_a_truncated_picture_is_named(tmp_path, suffix, kept):
    path = tmp_path / f"cut.{suffix}"
    Image.fromarray(NOISE).save(path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=path.name):
        load(tmp_path)


@pytest.mark.parametrize("side", [9000, 60000])
def test_a_huge_picture_is_refused_from_its_header(tmp_path, side):
    write_png(tmp_path / "huge.png", side, side, 0, b"")
    with pytest.raises(InputError, match=r"huge\.png.*limit"):
        read_series(tmp_path, "photo", Reading())


def test_pictures_written_by_other_software(shared_data):
    for path in (shared_data / "formats/images/png").iterdir():
        pixels = load(path)
        assert pixels.max() > 200 and 20 < pixels.mean() < 200, path.name
