"""Damage that a decoder would accept, and headers that would exhaust the memory."""

import struct

import numpy as np
import pytest
import tifffile
from drawn import clouds, congeal_command, refusal
from PIL import Image

from congeal.errors import ImageError
from congeal.io.reading import read_picture

FRAMES = np.array([clouds(0, (100, 64))[:, k : k + 64] for k in range(6)])


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
@pytest.mark.parametrize("share", [0.5, 0.97])
def test_a_tail_of_zeros_is_damage_and_padding_is_not(tmp_path, name, share):
    Image.fromarray(clouds(0)).save(path := tmp_path / name)
    content = path.read_bytes()
    path.write_bytes(content + bytes(100))
    assert read_picture(path).size == (128, 128)
    path.write_bytes(content[: int(share * len(content))].ljust(len(content), b"\0"))
    with pytest.raises(ImageError):
        read_picture(path)


@pytest.mark.parametrize("how", ["pages", "imagej", "ome", "shaped"])
@pytest.mark.parametrize("share", [0.2, 0.5, 0.9])
def test_a_stack_that_was_cut_short_is_refused(tmp_path, how, share):
    path = tmp_path / "a.tif"
    if how == "pages":
        with tifffile.TiffWriter(path) as file:
            for frame in FRAMES:
                file.write(frame, metadata=None)
        with tifffile.TiffFile(path) as file:
            end = file.pages[int(6 * share) + (share < 0.3)].offset
    else:
        tifffile.imwrite(path, FRAMES, imagej=how == "imagej", ome=how == "ome", metadata={"axes": "TYX"})
        end = int(share * path.stat().st_size)
    path.write_bytes(path.read_bytes()[:end])
    line = refusal(congeal_command("register", path, "-o", tmp_path / "out"))
    assert "cut short" in line or "damaged" in line


def test_a_jpeg_with_a_false_size_is_refused(tmp_path):
    Image.fromarray(FRAMES[0]).save(path := tmp_path / "a.jpg")
    path.write_bytes(path.read_bytes().replace(b"\x08\0\x40\0\x40", b"\x08" + struct.pack(">HH", 9000, 9000)))
    with pytest.raises(ImageError, match="false size"):
        read_picture(path)


@pytest.mark.parametrize(("tag", "value"), [("SamplesPerPixel", 60_000), ("ImageLength", 30_000), ("SizeC", 2 * 10**9)])
def test_a_tiff_with_a_false_count_is_refused(tmp_path, tag, value):
    tifffile.imwrite(path := tmp_path / "a.tif", FRAMES[:2], ome=True, metadata={"axes": "CYX"})
    with tifffile.TiffFile(path, mode="r+") as file:
        if tag == "SizeC":
            tag, value = "ImageDescription", file.ome_metadata.replace('SizeC="2"', f'SizeC="{value}"').encode()
        file.pages.first.tags[tag].overwrite(value)
    with pytest.raises(ImageError, match="false size"):
        read_picture(path)


@pytest.mark.parametrize("shape", [(1, 64, 64), (64, 64, 1), (1, 1, 64, 64, 1)])
def test_axes_of_length_one_are_no_damage(tmp_path, shape):
    tifffile.imwrite(path := tmp_path / "a.tif", FRAMES[0].reshape(shape))
    np.testing.assert_array_equal(read_picture(path).pixels[..., 0], FRAMES[0])
