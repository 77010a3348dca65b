import csv

import numpy as np
import pytest
import tifffile
from drawn import LANDMARKS, by_name, congeal_command, hook, move, refusal, save_all, similarity
from pages import open_item, picture_in
from PIL import Image
from scenes import about_centre, eight_bit, scene, view
from scipy import ndimage

LIGHT, TRUTH = scene(), about_centre(25, 1.05, (4, -3))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    home = tmp_path_factory.mktemp("run")
    Image.fromarray(eight_bit(view(LIGHT))).save(home / "reference.png")
    folder = save_all(home / "in", [eight_bit(view(LIGHT, TRUTH)), np.zeros((200, 240), np.uint8)])
    congeal_command("register", home / "reference.png", folder, "--interpolation", "lanczos", "-o", home / "run")
    return home / "run"


def rows_of(path, delimiter=","):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


def test_it_reproduces_the_run_exactly_on_any_number_of_channels(run, tmp_path):
    channels = np.stack([Image.open(run.parent / "in/0.png")] * 7, axis=2)
    tifffile.imwrite(tmp_path / "0.tif", channels, photometric="minisblack", planarconfig="contig")
    assert congeal_command("apply", run, tmp_path / "0.tif", "-o", tmp_path / "out").exit_code == 0
    expected = np.dstack([Image.open(run / "images/0.png")] * 7)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out/images/0.tif"), expected)


@pytest.mark.parametrize("inverse", [[], ["--inverse"]])
def test_a_dot_lands_on_its_mapped_point(run, tmp_path, inverse):
    y, x = np.indices((200, 240))
    tifffile.imwrite(tmp_path / "0.tif", np.exp(-((x - 101.3) ** 2 + (y - 88.6) ** 2) / 18).astype(np.float32))
    (tmp_path / "dots.csv").write_text("file,x,y\n0.png,101.3,88.6\n")
    for name in "0.tif", "dots.csv":
        assert congeal_command("apply", run, tmp_path / name, *inverse, "-o", tmp_path / "out").exit_code == 0
    (row,) = rows_of(tmp_path / "out/dots.csv")
    point = float(row["x"]), float(row["y"])
    np.testing.assert_allclose(
        ndimage.center_of_mass(tifffile.imread(tmp_path / "out/images/0.tif"))[::-1], point, atol=0.05
    )
    np.testing.assert_allclose(point, move(np.linalg.inv(TRUTH) if inverse else TRUTH, [[101.3, 88.6]])[0], atol=0.05)


def test_labels_gain_no_new_values_and_a_rejected_image_gets_none(run, tmp_path):
    labels = np.random.default_rng(0).choice(np.array([0, 7, 900], np.uint16), (200, 240))
    result = congeal_command("apply", run, save_all(tmp_path / "in", [labels] * 3), "--labels", "-o", tmp_path / "out")
    assert result.exit_code == 3
    assert set(np.unique(Image.open(tmp_path / "out/images/0.png"))) == {0, 7, 900}
    assert [record["status"] for record in by_name(tmp_path / "out").values()] == ["ok", "rejected", "error"]


@pytest.mark.parametrize(
    ("text", "delimiter"),
    [
        ("file,x,y,note\n0.png,10.5,20,é\n", ","),
        ("\ufefffile,x,y,note\r\n0.png,10.5,20,é\r\n\r\n", ","),
        ('file;x;y;note\r0.png;10,5;"20";é', ";"),
        ("file\tx\ty\tnote\n0.png\t 1.05e1\t20\té\n", "\t"),
    ],
)
def test_a_table_as_people_save_it(run, tmp_path, text, delimiter):
    (tmp_path / "in.csv").write_bytes(text.encode())
    assert congeal_command("apply", run, tmp_path / "in.csv", "-o", tmp_path / "out.csv").exit_code == 0
    (row,) = rows_of(tmp_path / "out.csv", delimiter)
    np.testing.assert_allclose([float(row[c].replace(",", ".")) for c in "xy"], move(TRUTH, [[10.5, 20]])[0], atol=0.1)
    assert row["note"] == "é"


def test_points_without_a_transform_are_left_empty_and_formulas_stay_text(run, tmp_path):
    (tmp_path / "in.csv").write_text("file,x,y,note\n1.png,1,2,=1+1\n")
    result = congeal_command("apply", run, tmp_path / "in.csv", "-o", tmp_path / "out.csv")
    assert result.exit_code == 3
    assert rows_of(tmp_path / "out.csv") == [{"file": "1.png", "x": "", "y": "", "note": "'=1+1"}]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"a,b\n1,2", "x and y"), (b"file,x,y\n0.png,1,z", "line 2"), (b"x,y\n1,2", "named file"), (b"x,y\xe9", "UTF-8")],
)
def test_a_bad_table_is_refused(run, tmp_path, content, cause):
    (tmp_path / "in.csv").write_bytes(content)
    assert cause in refusal(congeal_command("apply", run, tmp_path / "in.csv", "-o", tmp_path / "out.csv"))


def test_a_stacks_run_moves_another_stack_and_its_points(tmp_path):
    shifts = [(0, 0), (2.5, -1), (-3, 4.25)]
    stack = np.stack([view(LIGHT, similarity(shift=shift), (96, 80)) for shift in shifts])
    for name in "green.tif", "red.tif":
        tifffile.imwrite(tmp_path / name, stack, photometric="minisblack")
    (tmp_path / "in.csv").write_text("frame,x,y\n2,10,10\n")
    congeal_command("register", tmp_path / "green.tif", "-o", tmp_path / "run")
    for name in "red.tif", "in.csv":
        assert congeal_command("apply", tmp_path / "run", tmp_path / name, "-o", tmp_path / "out").exit_code == 0
    assert (
        tifffile.imread(tmp_path / "out/images/red.tif") == tifffile.imread(tmp_path / "run/images/green.tif")
    ).all()
    assert "that of green.tif" in by_name(tmp_path / "out")["red.tif"]["note"]
    congeal_command("apply", tmp_path / "run", tmp_path, "-o", tmp_path / "all")
    assert by_name(tmp_path / "all")["red.tif"]["code"] == "unmatched"
    wrong_format = "register", tmp_path / "green.tif", "--format", "png", "--overwrite", "-o", tmp_path / "run"
    assert "use --format tiff" in refusal(congeal_command(*wrong_format))
    assert (tmp_path / "run/images/green.tif").exists()
    assert float(rows_of(tmp_path / "out/in.csv")[0]["y"]) == pytest.approx(14.25, abs=0.05)


def test_points_marked_once_are_carried_to_every_image(aligned, tmp_path):
    _, run, poses, _ = aligned
    np.savetxt(tmp_path / "in.csv", move(poses[3], LANDMARKS), delimiter=",", header="x,y", comments="")
    result = congeal_command("apply", run, tmp_path / "in.csv", "--from", "3.png", "-o", tmp_path / "out.csv")
    assert result.exit_code == 3
    assert "stray.png" in result.stdout
    found = [(float(row["x"]), float(row["y"])) for row in rows_of(tmp_path / "out.csv") if row["x"]]
    np.testing.assert_allclose(found, np.vstack([move(pose, LANDMARKS) for pose in poses]), atol=0.7)
    refused = congeal_command("apply", run, tmp_path / "in.csv", "--from", "stray.png", "-o", tmp_path / "no.csv")
    assert "mark another" in refusal(refused)


def test_a_mask_drawn_once_is_carried_to_every_image(aligned, tmp_path, open_report):
    _, run, poses, _ = aligned
    pixels = np.argwhere(np.ones((128, 128)))[:, ::-1]
    masks = [hook(*move(np.linalg.inv(pose), pixels).T).reshape(128, 128) < 0 for pose in poses]
    Image.fromarray(masks[3] * np.uint8(5)).save(tmp_path / "mask.png")
    congeal_command("apply", run, tmp_path / "mask.png", "--from", "3.png", "-o", tmp_path / "out")
    for index, mask in enumerate(masks):
        assert (np.asarray(Image.open(tmp_path / f"out/images/{index}.png")) != 5 * mask).sum() < 0.12 * mask.sum()
    open_item(page := open_report(tmp_path / "out"), "5.png")
    plain, tinted = (picture_in(page, (128, 128), pane) for pane in (0, 1))
    assert ((np.abs(tinted - plain) > 3) & masks[5]).sum() > 0.7 * masks[5].sum()


def test_a_name_that_repeats_in_a_subfolder_takes_its_own_transform(run, tmp_path):
    save_all(tmp_path / "in", [eight_bit(view(LIGHT))])
    save_all(tmp_path / "in/day2", [eight_bit(view(LIGHT, TRUTH))])
    congeal_command("register", run.parent / "reference.png", tmp_path / "in", "--valid-masks", "-o", tmp_path / "run")
    for index, given in enumerate(["in/day2", "in/day2/0.png"]):
        congeal_command("apply", tmp_path / "run", tmp_path / given, "-o", out := tmp_path / f"out{index}")
        assert by_name(out)["0.png"]["matrix"] == by_name(tmp_path / "run")["day2/0.png"]["matrix"]
    own_masks = congeal_command("apply", tmp_path / "run", tmp_path / "run/valid", "--inverse", "-o", tmp_path / "back")
    assert own_masks.exit_code == 0


def test_points_marked_on_the_reference_are_carried(run, tmp_path):
    (tmp_path / "in.csv").write_text("x,y\n100,80\n")
    congeal_command("apply", run, tmp_path / "in.csv", "--from", "reference.png", "-o", tmp_path / "out.csv")
    row = rows_of(tmp_path / "out.csv")[0]
    np.testing.assert_allclose(move(TRUTH, [[float(row["x"]), float(row["y"])]]), [[100, 80]], atol=0.1)
