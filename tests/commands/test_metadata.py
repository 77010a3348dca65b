"""What a file says about its pixels is kept, and is true of the output."""

import struct
from pathlib import Path

import numpy as np
import pytest
import tifffile
from drawn import clouds, congeal_command, records_of, save_all, similarity
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base
from scenes import eight_bit, scene, view

SIZE = 120, 100
FIRST, SHIFTED, ZOOMED = (
    eight_bit(view(scene(), pose, size))
    for pose, size in ((None, SIZE), (similarity(shift=(4, 0)), SIZE), (similarity(0, 0.5), (240, 200)))
)


@pytest.fixture(autouse=True)
def reference(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(FIRST).save("reference.png")


def registered(name, *options):
    result = congeal_command("register", "reference.png", name, "--transform", "similarity", "-o", "out", *options)
    assert result.exit_code == 0, result.output
    return Path("out/images", records_of(Path("out"))[0].get("output", name))


def photo_tags():
    exif = Image.Exif()
    exif[Base.Model] = "Camera"
    exif[IFD.Exif] = {Base.ExifImageWidth: 240, Base.ExifImageHeight: 200, Base.BodySerialNumber: "SN123"}
    exif[IFD.GPSInfo] = {GPS.GPSLatitudeRef: "N"}
    return exif


@pytest.mark.parametrize(("image", "spacing"), [(SHIFTED, 0.25), (ZOOMED, 0.5)])
def test_a_pair_keeps_its_channels_and_has_its_true_pixel_size(image, spacing):
    planes, names = np.array([image, image // 2]), ["DNA", "actin"]
    ome = {"axes": "CYX", "PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25, "Channel": {"Name": names}}
    tifffile.imwrite("a.ome.tif", planes, metadata=ome)
    pixels = tifffile.xml2dict(tifffile.tiffcomment(registered("a.ome.tif")))["OME"]["Image"]["Pixels"]
    assert (pixels["SizeX"], pixels["SizeY"], [each["Name"] for each in pixels["Channel"]]) == (*SIZE, names)
    assert pixels["PhysicalSizeX"] == pytest.approx(spacing, rel=2e-3)
    imagej = {"axes": "CYX", "unit": "um", "Labels": names}
    tifffile.imwrite("b.tif", planes, imagej=True, resolution=(4, 4), metadata=imagej)
    with tifffile.TiffFile(registered("b.tif", "--overwrite")) as file:
        assert file.pages.first.resolution == pytest.approx((1 / spacing,) * 2, rel=2e-3)
        assert (file.imagej_metadata["unit"], file.imagej_metadata["Labels"]) == ("um", names)


def test_a_file_that_is_stored_on_its_side_swaps_its_pixels_width_and_height():
    tifffile.imwrite("a.tif", np.rot90(SHIFTED), resolution=(10, 20), extratags=[(274, "H", 1, 6, True)])
    with tifffile.TiffFile(registered("a.tif")) as file:
        assert file.pages.first.resolution == (20, 10)


@pytest.mark.parametrize(("name", "depth"), [("a.png", 1), ("a.png", np.uint16(257)), ("a.jpg", 1), ("a.bmp", 1)])
def test_dots_per_inch_follow_the_zoom(name, depth):
    Image.fromarray(ZOOMED * depth).save(name, dpi=(600, 600))
    with Image.open(registered(name)) as image:
        assert image.info["dpi"] == pytest.approx((300, 300), abs=1)


def test_exif_gives_the_outputs_size():
    Image.fromarray(ZOOMED).save("a.jpg", exif=photo_tags())
    with Image.open(registered("a.jpg", "--keep-location")) as image:
        exif = image.getexif()
    assert exif.get_ifd(IFD.Exif) == {
        Base.ExifImageWidth: 120,
        Base.ExifImageHeight: 100,
        Base.BodySerialNumber: "SN123",
    }
    assert exif.get_ifd(IFD.GPSInfo) == {GPS.GPSLatitudeRef: "N"}


def test_stripping_leaves_no_names_and_keeps_the_calibration():
    (exif := photo_tags())[Base.Artist] = "SN123"
    Image.fromarray(ZOOMED).save("a.jpg", exif=exif)
    ome = {"axes": "CYX", "PhysicalSizeX": 0.25, "Name": "SN123", "Description": "SN123"}
    tifffile.imwrite("b.ome.tif", np.array([SHIFTED] * 2), metadata=ome)
    tifffile.imwrite("c.tif", SHIFTED, imagej=True, metadata={"Info": "SN123"})
    tifffile.imwrite("d.tif", SHIFTED, description="SN123", metadata=None)
    for name in "a.jpg", "b.ome.tif", "c.tif", "d.tif":
        for options in (), ("--strip-metadata",):
            content = registered(name, "--overwrite", *options).read_bytes().replace(b"\0", b"")
            assert (b"SN123" in content) == (not options)
    with tifffile.TiffFile(registered("b.ome.tif", "--overwrite", "--strip-metadata")) as file:
        assert file.series[0].axes == "CYX" and 'PhysicalSizeX="0.25"' in file.ome_metadata


@pytest.mark.parametrize(("tag", "kind", "value"), [(283, 2, b"96"), (296, 2, b"3"), (271, 3, b"\7"), (274, 2, b"6")])
@pytest.mark.parametrize("format", ["same", "tiff"])
def test_a_tag_of_the_wrong_type_costs_only_itself(tag, kind, value, format):
    entries = sorted([(tag, kind, len(value) + (kind == 2), value), (272, 2, 4, b"Cam")])
    exif = b"Exif\0\0II*\0\x08\0\0\0\2\0" + b"".join(struct.pack("<HHI4s", *each) for each in entries) + bytes(4)
    Image.fromarray(SHIFTED).save("a.jpg", exif=exif)
    with Image.open(registered("a.jpg", "--format", format)) as image:
        assert image.getexif()[Base.Model] == "Cam"


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_a_stack_keeps_the_bytes_of_its_unit(encoding):
    tifffile.imwrite("a.tif", np.array([FIRST, SHIFTED]), imagej=True, metadata={"axes": "TYX", "unit": "um"})
    tifffile.tiffcomment("a.tif", tifffile.tiffcomment("a.tif").replace("um", "µm").encode(encoding))
    congeal_command("register", "a.tif", "-o", "out")
    assert "unit=µm".encode(encoding) in Path("out/images/a.tif").read_bytes()
    assert tifffile.imread("out/images/a.tif").shape == (2, 100, 120)


def test_a_stack_keeps_each_pages_description():
    with tifffile.TiffWriter("a.tif") as file:
        for number, page in enumerate([FIRST, SHIFTED, FIRST]):
            file.write(page, description=f"time = {number} µs".encode(), metadata=None)
    congeal_command("register", "a.tif", "-o", "out")
    with tifffile.TiffFile("out/images/a.tif") as file:
        assert [page.description for page in file.pages] == [f"time = {number} µs" for number in range(3)]
        assert file.series[0].shape == (3, 100, 120)


@pytest.mark.parametrize(
    "how",
    [
        {"imagej": True, "metadata": {"axes": "ZCYX"}},
        {"ome": True, "metadata": {"axes": "ZCYX"}},
        {"metadata": {"axes": "ZCYX"}},
        {"metadata": None},
    ],
)
def test_a_folder_of_z_stacks_keeps_every_plane_in_its_place(how):
    gains = np.arange(1, 11, dtype=np.uint16).reshape(5, 2, 1, 1)
    for day, image in enumerate([FIRST, SHIFTED]):
        tifffile.imwrite(save_all(Path("days"), []) / f"{day}.tif", gains * image, photometric="minisblack", **how)
    channel = ("--channel", 1) if how["metadata"] else ()
    assert congeal_command("register", "days", *channel, "-o", "out").exit_code == 0
    assert congeal_command("apply", "out", "days", "-o", "again").exit_code == 0
    for out in "out", "again":
        written = tifffile.imread(f"{out}/images/1.tif")
        assert written.shape == tifffile.imread("days/1.tif").shape
        np.testing.assert_allclose(
            (written.reshape(5, 2, 100, 120) / gains)[..., 8:], (0 * gains + FIRST)[..., 8:], atol=2
        )


def test_label_values_are_those_stored():
    Image.fromarray(SHIFTED).save("a.png")
    congeal_command("register", "reference.png", "a.png", "--transform", "translation", "-o", "run")
    labels = SHIFTED // 64
    expected = np.pad(labels[:, :-4], [(0, 0), (4, 0)])
    tifffile.imwrite("a.tif", labels, photometric="miniswhite")
    Path("a.pgm").write_bytes(b"P5 120 100 3\n" + labels.tobytes())
    for name in "a.tif", "a.pgm":
        congeal_command("apply", "run", name, "--labels", "-o", f"from-{name}")
    np.testing.assert_array_equal(tifffile.imread("from-a.tif/images/a.tif"), expected)
    assert Path("from-a.pgm/images/a.pgm").read_bytes() == b"P5\n120 100\n3\n" + expected.tobytes()


def test_a_stack_of_labels_keeps_its_values():
    tifffile.imwrite("a.tif", np.array([FIRST, SHIFTED]))
    congeal_command("register", "a.tif", "-o", "run")
    tifffile.imwrite("labels.tif", np.array([FIRST, SHIFTED]) // 64, photometric="miniswhite")
    congeal_command("apply", "run", "labels.tif", "--labels", "-o", "out")
    expected = np.pad(SHIFTED[:, :-4] // 64, [(0, 0), (4, 0)])
    np.testing.assert_array_equal(tifffile.imread("out/images/labels.tif")[1], expected)


def test_measurements_keep_their_scale():
    tifffile.imwrite("a.tif", SHIFTED, photometric="miniswhite")
    np.testing.assert_allclose(tifffile.imread(registered("a.tif"))[:, 8:], FIRST[:, 8:], atol=2)
    Path("a.pgm").write_bytes(b"P5 120 100 4095\n" + (SHIFTED * np.uint16(16)).astype(">u2").tobytes())
    header, content = b"P5\n120 100\n4095\n", registered("a.pgm", "--overwrite").read_bytes()
    values = np.frombuffer(content.removeprefix(header), ">u2").reshape(100, 120)
    np.testing.assert_allclose(values[:, 8:] / 16, FIRST[:, 8:], atol=2)


def test_an_imagej_file_of_deep_colour_is_written():
    pixels = np.dstack([SHIFTED * np.uint16(9)] * 3)
    tifffile.imwrite("a.tif", pixels, photometric="rgb", description="ImageJ=1.54f\nunit=um\n", metadata=None)
    with tifffile.TiffFile(registered("a.tif")) as file:
        assert (file.imagej_metadata["unit"], file.series[0].shape) == ("um", pixels.shape)


def test_an_imagej_stack_past_the_size_of_a_classic_tiff_keeps_its_description(monkeypatch):
    monkeypatch.setattr("congeal.io.formats.tiff.writing._CLASSIC_BYTES", 100)
    tifffile.imwrite("a.tif", np.array([FIRST, SHIFTED]), imagej=True, metadata={"axes": "TYX", "finterval": 2.5})
    congeal_command("register", "a.tif", "-o", "out")
    assert tifffile.tiffcomment("out/images/a.tif") == tifffile.tiffcomment("a.tif")


def test_a_pgms_brightness_survives_another_format_and_a_white_fill():
    Path("a.pgm").write_bytes(b"P5 120 100 63\n" + (SHIFTED // 4).tobytes())
    for options in ("--format", "png"), ("--fill", 255):
        with Image.open(registered("a.pgm", "--overwrite", *options)) as image:
            np.testing.assert_allclose(np.asarray(image)[:, 8:], FIRST[:, 8:], atol=8)


def test_no_resolution_is_made_up():
    Image.fromarray(ZOOMED).save("a.tif")
    with Image.open(registered("a.tif", "--format", "png")) as image:
        assert "dpi" not in image.info


@pytest.mark.parametrize("dialect", ["imagej", "ome"])
def test_one_plane_with_its_stacks_description_is_an_image(dialect):
    tifffile.imwrite("stack.tif", np.array([FIRST] * 6), metadata={"axes": "ZYX"}, **{dialect: True})
    tifffile.imwrite("a.tif", SHIFTED, description=tifffile.tiffcomment("stack.tif"), metadata=None)
    np.testing.assert_allclose(tifffile.imread(registered("a.tif"))[:, 8:], FIRST[:, 8:], atol=2)


@pytest.mark.parametrize(
    ("pixels", "how"),
    [
        (np.array([np.dstack([SHIFTED] * 4) // 2] * 2), {"photometric": "separated", "metadata": {"axes": "ZYXS"}}),
        (SHIFTED, {"description": "mine"}),
        (SHIFTED, {"ome": True, "colormap": np.tile(np.arange(256, dtype=np.uint16) * 257, (3, 1))}),
    ],
)
def test_a_tiff_keeps_its_kind_of_pixel(pixels, how):
    tifffile.imwrite("a.tif", pixels, **how)
    with tifffile.TiffFile("a.tif") as ours, tifffile.TiffFile(registered("a.tif")) as theirs:
        facts = [
            (each.series[0].shape, each.pages.first.photometric, each.pages.first.description[:4])
            for each in (ours, theirs)
        ]
    assert facts[0] == facts[1]


def registered_to_itself(path):
    assert (
        congeal_command("register", path, path, "--transform", "translation", "-o", path.parent / "out").exit_code == 0
    )
    return tifffile.TiffFile(path.parent / "out/images" / path.name)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_an_imagej_lookup_table_is_kept_at_every_depth(tmp_path, dtype):
    table = (np.arange(256) * np.array([[257], [0], [100]])).astype(np.uint16)
    tags = {"description": "ImageJ=1.54f\n", "metadata": None, "extratags": [(320, "H", 768, table.ravel(), False)]}
    tifffile.imwrite(path := tmp_path / "a.tif", clouds(0).astype(dtype), **tags)
    with registered_to_itself(path) as file:
        np.testing.assert_array_equal(file.pages.first.colormap, table)


def test_imagejs_deep_rgb_keeps_its_three_channels(tmp_path):
    pixels = np.dstack([clouds(seed) for seed in range(3)]).astype(np.uint16)
    description = "ImageJ=1.54f\nchannels=3\nmode=composite\n"
    tifffile.imwrite(path := tmp_path / "a.tif", pixels, photometric="rgb", description=description, metadata=None)
    with registered_to_itself(path) as file:
        assert file.pages.first.description == description.strip()
