"""The same pixels get the same answer in every format, on every route, and from the command and from Python."""

import json
from pathlib import Path

import av
import click
import numpy as np
import pytest
import tifffile
import zarr
from drawn import congeal_command, move, records_of, save_all, similarity
from PIL import Image
from scenes import about_centre, eight_bit, faint, marked, miss, scene, view
from specimens import write_positions

import congeal
from congeal.cli.register import register

SIZE = 128, 112
SHIFTS = [(0, 0), (3.5, -2), (6, 4.25), None, (-4, 7), (1, 9.5)]  # None is a frame of another scene.
FRAMES = np.array(
    [eight_bit(view(scene(shift is None), similarity(shift=shift or (0, 0)), SIZE, noise=1)) for shift in SHIFTS]
)
TRANSFORMS = "translation", "rigid", "similarity", "affine", "homography", "nonrigid"


def write_zarr(path, frames):
    group = zarr.open_group(path, zarr_format=2)
    group.create_array("0", data=frames)
    axes = [{"name": "t", "type": "time"}, {"name": "y", "type": "space"}, {"name": "x", "type": "space"}]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1, 1, 1]}]}
    group.attrs["multiscales"] = [{"version": "0.4", "axes": axes, "datasets": [level]}]


def write_video(path, frames):
    with av.open(path, "w") as file:
        video = file.add_stream("ffv1", 10, width=SIZE[0], height=SIZE[1], pix_fmt="gray")
        for frame in [*(av.VideoFrame.from_ndarray(each, "gray") for each in frames), None]:
            file.mux(video.encode(frame))


def tiff(**options):
    return lambda path, frames: tifffile.imwrite(path, frames, photometric="minisblack", **options)


WRITERS = {
    "pngs": save_all,
    "tiffs": lambda path, frames: save_all(path, frames, ".tif"),
    "plain.tif": tiff(metadata=None),
    "shaped.tif": tiff(),
    "tiled.tif": tiff(tile=(32, 32), compression="zlib"),
    "imagej.tif": tiff(imagej=True, metadata={"axes": "TYX"}),
    "a.ome.tif": tiff(metadata={"axes": "TYX"}),
    "a.zarr": write_zarr,
    "a.mkv": write_video,
}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def answers(results):
    return [
        (each.code, each.note, round(each.score, 4), each.transform.matrix.round(4).tolist() if each.ok else None)
        for each in results
    ]


def recorded(*words):
    congeal_command("register", *words, "--transforms-only", "--overwrite", "-o", "out")
    return [
        (each.get("code"), each.get("note"), each["score"], each.get("matrix") and np.round(each["matrix"], 4).tolist())
        for each in records_of(Path("out"))
    ]


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(
    "options",
    [{}, {"transform": "rigid", "canvas": "union", "reference_frame": 1}, {"smooth": 0.5, "frame_rate": 10}],
    ids=["default", "rigid", "smooth"],
)
def test_a_sequence_gets_the_same_answers_in_every_format_and_front_end(name, options):
    WRITERS[name](Path(name), FRAMES)
    expected = answers(congeal.stabilize(FRAMES, **options))
    assert [each[0] is None for each in expected] == [each is not None for each in SHIFTS]
    assert answers(congeal.stabilize(name, **options)) == expected
    assert recorded(name, *(f"--{key.replace('_', '-')}={value}" for key, value in options.items())) == expected


@pytest.mark.parametrize("name", [*list(WRITERS)[2:-1], "a.png", "a.bmp", "a.pgm"])
def test_a_pair_gets_the_same_answer_and_pixels_in_every_format_and_front_end(name):
    write = WRITERS.get(name, lambda path, frames: Image.fromarray(frames[0]).save(path))
    write(Path(f"reference-{name}"), FRAMES[:1])
    write(Path(name), FRAMES[2:3])
    expected, from_files = congeal.register(FRAMES[0], FRAMES[2]), congeal.register(f"reference-{name}", name)
    assert miss(expected.transform.matrix, similarity(shift=SHIFTS[2]), SIZE) < 0.1
    assert recorded(f"reference-{name}", name) == answers([from_files]) == answers([expected])
    np.testing.assert_array_equal(from_files.image, expected.image)
    congeal_command("register", f"reference-{name}", name, "--format", "png", "-o", "drawn")
    from_files.save("saved.tif")
    for pixels in np.array(Image.open(next(Path("drawn/images").iterdir()))), tifffile.imread("saved.tif").squeeze():
        np.testing.assert_array_equal(pixels, expected.image)


def as_pairs(frames, **options):
    return [congeal.register(frames[0], each, **options) for each in frames[1:]]


def as_sequence(frames, **options):
    return congeal.stabilize(frames, reference_frame=0, **options)[1:]


def on_reference(frames, **options):
    return congeal.stabilize(frames[1:], reference=frames[0], **options)


every_route = pytest.mark.parametrize("route", [as_pairs, as_sequence, on_reference])
three_transforms = pytest.mark.parametrize("transform", ["translation", "rigid", "nonrigid"])


@every_route
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_every_transform_places_what_a_shift_places(route, transform):
    for result, shift in zip(route(FRAMES[[0, 1, 2, 4]], transform=transform), [*SHIFTS[1:3], SHIFTS[4]], strict=True):
        assert result.transform.apply([60, 50]) - [60, 50] == pytest.approx(shift, abs=0.1)


@every_route
@three_transforms
def test_unrelated_scenes_behind_a_field_stop_are_rejected(route, transform):
    frames = [marked(view(faint(scene(seed)), size=(160, 160), noise=0.5, seed=seed), "stop") for seed in range(4)]
    assert not any(route(frames, transform=transform))


@every_route
@three_transforms
def test_a_grid_that_moves_most_of_a_period_is_ambiguous(route, transform):
    def grid(points):
        return 128 + 50 * np.cos(points * np.pi / 7).sum(1)

    frames = [view(grid, similarity(shift=(9 * time, 0)), (144, 144), noise=3, seed=time) for time in range(3)]
    assert [each.code for each in route(frames, transform=transform)] == ["ambiguous"] * 2


@every_route
@three_transforms
def test_the_users_limits_hold(route, transform):
    assert [each.ok for each in route(FRAMES[:3], transform=transform, max_shift=5.5)] == [True, False]
    noisy = FRAMES[:3] + np.random.default_rng(0).normal(0, 25, FRAMES[:3].shape)
    assert [each.code for each in route(noisy, transform=transform, min_score=0.999)] == ["low_score"] * 2


def eclipse(time):
    """A Sun with a darker limb, which stands still while the Moon crosses it."""

    def light(points):
        sun, moon = (np.hypot(*(points - centre).T) for centre in ((100, 100), (195 - 7 * time, 112)))
        limb = 1 + np.sqrt((1 - (sun / 66) ** 2).clip(0))
        return 8 + 110 * limb / (1 + np.exp(2 * (sun - 66).clip(-20, 20))) / (1 + np.exp(2 * (68 - moon).clip(-20, 20)))

    return view(light, size=(200, 200), noise=1.5, seed=time)


@every_route
def test_the_moon_is_not_followed_across_the_sun(route):
    placed = [each for each in route([eclipse(time) for time in range(6)], transform="translation") if each.ok]
    assert len(placed) >= 3
    assert np.abs([each.transform.shift for each in placed]).max() < 0.5


@pytest.mark.parametrize("border", [(0, 0), (5, -3)])
def test_the_picture_is_followed_and_not_its_plates_border(border):
    def plate(shift, border):
        picture = view(faint(scene(2)), similarity(shift=shift), (320, 280), noise=1, seed=shift[0] ** 2)
        y, x = np.indices(picture.shape) - np.reshape(border[::-1], (2, 1, 1))
        inward = np.minimum(np.minimum(x, 319 - x), np.minimum(y, 279 - y))
        return np.select([inward < 10, inward < 26], [250, 8], picture)

    result = congeal.register(plate((0, 0), (0, 0)), plate((7, -9), border), transform="translation")
    assert result.transform.shift == pytest.approx((7, -9), abs=0.1)


@pytest.mark.parametrize("transform", ["affine", "nonrigid"])
def test_the_background_is_followed_although_the_foreground_is_larger(transform):
    def picture(behind, ahead):
        def light(points):
            inside = (np.abs(points + ahead - 180) < 135).all(1)
            return np.where(inside, scene(1)(points + ahead), scene(0)(points + behind))

        return view(light, size=(360, 360))

    result = congeal.register(picture((0, 0), (0, 0)), picture((6, -4), (-12, 9)), transform=transform)
    assert result.transform.apply([20, 20]) == pytest.approx([26, 16], abs=0.2)
    assert "(-12, 9)" in result.note


def test_a_black_border_gets_no_note_where_it_changes_nothing():
    frames = [marked(view(scene(), similarity(shift=shift)), "bars") for shift in ((0, 0), (6, 4), (-5, 8))]
    for route in as_pairs, as_sequence:
        assert [(each.ok, each.note) for each in route(frames, transform="rigid")] == [(True, None)] * 2


def test_the_other_order_gives_the_inverse():
    first, second = view(scene(), noise=4), 255 - view(scene(), about_centre(12, 1.1, (9, -6)), noise=4, seed=1)
    there, back = congeal.register(first, second), congeal.register(second, first)
    points = np.array([[60, 50], [180, 150]])
    np.testing.assert_allclose(move(there.transform.matrix @ back.transform.matrix, points), points, atol=0.1)


def test_a_damaged_frame_is_unreadable_from_both_front_ends():
    (path := save_all(Path("frames"), FRAMES[:3]) / "1.png").write_bytes(path.read_bytes()[:300])
    congeal_command("register", "frames", "-o", "out")
    codes = [each.code for each in congeal.stabilize("frames")]
    assert codes == [each.get("code") for each in records_of(Path("out"))] == [None, "unreadable", None]


def test_naming_the_true_axes_changes_no_byte():
    metadata = {"axes": "TCYX", "Info": "objective 40x", "Ranges": (0, 200, 0, 100)}
    tifffile.imwrite("a.tif", np.stack([FRAMES[:3]] * 2, 1), imagej=True, metadata=metadata)
    congeal_command("register", "a.tif", "-o", "plain")
    congeal_command("register", "a.tif", "--axes", "TCYX", "-o", "named")
    assert Path("plain/images/a.tif").read_bytes() == Path("named/images/a.tif").read_bytes()
    with tifffile.TiffFile("named/images/a.tif") as file:
        assert file.imagej_metadata["Info"] == "objective 40x"


def test_every_option_that_can_change_an_output_is_stored():
    congeal_command("register", save_all(Path("frames"), FRAMES[:2]), "-o", "out")
    options = {each.name for each in register.params if isinstance(each, click.Option)}
    stored = json.loads(Path("out/run.json").read_text())["settings"]
    assert options - set(stored) <= {"out", "overwrite", "workers", "scheduler", "quiet", "verbose"}


@pytest.mark.parametrize(("axes", "shape"), [("EYX", ()), ("TAYX", (2,)), ("TZCAYX", (2, 2, 3)), (None, (2, 2, 2))])
def test_axes_that_congeal_does_not_know_move_with_their_time_point(axes, shape):
    offsets = np.arange(np.prod(shape), dtype=np.uint8).reshape(*shape, 1, 1)
    stack = np.array([frame // 2 + offsets for frame in FRAMES[:3]])
    tiff(metadata={"axes": axes} if axes else {})("a.tif", stack)
    assert congeal_command("register", "a.tif", "-o", "out").exit_code == 0
    assert len(records_of(Path("out"))) == 3
    written = tifffile.imread("out/images/a.tif")
    assert written.shape == stack.shape
    np.testing.assert_array_equal(written[0], stack[0])
    assert np.abs(written[2] - stack[0].astype(int))[..., 12:-12, 12:-12].mean() < 1


def test_a_frame_that_is_a_burst_of_pages_is_measured_on_their_mean():
    Path("frames").mkdir()
    for number, frame in enumerate(FRAMES[:3]):
        tiff(imagej=True, metadata={"axes": "TYX"})(f"frames/{number}.tif", np.array([0 * frame, frame]))
    shifts = [each.transform.shift for each in congeal.stabilize("frames")]
    np.testing.assert_allclose(shifts, SHIFTS[:3], atol=0.1)


def test_a_frames_further_images_are_not_dropped_without_a_word():
    Path("frames").mkdir()
    for number, frame in enumerate(FRAMES[:3]):
        Image.fromarray(frame).save(f"frames/{number}.gif", save_all=True, append_images=[Image.fromarray(~frame)])
    congeal_command("register", "frames", "-o", "out")
    assert [each["note"] for each in records_of(Path("out"))] == ["only the first of its 2 images was used"] * 3


def test_python_takes_the_chosen_position_of_a_file_or_else_the_first(caplog):
    write_positions("a.ome.tif", [FRAMES[:1], FRAMES[1:2]], "TYX")
    first, second = (congeal.register(FRAMES[0], "a.ome.tif", transform="translation", series=s) for s in (None, 1))
    assert "Only the first of the 2 images" in caplog.text
    np.testing.assert_allclose([first.transform.shift, second.transform.shift], SHIFTS[:2], atol=0.1)
    np.testing.assert_array_equal(second.warp("a.ome.tif"), second.image)


@pytest.mark.parametrize("name", ["imagej.tif", "a.mkv"])
def test_a_reference_with_time_points_is_drawn_on_the_canvas_as_its_first(name):
    WRITERS[name](Path(name), FRAMES[:3])
    words = "register", name, save_all(Path("in"), FRAMES[1:2]), "--canvas", "union", "--transform", "translation"
    assert congeal_command(*words, "-o", "out").exit_code == 0
    drawn = tifffile.imread(next(Path("out/reference").iterdir())).squeeze()
    assert drawn.shape == np.array(Image.open("out/images/0.png")).shape
