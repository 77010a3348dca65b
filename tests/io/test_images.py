import shutil
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from drawn import clouds
from PIL import ExifTags, Image, ImageCms, ImageOps

from congeal.errors import ImageError
from congeal.io.arrays import as_picture
from congeal.io.formats.table import Writing
from congeal.io.reading import open_image, read_picture
from congeal.io.writing import output_format, output_name, write_images

RGB = np.dstack([clouds(seed, (48, 32), sigma=6) for seed in range(3)])
DEEP = RGB.astype(np.uint16) * 251 + 7
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
TAKEN = "2021:03:04 05:06:07"


def copied(path, format="same"):
    image = open_image(path)
    chosen = output_format([image.header], format)
    copy = path.parent / output_name(f"copy{path.suffix}", image.header, chosen, format)
    write_images(copy, [image], chosen, Writing())
    return copy


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_once_and_its_tag_reset(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(RGB).save(path := tmp_path / f"a{suffix}", exif=exif, quality=100, subsampling=0, lossless=True)
    with Image.open(path) as image, Image.open(copied(path)) as copy:
        np.testing.assert_allclose(read_picture(path).pixels, ImageOps.exif_transpose(image), atol=0)
        assert copy.size == ((48, 32) if orientation < 5 else (32, 48))
        assert copy.getexif().get(ExifTags.Base.Orientation, 1) == 1


@pytest.mark.parametrize(
    ("suffix", "channels"), [(".png", 1), (".png", 3), (".png", 4), (".tif", 1), (".tif", 3), (".pgm", 1), (".ppm", 3)]
)
def test_sixteen_bits_survive(tmp_path, suffix, channels):
    stored = np.dstack([DEEP, DEEP[..., :1]])[..., :channels].squeeze()
    cv2.imwrite(str(path := tmp_path / f"a{suffix}"), stored)
    assert read_picture(path).pixels[0, 0, 0] == DEEP[0, 0, 0 if channels == 1 else 2]
    np.testing.assert_array_equal(cv2.imread(str(copied(path)), cv2.IMREAD_UNCHANGED), stored, strict=True)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".avif"])
@pytest.mark.parametrize("format", ["same", "tiff"])
def test_profile_and_capture_time_survive(tmp_path, suffix, format):
    exif = Image.Exif()
    exif[ExifTags.Base.Make] = "a camera"
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = TAKEN
    Image.fromarray(RGB).save(path := tmp_path / f"a{suffix}", exif=exif, icc_profile=PROFILE)
    with Image.open(copied(path, format)) as copy:
        assert copy.info["icc_profile"] == PROFILE
        tags = copy.getexif()
        assert TAKEN in (tags.get(ExifTags.Base.DateTime), *tags.get_ifd(ExifTags.IFD.Exif).values())


def test_profile_and_capture_time_survive_in_sixteen_bits(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", DEEP, iccprofile=PROFILE, datetime=TAKEN)
    for format in "same", "png":
        with Image.open(copied(path, format)) as copy:
            assert (copy.info["icc_profile"], copy.getexif()[ExifTags.Base.DateTime]) == (PROFILE, TAKEN)


@pytest.mark.parametrize(
    ("mode", "name", "expected"),
    [
        ("1", "a.png", "L"), ("P", "a.png", "RGB"), ("LA", "a.png", "LA"), ("RGBA", "a.png", "RGBA"),
        ("CMYK", "a.jpg", "CMYK"), ("L", "a.bmp", "L"), ("L", "a.pgm", "L"), ("1", "a.tif", "L"),
        ("P", "a.tif", "RGB"), ("CMYK", "a.tif", "CMYK"), ("LA", "a.tif", "LA"), ("RGBA", "a.tif", "RGBA"),
        ("LAB", "a.tif", "RGB"), ("YCbCr", "a.tif", "RGB"), ("F", "a.tif", "F"),
    ],
)  # fmt: skip
def test_each_mode_keeps_its_look(tmp_path, mode, name, expected):
    original = Image.fromarray(RGB).convert(mode)
    original.save(path := tmp_path / name, quality=100) if name == "a.jpg" else original.save(path := tmp_path / name)
    with Image.open(copied(path)) as copy:
        assert copy.mode == expected
        assert np.abs(np.asarray(copy, float) - np.asarray(original.convert(expected))).mean() < 3


def test_phone_formats_open_and_become_png(tmp_path, samples):
    Image.fromarray(RGB).save(tmp_path / "a.avif", quality=95)
    for path in tmp_path / "a.avif", Path(shutil.copy(samples / "clouds.heic", tmp_path)):
        picture = read_picture(path)
        assert np.abs(picture.pixels - RGB.astype(float)).mean() < 4
        assert copied(path).name == f"copy{path.suffix}.png"


def test_content_decides_the_format(tmp_path):
    Image.fromarray(RGB).save(path := tmp_path / "really-png.jpg", "PNG")
    np.testing.assert_array_equal(read_picture(path).pixels, RGB)


def test_imagej_channels_stay_channels(tmp_path):
    planes = np.moveaxis(np.dstack([DEEP, DEEP // 2]), 2, 0)
    tifffile.imwrite(path := tmp_path / "a.tif", planes, imagej=True, metadata={"axes": "CYX"})
    with tifffile.TiffFile(copied(path)) as copy:
        assert copy.series[0].axes == "CYX"
        np.testing.assert_array_equal(copy.asarray(), planes)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".bmp", ".tif", ".gif", ".avif", ".pgm"])
def test_a_file_cut_short_is_an_error(tmp_path, suffix):
    Image.fromarray(clouds(0, (200, 200), 1)).save(path := tmp_path / f"a{suffix}")
    whole = path.read_bytes()
    for length in 0, 5, 30, len(whole) // 2:
        path.write_bytes(whole[:length])
        with pytest.raises(ImageError):
            read_picture(path)


def png_header(width, height):
    chunks = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0), b"IDAT"
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def test_the_pixel_limit_is_read_from_the_header(tmp_path):
    limit = Image.MAX_IMAGE_PIXELS
    (tmp_path / "a.png").write_bytes(png_header(20_000, 20_000))
    tifffile.imwrite(tmp_path / "a.tif", shape=(20_000, 20_000), dtype=np.uint8)
    for name in "a.png", "a.tif":
        with pytest.raises(ImageError, match="20000x20000 pixels is past the limit of 300 megapixels"):
            read_picture(tmp_path / name)
    (tmp_path / "b.png").write_bytes(png_header(16_000, 16_000))
    with pytest.raises(ImageError, match="truncated"):
        read_picture(tmp_path / "b.png")
    assert limit == Image.MAX_IMAGE_PIXELS


def test_a_format_that_would_lose_depth_is_refused(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", DEEP)
    with pytest.raises(ImageError, match="JPEG cannot hold uint16"):
        copied(path, "jpeg")


@pytest.mark.parametrize(("name", "kind", "notices"), [("a.tif", "TIFF", 1), ("a.gif", "GIF", 1), ("a.jpg", "MPO", 0)])
def test_a_call_says_that_it_passes_over_pages_but_not_a_phone_photos_preview(tmp_path, caplog, name, kind, notices):
    first, second = (Image.new("RGB", (40, 30), colour) for colour in ("red", "blue"))
    first.save(tmp_path / name, kind, save_all=True, append_images=[second])
    as_picture(tmp_path / name)
    assert caplog.messages == [f"Only the first of the 2 images of {tmp_path / name} is used."] * notices
