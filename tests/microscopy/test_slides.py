import signal

import cv2
import numpy as np
import openslide
import pytest
import tifffile
from drawn import congeal_command, move, records_of, refusal
from processes import posix_only, running, wait_for
from scenes import about_centre, miss
from scipy import ndimage

SIZE = 33_000, 520  # Longer than an ordinary image may be.


def tissue(size, seed=0):
    """Texture at three scales, so that an overview and a tile both have something to match."""
    rng = np.random.default_rng(seed)
    coarse = (rng.standard_normal((size[1] // step + 2, size[0] // step + 2), np.float32) for step in (4, 16, 64))
    return (128 + 22 * sum(cv2.resize(each, size, interpolation=cv2.INTER_CUBIC) for each in coarse)).clip(0, 255)


def write_pyramid(path, pixels):
    with tifffile.TiffWriter(path, ome=True) as file:
        options = {"tile": (256, 256), "photometric": "minisblack"}
        file.write(pixels, subifds=1, metadata={"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25}, **options)
        file.write(cv2.resize(pixels, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA), subfiletype=1, **options)
    return path


@pytest.fixture(scope="module")
def strips(tmp_path_factory):
    """The second begins 37 pixels further right, and 11 further down."""
    folder, whole = tmp_path_factory.mktemp("strips"), tissue((SIZE[0] + 37, SIZE[1] + 11)).astype(np.uint8)
    return write_pyramid(folder / "a.ome.tif", whole[:-11, :-37]), write_pyramid(folder / "b.ome.tif", whole[11:, 37:])


@posix_only
def test_a_long_strip_is_written_as_a_pyramid_and_a_killed_run_leaves_none_half_written(strips, tmp_path):
    out = tmp_path / "out"
    words = "register", *strips, "--transform", "rigid", "-o", out
    with running("-m", "congeal", *words) as process:
        wait_for(lambda: any(path.stat().st_size > 2**20 for path in out.glob("images/*")), process)
        process.send_signal(signal.SIGKILL)
        process.wait()
    assert not list(out.glob("images/*.tif"))
    assert congeal_command(*words).exit_code == 0
    assert [path.name for path in (out / "images").iterdir()] == ["b.ome.tif"]
    assert miss(records_of(out)[0]["matrix"], about_centre(shift=(37, 11)), SIZE) < 0.05
    with tifffile.TiffFile(out / "images/b.ome.tif") as file:
        levels = file.series[0].levels
        assert levels[-1].shape[1] <= 512
        full, half = levels[0].asarray(), levels[1].asarray()
    assert np.abs(full.astype(int) - tifffile.imread(strips[0]))[12:, 38:].mean() < 0.3
    assert np.abs(half - full.reshape(260, 2, -1, 2).mean((1, 3))).max() <= 1


def test_a_deformed_slide_is_followed_on_its_tiles(tmp_path, monkeypatch):
    monkeypatch.setattr("congeal.registration.subject._WHOLE_PIXELS", 2**24)
    side = 4200
    flat, steps = tissue((side, side)), np.arange(side, dtype=np.float32)
    x, y = np.meshgrid(steps, steps)
    bent = cv2.remap(flat, x + 20 + 9 * np.sin(y / 500), y + 7 * np.cos(x / 420), cv2.INTER_LINEAR)
    paths = [write_pyramid(tmp_path / f"{name}.tif", each.astype("u1")) for name, each in (("a", flat), ("b", bent))]
    assert congeal_command("register", *paths, "--transform", "nonrigid", "-o", tmp_path / "out").exit_code == 0
    points = np.random.default_rng(0).uniform(300, side - 300, (50, 2))
    np.savetxt(tmp_path / "spots.csv", points, delimiter=",", header="x,y", comments="")
    congeal_command("apply", tmp_path / "out", tmp_path / "spots.csv", "-o", tmp_path / "moved.csv")
    truth = points + np.c_[20 + 9 * np.sin(points[:, 1] / 500), 7 * np.cos(points[:, 0] / 420)]
    moved = np.loadtxt(tmp_path / "moved.csv", delimiter=",", skiprows=1, encoding="utf-8-sig")
    misses, stated = np.linalg.norm(moved[:, :2] - truth, axis=1), moved[:, 2]
    assert misses.mean() < 0.2 and np.mean(misses < stated) > 0.9 and np.median(stated / misses) < 10
    assert np.abs(tifffile.imread(tmp_path / "out/images/b.tif") - flat)[100:-100, 100:-100].mean() < 2


def test_an_svs_slide_stays_jpeg_and_loses_its_label(tmp_path):
    size, turn = (800, 640), about_centre(8, shift=(12, -7), size=(800, 640))
    colour = np.dstack([tissue(size, seed) for seed in range(3)])
    places = move(turn, np.indices(size).reshape(2, -1).T).T[::-1].reshape(2, *size).swapaxes(1, 2)
    turned = np.dstack([ndimage.map_coordinates(colour[..., each], places, cval=240) for each in range(3)])
    for name, pixels in ("a", colour.astype("u1")), ("b", turned.clip(0, 255).astype("u1")):
        with tifffile.TiffWriter(tmp_path / f"{name}.svs") as file:
            aperio = {"description": "Aperio Image Library v1\n800x640 |AppMag = 20|MPP = 0.5", "metadata": None}
            file.write(pixels, tile=(240, 240), compression="jpeg", **aperio)
            file.write(pixels[::8, ::8], **aperio)
            file.write(pixels[:64, :64], subfiletype=1, description="Aperio Image Library v1\nlabel", metadata=None)
    words = "register", tmp_path / "a.svs", tmp_path / "b.svs", "--transform", "rigid", "-o", tmp_path / "out"
    assert congeal_command(*words).exit_code == 0
    assert miss(records_of(tmp_path / "out")[0]["matrix"], turn, size) < 0.05
    with tifffile.TiffFile(output := tmp_path / "out/images/b.svs.ome.tif") as file:
        assert (len(file.series), file.pages.first.compression) == (1, tifffile.COMPRESSION.JPEG)
    with openslide.OpenSlide(output) as slide:
        assert float(slide.properties["tiff.XResolution"]) == pytest.approx(1e4 / 0.5, 1e-3)
        middle = np.array(slide.read_region((200, 200), 0, (300, 200)))[..., :3]
    assert np.abs(middle - colour[200:400, 200:500]).mean() < 8


def test_a_slide_that_was_cut_short_is_named(strips, tmp_path):
    (cut := tmp_path / "cut.ome.tif").write_bytes(strips[0].read_bytes()[:9_000_000])
    assert "cut short" in refusal(congeal_command("register", cut, strips[1], "-o", tmp_path / "out"))


def test_a_slide_past_the_limit_is_refused_from_its_header(tmp_path):
    tifffile.imwrite(path := tmp_path / "vast.tif", np.zeros((256, 256), np.uint8), tile=(256, 256), metadata=None)
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages.first.tags["ImageWidth"].overwrite(1_000_001, dtype=4)
    assert "1,000,000" in refusal(congeal_command("register", path, path, "-o", tmp_path / "out"))
