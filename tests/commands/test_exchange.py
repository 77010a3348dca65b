"""What other programs find in an output: GDAL through rasterio, ome-types, yaozarrs, OpenCV and Pillow."""

import io
import json
import struct
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import ome_types
import pytest
import rasterio
import tifffile
import yaozarrs
import zarr
from drawn import clouds, congeal_command, records_of, refusal
from PIL import Image, PngImagePlugin
from PIL.ExifTags import GPS, IFD, Base
from rasterio import Affine
from specimens import write_ome

import congeal

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")  # rasterio's own.

WIDE = clouds(0, (160, 96))
FIRST, SECOND = WIDE[:, :120], WIDE[:, 6:126]
GRID = Affine(10, 0, 500_000, 0, -10, 5e6)
XMP = b"""<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:c="http://example.org/camera/" xmlns:tiff="http://ns.adobe.com/tiff/1.0/" c:GpsLatitude="SECRET"
tiff:ImageWidth="6"><c:BandName>Red edge</c:BandName><c:SerialNumber>SECRET</c:SerialNumber></rdf:Description>
</rdf:RDF></x:xmpmeta>"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(FIRST).save("reference.png")


def registered(*words, transform="translation"):
    """The output of the last input, and its record's note."""
    result = congeal_command("register", *words, "--transform", transform, "--overwrite", "-o", "out")
    assert result.exit_code == 0, result.output
    record = records_of(Path("out"))[-1]
    return Path("out/images", record.get("output", record["file"])), record.get("note", "")


def write_raster(name, pixels, transform, driver="GTiff", point=False, **options):
    size = {"width": 120, "height": 96, "count": len(pixels), "dtype": pixels.dtype}
    with rasterio.open(name, "w", driver, crs="EPSG:32633", transform=transform, **size, **options) as file:
        file.write(pixels)
        file.descriptions, file.scales = [f"band <{k}>" for k in range(len(pixels))], [0.5] * len(pixels)
        file.update_tags(1, STATISTICS_MEAN=7)
        file.update_tags(**{"AREA_OR_POINT": "Point"} if point else {})
    return name


def six_bands(image):
    return np.array([image * np.uint16(k) for k in range(1, 7)])


@pytest.mark.parametrize("options", [{}, {"interleave": "band"}, {"point": True}, {"driver": "COG", "blocksize": 64}])
@pytest.mark.parametrize("grid", [GRID, GRID @ Affine.rotation(30)])
def test_a_geotiff_lies_where_its_reference_does_with_all_its_bands(options, grid):
    write_raster("a.tif", six_bands(FIRST), grid, **options), write_raster("b.tif", six_bands(SECOND), GRID, **options)
    with rasterio.open(registered("a.tif", "b.tif", transform="homography")[0]) as file:
        assert file.transform.almost_equals(grid) and file.crs == "EPSG:32633"
        assert (file.descriptions[5], file.scales, file.tags(1)) == ("band <5>", (0.5,) * 6, {})
        assert np.abs(file.read()[:, 4:-4, 10:-4] / six_bands(FIRST)[:, 4:-4, 10:-4].clip(1) - 1).mean() < 0.01


@pytest.mark.parametrize("overviews", [[], [2]])
def test_gdals_internal_mask_moves_with_its_raster(overviews):
    shown = np.full(SECOND.shape, 255, np.uint8)
    shown[20:40, 30:50] = 0
    layout = {"width": 120, "height": 96, "count": 1, "dtype": "uint8", "transform": GRID, "tiled": True}
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasterio.open("b.tif", "w", **layout) as raster:
        raster.write(SECOND & shown, 1)
        raster.write_mask(shown)
        raster.build_overviews(overviews)
    output, note = registered("reference.png", "b.tif")
    with rasterio.open(output) as raster:
        assert ((raster.dataset_mask() > 127) == np.roll(shown > 0, 6, axis=1))[:, 6:].all() and not note


def test_a_wider_canvas_and_a_later_apply_keep_the_place_on_the_map():
    write_raster("a.tif", SECOND[None], GRID), write_raster("b.tif", FIRST[None], GRID)
    output, _ = registered("a.tif", "b.tif", "--canvas", "union", "--valid-masks")
    congeal_command("apply", "out", "b.tif", "-o", "again")
    congeal.register("a.tif", "b.tif", transform="translation", canvas="union").save("saved.tif")
    for path in output, "out/reference/a.tif", "out/valid/b.tif.png", "again/images/b.tif", "saved.tif":
        with rasterio.open(path) as file:
            assert file.transform.almost_equals(GRID @ Affine.translation(-6, 0)) and file.crs == "EPSG:32633"


def test_without_a_reference_on_the_map_a_raster_keeps_its_own_ground():
    write_raster("b.tif", SECOND[None], GRID)
    with rasterio.open(registered("reference.png", "b.tif")[0]) as file:
        assert file.transform.almost_equals(GRID @ Affine.translation(-6, 0), 0.2)
    assert "position on the map" in registered("reference.png", "b.tif", transform="homography")[1]


def test_gdals_sidecars_are_corrected_and_others_are_named():
    write_raster("a.png", FIRST[None], GRID, "PNG", worldfile=True)
    write_raster("b.png", SECOND[None], GRID @ Affine.translation(9, 9), "PNG", worldfile=True)
    Path("b.json").write_text("{}")
    output, note = registered("a.png", "b.png")
    with rasterio.open(output) as file:
        assert file.transform.almost_equals(GRID) and (file.crs, file.scales) == ("EPSG:32633", (0.5,))
    assert "sidecar file (.json)" in note


def private_files():
    exif = Image.Exif()
    exif[Base.Model], exif[IFD.GPSInfo] = "Camera", {GPS.GPSMapDatum: "SECRET"}
    exif[IFD.Exif] = {Base.BodySerialNumber: "SECRET", Base.MakerNote: b"SECRET", Base.LensModel: "Lens"}
    (texts := PngImagePlugin.PngInfo()).add_text("Comment", "Gain: 2\nSerial No: SECRET")
    texts.add_itxt("XML:com.adobe.xmp", XMP.decode())
    for name in "a.jpg", "a.webp", "a.png":
        Image.fromarray(SECOND).save(name, exif=exif.tobytes(), xmp=XMP, pnginfo=texts, quality=95)
    Image.fromarray(SECOND).save("a.tif", exif=exif.tobytes())
    tifffile.imwrite("b.tif", SECOND, metadata=None, extratags=[(700, "B", len(XMP), XMP)])
    tifffile.imwrite("c.tif", SECOND, imagej=True, metadata={"Info": " Detector|SerialNumber #1 = SECRET\n Gain = 2"})
    tifffile.imwrite("d.tif", SECOND, metadata={"stage": {"gps": "SECRET"}})
    tifffile.imwrite("e.tif", SECOND, metadata=None, description='{"CameraSerial": "SECRET", "gain": 2}')
    xml = tifffile.tiffcomment(write_ome("f.ome.tif", SECOND, "YX"))
    instrument = '<Instrument ID="Instrument:0"><Detector ID="Detector:0" SerialNumber="SECRET"/></Instrument><Image '
    tifffile.tiffcomment("f.ome.tif", xml.replace("<Image ", instrument))
    return "a.jpg", "a.webp", "a.png", "a.tif", "b.tif", "c.tif", "d.tif", "e.tif", "f.ome.tif"


@pytest.mark.parametrize("options", [(), ("--keep-location",)])
def test_positions_and_serial_numbers_are_written_only_on_request(options):
    for name in private_files():
        output, note = registered("reference.png", name, *options)
        assert (b"SECRET" in output.read_bytes().replace(b"\0", b"")) == bool(options) != ("--keep-location" in note), (
            name
        )
    assert json.loads(tifffile.tiffcomment(registered("reference.png", "e.tif")[0]))["gain"] == 2


@pytest.mark.parametrize("format", ["same", "png", "tiff"])
def test_the_other_tags_are_kept_in_every_format_that_has_them(format):
    private_files()
    with Image.open(registered("reference.png", "a.jpg", "--format", format)[0]) as image:
        image.load()
        assert image.getexif().get_ifd(IFD.Exif) == {Base.LensModel: "Lens"}
        assert b"<c:BandName>Red edge<" in image.info["xmp"] and b"ImageWidth" not in image.info["xmp"]


def test_an_electron_microscopes_pixel_size_follows_the_zoom():
    text = "[User]\r\nDate=01/01/2026\r\n[Scan]\r\nPixelWidth=5e-09\r\nPixelHeight=5e-09\r\n"
    tifffile.imwrite("a.tif", cv2.resize(SECOND, None, fx=2, fy=2), metadata=None, extratags=[(34682, "s", 0, text)])
    with Image.open(registered("reference.png", "a.tif", transform="similarity")[0]) as image:
        assert float(image.tag_v2[34682].partition("PixelWidth=")[2].split()[0]) == pytest.approx(1e-8, rel=2e-3)
        assert float(image.tag_v2[Base.XResolution]) == pytest.approx(1e6, rel=2e-3)


@pytest.mark.parametrize(("name", "encoded", "gain"), [
    ("a.jp2", lambda pixels: imagecodecs.jpeg2k_encode(pixels, level=0, codecformat="jp2", bitspersample=12), 1),
    ("a.avif", lambda pixels: imagecodecs.avif_encode(pixels, level=100, bitspersample=12), 65535 / 4095),
])  # fmt: skip
def test_deep_colour_stays_deep(name, encoded, gain):
    Path(name).write_bytes(encoded(pixels := np.dstack([FIRST * np.uint16(15) + k for k in range(3)])))
    written = cv2.imread(str(registered("reference.png", name, "--max-shift", 0)[0]), cv2.IMREAD_UNCHANGED)
    assert np.abs(written[..., ::-1] / gain - pixels).max() < 0.6


def test_a_png_keeps_its_gamma_and_its_texts():
    (texts := PngImagePlugin.PngInfo()).add(b"gAMA", struct.pack(">I", 100_000))
    texts.add_text("Title", "Probe é")
    Image.fromarray(SECOND).save("a.png", pnginfo=texts)
    with Image.open(io.BytesIO(registered("reference.png", "a.png")[0].read_bytes())) as image:
        assert (image.info["gamma"], image.info["Title"]) == (1, "Probe é")


def test_a_strip_past_32000_pixels_stays_a_png():
    noise = cv2.GaussianBlur(np.random.default_rng(0).normal(size=(104, 33_020)), (0, 0), 3)
    strip = (128 + 400 * noise).clip(0, 255).astype(np.uint8)
    cv2.imwrite("a.png", strip[:96, :33_000]), cv2.imwrite("b.png", strip[4:100, 13:33_013])
    assert (
        np.abs(cv2.imread(str(registered("a.png", "b.png")[0]), 0)[8:, 20:] - strip[8:96, 20:33_000].astype(int)).max()
        < 4
    )


def test_what_cannot_be_kept_is_named_in_the_summary():
    roi = struct.pack(">4shBBhhhh", b"Iout", 228, 1, 0, 20, 20, 60, 60).ljust(128, b"\0")
    tifffile.imwrite("a.tif", SECOND, imagej=True, metadata={"Overlays": [roi], "Info": "40x"})
    result = congeal_command("register", "reference.png", "a.tif", "--format", "png", "-o", "out")
    assert "lacks these parts of the input: ROIs and overlays, descriptions." in result.stdout


def write_zarr(group, pixels, start=(0, 2500, 7000), step=0.3, unit="micrometer", name="cells"):
    group.create_array("0", data=pixels, dimension_names=list("tyx") if group.metadata.zarr_format == 3 else None)
    axes = [
        {"name": "t", "type": "time"},
        *({"name": each, "type": "space"} | ({"unit": unit} if unit else {}) for each in "yx"),
    ]
    place = [{"type": "scale", "scale": [30, step, step]}, {"type": "translation", "translation": list(start)}]
    set_ome(
        group,
        multiscales=[{"name": name, "axes": axes, "datasets": [{"path": "0", "coordinateTransformations": place}]}],
    )


def set_ome(group, **values):
    modern = group.metadata.zarr_format == 3
    group.attrs.update({"ome": group.attrs.get("ome", {}) | values | {"version": "0.5"}} if modern else values)


def first_level(path):
    """The scale and the translation of a valid OME-Zarr image."""
    yaozarrs.validate_zarr_store(str(path))
    scale, translation = (
        yaozarrs.open_group(str(path)).ome_metadata().multiscales[0].datasets[0].coordinateTransformations
    )
    return [*scale.scale, *translation.translation]


@pytest.mark.filterwarnings("ignore::UserWarning")  # yaozarrs, on what the specification only recommends.
@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("unit", ["micrometer", "millimeter", None])
def test_an_ome_zarr_keeps_its_place_and_its_labels_move_along(zarr_format, unit):
    frames = np.array([SECOND, FIRST])
    write_zarr(root := zarr.open_group("a.zarr", zarr_format=zarr_format), frames, unit=unit)
    set_ome(labels := root.create_group("labels"), labels=["cells", "coarse"])
    for name, step in ("cells", 1), ("coarse", 2):
        write_zarr(group := labels.create_group(name), frames[:, ::step, ::step] // 86 * 50, step=0.3 * step, unit=unit)
        set_ome(group, **{"image-label": {"colors": [{"label-value": 50, "rgba": [1, 2, 3, 255]}]}})
    output, note = registered("a.zarr", "--reference-frame", 0, "--canvas", "union")
    assert first_level(output) == pytest.approx([30, 0.3, 0.3, 0, 2500, 7000 - 6 * 0.3]) and not note
    assert first_level(output / "labels/coarse")[:3] == pytest.approx([30, 0.6, 0.6])
    for name, step in ("cells", 1), ("coarse", 2):
        moved = zarr.open_array(output / f"labels/{name}/0")[:]
        assert np.array_equal(moved[0, :, 6 // step :], SECOND[::step, ::step] // 86 * 50)
        assert np.array_equal(moved[1, :, : 120 // step], FIRST[::step, ::step] // 86 * 50)
    assert "label images" in registered("a.zarr", "--format", "tiff")[1]


def test_a_collection_loses_its_label_and_has_its_ome_xml():
    (root := zarr.open_group("a.zarr", zarr_format=2)).attrs["bioformats2raw.layout"] = 3
    for number, name in enumerate(["left", "label image", "right"]):
        write_zarr(root.create_group(str(number)), np.array([FIRST, SECOND]), name=name)
    output, note = registered("a.zarr")
    images = ome_types.from_xml((output / "OME/METADATA.ome.xml").read_text("utf-8")).images
    assert [each.name for each in images] == ["left", "right"] and "label and macro images" in note
    assert sorted(zarr.open_group(output).group_keys()) == ["0", "1", "OME"]


def test_a_round_takes_the_stage_position_of_its_reference():
    for name, pixels, x in ("a.ome.tif", FIRST, 100), ("b.ome.tif", SECOND, 250):
        write_ome(
            name,
            pixels,
            "YX",
            Plane={"PositionX": [x], "PositionY": [-40], "PositionXUnit": ["µm"], "PositionYUnit": ["µm"]},
        )
    (plane,) = ome_types.from_tiff(registered("a.ome.tif", "b.ome.tif")[0]).images[0].pixels.planes
    assert (plane.position_x, plane.position_y) == (100, -40)


def test_one_position_of_a_dataset_in_several_files_keeps_its_own_description():
    images = ""
    for number in range(2):
        pages = "".join(
            f'<TiffData FirstT="{t}" FirstC="{c}" IFD="{2 * c + t}">'
            f'<UUID FileName="p{number}.ome.tif">urn:uuid:{number}</UUID></TiffData>'
            for t, c in np.ndindex(2, 2)
        )
        sizes = 'SizeX="120" SizeY="96" SizeZ="1" SizeC="2" SizeT="2" PhysicalSizeX="0.65" PhysicalSizeY="0.65"'
        channels = '<Channel ID="Channel:0" Name="DAPI"/><Channel ID="Channel:1" Name="GFP"/>'
        pixels = f'<Pixels ID="Pixels:{number}" DimensionOrder="XYCZT" Type="uint8" {sizes}>{channels}{pages}</Pixels>'
        images += f'<Image ID="Image:{number}" Name="Pos{number}">{pixels}</Image>'
    xml = f'<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06">{images}</OME>'
    pages = np.array([FIRST, SECOND, FIRST // 2, SECOND // 2])
    tifffile.imwrite("p1.ome.tif", pages, photometric="minisblack", description=xml, metadata=None)
    output, _ = registered("p1.ome.tif", "--reference-frame", 0)
    (image,) = ome_types.from_tiff(output).images
    assert (image.name, image.pixels.physical_size_x, image.pixels.channels[1].name) == ("Pos1", 0.65, "GFP")
    assert np.array_equal(tifffile.imread(output)[0], [FIRST, FIRST // 2])


def test_a_mixed_folder_skips_nothing_in_silence():
    Path("set").mkdir()
    Image.fromarray(SECOND).save("set/a.png"), Image.fromarray(FIRST).save("set/b.png"), Path("set/d.lif").touch()
    write_zarr(zarr.open_group("set/c.zarr", zarr_format=2), SECOND[None])
    result = congeal_command("register", "reference.png", "set", "-o", "out")
    assert [each["file"] for each in records_of(Path("out"))] == ["a.png", "b.png", "c.zarr"]
    assert "Skipped d.lif" in result.stderr
    assert "Skipped c.zarr" in congeal_command("register", "set", "-o", "frames").stderr


def test_a_header_that_claims_too_many_time_points_is_refused():
    write_zarr(zarr.open_group("a.zarr", zarr_format=2), FIRST[None])
    zarr.open_array("a.zarr/0").resize((10**9, 96, 120))
    assert "past the limit of 1,000,000" in refusal(congeal_command("register", "a.zarr", "-o", "out"))
