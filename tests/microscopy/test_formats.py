"""OME-Zarr, CZI and ND2. The inputs are written here by other libraries, after their specifications."""

import json
import sys
from types import SimpleNamespace

import nd2
import numcodecs
import numpy as np
import ome_types
import pytest
import tifffile
import zarr
from drawn import congeal_command, records_of, refusal
from pylibCZIrw import czi
from specimens import DRIFTS, gap, nuclei, shifts_in, time_lapse, write_ome

AXES = [{"name": "t", "type": "time", "unit": "minute"}, {"name": "c", "type": "channel"}]
AXES += [{"name": name, "type": "space", "unit": "nanometer"} for name in "zyx"]


def two_channels(drifts=DRIFTS):
    """(T, C, Z, Y, X). Only the second channel moves."""
    return np.stack([time_lapse(0 * drifts, seed=1), time_lapse(drifts)], axis=1)


def write_image(group, pixels):
    group.create_array("0", data=pixels, chunks=(1, 1, 1, 72, 80))
    datasets = [{"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [2, 1, 1500, 250, 250]}]}]
    own = {"multiscales": [{"axes": AXES, "datasets": datasets}]}
    own["omero"] = {"channels": [{"label": "wall", "color": "FF0000"}, {"label": "H2B", "color": "00FF00"}]}
    group.attrs.update(own if group.metadata.zarr_format == 2 else {"ome": own | {"version": "0.5"}})


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_ome_zarr_keeps_its_version_axes_and_calibration(tmp_path, zarr_format):
    write_image(zarr.open_group(tmp_path / "in.zarr", zarr_format=zarr_format), two_channels())
    words = "register", tmp_path / "in.zarr", "--z-drift", "--channel", "H2B", "-o", tmp_path / "out"
    assert congeal_command(*words).exit_code == 0
    assert shifts_in(records_of(tmp_path / "out")) == pytest.approx(DRIFTS, abs=0.03)
    output = zarr.open_group(tmp_path / "out/images/in.zarr", mode="r")
    assert (output.metadata.zarr_format, gap(output["0"][:, 1], nuclei()) < 0.02) == (zarr_format, True)
    own = output.attrs.get("ome", output.attrs)
    (scales,) = own["multiscales"]
    assert [(each["name"], each.get("unit")) for each in scales["axes"]][:3] == [
        ("t", "minute"), ("c", None), ("z", "nanometer")
    ]  # fmt: skip
    assert scales["datasets"][0]["coordinateTransformations"][0]["scale"] == pytest.approx([2, 1, 1500, 250, 250])
    assert [each["label"] for each in own["omero"]["channels"]] == ["wall", "H2B"]


def test_a_tiff_becomes_ome_zarr_whose_chunks_open_without_zarr(tmp_path):
    path = write_ome(tmp_path / "in.tif", time_lapse(), "TZYX")
    assert congeal_command("register", path, "--z-drift", "--format", "zarr", "-o", tmp_path / "out").exit_code == 0
    level = tmp_path / "out/images/in.tif.ome.zarr/0"
    header = json.loads((level / ".zarray").read_text())
    assert (header["shape"], header["dimension_separator"]) == ([4, 1, 12, 72, 80], "/")
    chunk = numcodecs.get_codec(header["compressor"]).decode((level / "2/0/6/0/0").read_bytes())
    assert gap(np.frombuffer(chunk, header["dtype"]).reshape(72, 80), nuclei()[6]) < 0.02


def test_every_well_of_a_plate_is_kept(tmp_path):
    plate = zarr.open_group(tmp_path / "in.zarr", zarr_format=2)
    plate.attrs["plate"] = {"wells": [{"path": "A/1"}, {"path": "B/2"}]}
    for well, sign in ("A/1", 1), ("B/2", -1):
        plate.require_group(well).attrs["well"] = {"images": [{"path": "0"}]}
        write_image(plate.require_group(f"{well}/0"), two_channels(sign * DRIFTS[:2]))
    result = congeal_command("register", tmp_path / "in.zarr", "--channel", "1", "--z-drift", "-o", tmp_path / "out")
    assert result.exit_code == 0
    output = zarr.open_group(tmp_path / "out/images/in.zarr", mode="r")
    assert output.attrs["plate"] == plate.attrs["plate"]
    assert max(gap(output[f"{well}/0/0"][:, 1], nuclei()) for well in ("A/1", "B/2")) < 0.02


def test_a_damaged_chunk_is_named_and_nothing_is_written(tmp_path):
    write_image(zarr.open_group(tmp_path / "in.zarr", zarr_format=2), two_channels())
    (chunk := tmp_path / "in.zarr/0/2.1.3.0.0").write_bytes(chunk.read_bytes()[:100])
    assert "frame 2" in refusal(congeal_command("register", tmp_path / "in.zarr", "-o", tmp_path / "out"))
    assert not list(tmp_path.glob("out/images/*"))


@pytest.fixture
def scenes(tmp_path):
    with czi.create_czi(str(tmp_path / "in.czi")) as file:
        for scene, sign in enumerate((1, -1)):
            pixels = two_channels(sign * DRIFTS[:2])
            for time, channel, z in np.ndindex(pixels.shape[:3]):
                plane = {"T": time, "C": channel, "Z": z}
                file.write(pixels[time, channel, z, ..., None], (scene * 500, 30), plane, scene=scene)
        file.write_metadata(channel_names={0: "wall", 1: "H2B"}, scale_x=2e-7, scale_y=2e-7, scale_z=1e-6)
    return tmp_path / "in.czi"


def test_each_scene_of_a_czi_comes_out_with_its_channels_and_calibration(scenes, tmp_path):
    assert congeal_command("register", scenes, "--z-drift", "--channel", "h2b", "-o", tmp_path / "out").exit_code == 0
    assert shifts_in(records_of(tmp_path / "out")) == pytest.approx(np.r_[DRIFTS[:2], -DRIFTS[:2]], abs=0.03)
    output = tmp_path / "out/images/in.czi.ome.tif"
    _, second = (each.pixels for each in ome_types.from_tiff(output).images)
    assert (second.physical_size_x, second.physical_size_z) == pytest.approx((0.2, 1))
    assert [each.name for each in second.channels] == ["wall", "H2B"]
    assert gap(tifffile.imread(output, series=1)[:, 1], nuclei()) < 0.02


@pytest.mark.parametrize("suffix", [".czi", ".nd2"])
def test_a_vendors_file_that_was_cut_short_is_named(scenes, tmp_path, suffix):
    start = scenes.read_bytes()[:200_000] if suffix == ".czi" else bytes.fromhex("dacebe0a") + bytes(60)
    (cut := tmp_path / f"cut{suffix}").write_bytes(start)
    assert "cut short" in refusal(congeal_command("register", cut, "-o", tmp_path / "out"))


class StandInNd2:
    """No library writes ND2. This answers as the nd2 package does for two positions of a time-lapse."""

    def __init__(self, path):
        self.pixels = np.stack([two_channels(sign * DRIFTS[:2]).swapaxes(1, 2) for sign in (1, -1)], axis=1)
        self.sizes, self.dtype = dict(zip("TPZCYX", self.pixels.shape, strict=True)), self.pixels.dtype
        volume = SimpleNamespace(axesCalibrated=(True,) * 3)
        optics = SimpleNamespace(objectiveName="Plan", objectiveMagnification=20, objectiveNumericalAperture=0.8)
        light = {"color": (0, 255, 0, 1), "excitationLambdaNm": 488, "emissionLambdaNm": 525}
        channels = (SimpleNamespace(name=name, **light) for name in ("wall", "H2B"))
        listed = [SimpleNamespace(channel=each, volume=volume, microscope=optics) for each in channels]
        self.metadata, self.attributes = (
            SimpleNamespace(channels=listed),
            SimpleNamespace(bitsPerComponentSignificant=12),
        )
        self.is_legacy, self.rois, self.binary_data = False, {}, None
        points = SimpleNamespace(points=[SimpleNamespace(name=name) for name in ("left", "right")])
        self.experiment = [SimpleNamespace(type="XYPosLoop", parameters=points)]

    def voxel_size(self):
        return 0.3, 0.3, 2.0

    def frame_metadata(self, number):
        """A frame is taken every half second, and the positions lie 700 micrometres apart."""
        time = SimpleNamespace(relativeTimeMs=500 * number, absoluteJulianDayNumber=2_460_000.5)
        stage = SimpleNamespace(stagePositionUm=SimpleNamespace(x=700 * (number // 12 % 2), y=0, z=0))
        return SimpleNamespace(channels=[SimpleNamespace(time=time, position=stage)])

    def read_frame(self, number):
        return self.pixels.reshape(-1, *self.pixels.shape[3:])[number]

    def close(self):
        pass


def test_a_czi_may_count_its_time_points_and_channels_from_any_number(tmp_path):
    with czi.create_czi(str(tmp_path / "in.czi")) as file:
        for time, frame in enumerate(time_lapse()[:, 6]):
            file.write(frame[..., None], plane={"T": time + 2, "C": 1})
    congeal_command("register", tmp_path / "in.czi", "--reference-frame", 0, "-o", tmp_path / "out")
    written = tifffile.imread(tmp_path / "out/images/in.czi.ome.tif")
    assert len(written) == 4 and np.array_equal(written[0], time_lapse()[0, 6])


def test_the_loops_of_an_nd2_become_positions_time_points_and_planes(tmp_path, monkeypatch):
    monkeypatch.setattr(nd2, "ND2File", StandInNd2)
    (path := tmp_path / "in.nd2").write_bytes(b"ND2")
    assert congeal_command("register", path, "--z-drift", "--channel", "H2B", "-o", tmp_path / "out").exit_code == 0
    assert shifts_in(records_of(tmp_path / "out")) == pytest.approx(np.r_[DRIFTS[:2], -DRIFTS[:2]], abs=0.03)
    images = ome_types.from_tiff(tmp_path / "out/images/in.nd2.ome.tif").images
    assert [(each.name, each.pixels.physical_size_z) for each in images] == [("left", 2), ("right", 2)]
    pixels = images[1].pixels
    assert (pixels.time_increment, pixels.significant_bits, pixels.channels[1].emission_wavelength) == (12, 12, 525)
    assert (pixels.planes[-1].delta_t, pixels.planes[-1].position_x) == (18, 700)


@pytest.mark.parametrize(
    ("name", "package", "module", "extra"),
    [("in.nd2", "nd2", "formats.nd2", "microscopy"), ("in.mp4", "av", "formats.video.", "video")],
)
def test_a_missing_extra_gives_the_line_that_installs_it(tmp_path, monkeypatch, name, package, module, extra):
    for loaded in [each for each in sys.modules if each.startswith(f"congeal.io.{module}")]:
        monkeypatch.delitem(sys.modules, loaded)
    monkeypatch.setitem(sys.modules, package, None)
    (tmp_path / name).write_bytes(b"anything")
    line = refusal(congeal_command("register", tmp_path / name, "-o", tmp_path / "out"))
    assert f'pip install "congeal[{extra}]"' in line
