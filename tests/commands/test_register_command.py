import numpy as np
import pytest
import tifffile
from drawn import by_name, clouds, congeal_command, records_of, refusal, save_all, similarity
from PIL import Image
from scenes import about_centre, eight_bit, miss, scene, view

from benchmarks.measuring import run_module

LIGHT = scene()
SHIFTS = np.array([[0, 0], [1.5, -2.25], [3.1, 0.4], [-2, 4], [0.7, 1.2], [5, 5]])


def frames(size=(96, 80)):
    return np.stack([16 * view(LIGHT, similarity(shift=shift), size) for shift in SHIFTS]).astype(np.uint16)


def test_one_bad_image_does_not_end_the_batch(tmp_path, open_report):
    truth = about_centre(40, 0.9)
    folder = save_all(tmp_path / "in", [eight_bit(view(LIGHT, truth)), np.zeros((99, 99), np.uint8)])
    (folder / "cut.png").write_bytes((folder / "0.png").read_bytes()[:300])
    Image.fromarray(eight_bit(view(LIGHT))).save(tmp_path / "reference.png")
    result = congeal_command("register", tmp_path / "reference.png", folder, "-o", tmp_path / "out")
    records = by_name(tmp_path / "out")
    assert result.exit_code == 3
    assert [record["status"] for record in records.values()] == ["ok", "rejected", "error"]
    assert miss(records["0.png"]["matrix"], truth) < 0.1
    assert "cut.png" in open_report(tmp_path / "out").inner_text("#problems")
    assert "blank" in refusal(congeal_command("register", folder / "1.png", folder / "0.png", "-o", tmp_path / "no"))


@pytest.mark.parametrize("flavour", ["imagej", "ome"])
def test_a_hyperstack_keeps_its_axes_and_its_channels_share_a_transform(tmp_path, flavour, open_report):
    stack = np.stack([frames(), 5000 - frames()], axis=1)[:, None].repeat(2, axis=1)
    stack[3] = 9
    metadata = {"axes": "TZCYX"} | ({"finterval": 2.5} if flavour == "imagej" else {"TimeIncrement": 2.5})
    tifffile.imwrite(path := tmp_path / "in.tif", stack, metadata=metadata, **{flavour: True})
    result = congeal_command("register", path, "--channel", 0, "-o", out := tmp_path / "out")
    assert result.exit_code == 3
    assert "copied" in result.stdout
    records = records_of(out)
    assert [(record["frame"], record["status"] == "ok") for record in records] == [(i, i != 3) for i in range(6)]
    with tifffile.TiffFile(out / "images/in.tif") as file:
        written = file.asarray()
        assert (file.series[0].axes, written.dtype) == ("TZCYX", np.uint16)
        assert "2.5" in str(getattr(file, f"{flavour}_metadata"))
    assert (written[3] == 9).all()
    assert np.abs(written[[1, 2, 4, 5]].astype(int) - stack[0])[..., 8:-8, 8:-8].mean() < 8
    assert open_report(out).locator("main .plot path").count() >= 2


@pytest.mark.parametrize(
    "description", [None, "ImageJ=1.48v\nmin=0.0\n", "ImageJ=1.48v\nimages=6\nslices=6\n", "notes"]
)
def test_a_stack_whose_pages_have_no_axis(tmp_path, description):
    tifffile.imwrite(tmp_path / "in.tif", frames(), photometric="minisblack", description=description, metadata=None)
    assert congeal_command("register", tmp_path / "in.tif", "-o", tmp_path / "out").exit_code == 0
    assert tifffile.imread(tmp_path / "out/images/in.tif").shape == frames().shape


@pytest.mark.parametrize("rejected", ["blank", "interpolate"])
def test_a_folder_of_frames_cropped_to_the_common_area(tmp_path, rejected):
    images = frames()
    images[2] = 77
    folder, out = save_all(tmp_path / "in", images), tmp_path / "out"
    congeal_command("register", folder, "--canvas", "common", "--rejected", rejected, "-o", out)
    written = np.stack([Image.open(out / f"images/{index}.png") for index in range(6)]).astype(int)
    np.testing.assert_allclose(written.shape[1:], (80 - 7.25, 96 - 7), atol=1.5)
    assert np.abs(written[[1, 3, 4, 5]] - written[0]).mean() < 10
    assert np.median(written[2]) == (0 if rejected == "blank" else 77)


def test_a_rejected_frame_is_interpolated_between_its_neighbours(tmp_path):
    scene, other = clouds(0, (140, 140), 2), clouds(1, (96, 96), 2)
    images = [scene[10:106, 10:106], scene[12:108, 14:110], other, scene[16:112, 22:118]]
    congeal_command("register", save_all(tmp_path / "in", images), "--rejected", "interpolate", "-o", tmp_path / "out")
    assert records_of(tmp_path / "out")[2]["status"] == "rejected"
    written = np.asarray(Image.open(tmp_path / "out/images/2.png"))
    np.testing.assert_allclose(written[4:, 8:], other[:-4, :-8], atol=2)  # Halfway from (4, 2) to (12, 6).


def test_memory_is_flat_in_the_number_of_frames(tmp_path):
    big, costs = frames((512, 512)), []
    for count in 24, 240:
        tifffile.imwrite(path := tmp_path / f"{count}.tif", big[np.arange(count) % 6], photometric="minisblack")
        costs.append(run_module("congeal", "register", path, "-o", tmp_path / str(count)).megabytes)
    assert costs[1] - costs[0] < path.stat().st_size / 2**20 / 2
