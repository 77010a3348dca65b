import csv

import numpy as np
import pytest
from drawn import clouds, congeal_command, hook, move, records_of, refusal, save_all
from pages import open_item
from PIL import Image
from processes import written
from trays import PART_POSE, misses, part_picture, scattered, tray

POSES = scattered(3)


@pytest.fixture
def inputs(tmp_path):
    scenes = save_all(tmp_path / "scenes", [tray([(hook, pose) for pose in POSES]), clouds(0, (480, 360))])
    return save_all(tmp_path / "part", [part_picture()]) / "0.png", scenes


def test_a_record_and_a_cut_out_for_each_copy_and_one_record_for_an_empty_scene(inputs, tmp_path):
    result = congeal_command("find", *inputs, "-o", out := tmp_path / "out")
    assert (result.exit_code, result.stdout.splitlines()[0]) == (3, "Found 3 copies, in 1 of 2 scenes.")
    *copies, empty = records_of(out)
    assert [copy["instance"] for copy in copies] == [0, 1, 2]
    assert misses([copy["matrix"] for copy in copies], POSES).max() < 0.15
    for copy in copies:
        cut_out = np.asarray(Image.open(out / "images" / copy["output"]))
        assert np.corrcoef(cut_out[15:70, 10:100].ravel(), part_picture()[15:70, 10:100].ravel())[0, 1] > 0.9
    assert (empty["file"], empty["status"], empty["code"]) == ("1.png", "rejected", "not_found")


def test_the_report_draws_each_outline_on_its_copy(inputs, tmp_path, open_report):
    congeal_command("find", *inputs, "-o", tmp_path / "out")
    page = open_report(tmp_path / "out")
    assert "3 copies were found" in page.inner_text("header")
    open_item(page, "0.png, copy 0")
    scene = page.locator(".pane img").first.bounding_box()
    starts = page.locator(".pane polygon").evaluate_all("all => all.map(({points}) => [points[0].x, points[0].y])")
    pane = page.locator(".pane").first.bounding_box()
    shown = (np.add(starts, (pane["x"] - scene["x"], pane["y"] - scene["y"]))) * 480 / scene["width"]
    assert len(shown) == 3
    for pose in POSES:
        assert np.abs(shown - move(pose, [[0, 0]])).max(1).min() < 15


def test_a_second_run_keeps_what_is_done_and_removes_the_copies_that_are_gone(inputs, tmp_path):
    words, images = ("find", *inputs, "-o", tmp_path / "out"), tmp_path / "out/images/0.png"
    congeal_command(*words)
    before = written(tmp_path / "out"), [path.stat().st_mtime_ns for path in images.iterdir()]
    congeal_command(*words)
    assert (written(tmp_path / "out"), [path.stat().st_mtime_ns for path in images.iterdir()]) == before
    Image.fromarray(tray([(hook, POSES[0])])).save(inputs[1] / "0.png")
    congeal_command(*words)
    assert [path.name for path in images.iterdir()] == ["0.png"]


def test_a_users_file_in_the_place_of_a_cut_out_is_not_replaced(inputs, tmp_path):
    mine = save_all(tmp_path / "out/images/0.png", [clouds(0)]) / "0.png"
    congeal_command("find", inputs[0], inputs[1] / "1.png", "-o", tmp_path / "run")
    (tmp_path / "run/run.json").rename(tmp_path / "out/run.json")
    (tmp_path / "run/.congeal").rename(tmp_path / "out/.congeal")
    assert "not made by congeal" in refusal(congeal_command("find", *inputs, "-o", tmp_path / "out", "--overwrite"))
    assert np.array_equal(Image.open(mine), clouds(0))


def test_another_command_can_overwrite_the_folder(inputs, tmp_path):
    congeal_command("find", *inputs, "-o", tmp_path / "out")
    scene = inputs[1] / "0.png"
    other = save_all(tmp_path / "other", [np.asarray(Image.open(scene))]) / "0.png"
    assert congeal_command("register", scene, other, "-o", tmp_path / "out", "--overwrite").exit_code == 0
    assert (tmp_path / "out/images/0.png").is_file()


def test_apply_cuts_each_copy_out_of_another_channel(inputs, tmp_path):
    congeal_command("find", *inputs, "-o", run := tmp_path / "run", "--transforms-only")
    labels = np.zeros((360, 480), np.uint8)
    for number, pose in enumerate(POSES):
        x, y = pose[:2, 2].round().astype(int)
        labels[y - 3 : y + 4, x - 3 : x + 4] = number + 1
    out = tmp_path / "out"
    assert congeal_command("apply", run, save_all(tmp_path / "labels", [labels]), "--labels", "-o", out).exit_code == 0
    x, y = PART_POSE[:2, 2].astype(int)
    assert {np.asarray(Image.open(out / "images" / each["output"]))[y, x] for each in records_of(out)} == {1, 2, 3}
    (tmp_path / "points.csv").write_text("file,x,y\n0.png,1,2\n")
    for words in (tmp_path / "points.csv",), (inputs[1], "--inverse"), (inputs[0], "--from", "0.png"):
        assert "for each copy" in refusal(congeal_command("apply", run, *words, "-o", tmp_path / "refused"))


def test_bad_input(inputs, tmp_path):
    blank, small = sorted(save_all(tmp_path / "bad", [np.zeros((80, 80), np.uint8), clouds(0, (40, 30))]).iterdir())
    for words, cause in ((blank, inputs[1]), "blank"), (inputs[::-1], "a folder"):
        assert cause in refusal(congeal_command("find", *words, "-o", tmp_path / "out"))
        assert not (tmp_path / "out").exists()
    assert "larger than this scene of 40x30" in congeal_command("find", inputs[0], small, "-o", tmp_path / "out").stdout
    assert [record["code"] for record in records_of(tmp_path / "out")] == ["part_too_large"]


@pytest.mark.parametrize(
    ("scene", "expected", "code"), [("0.png", 3, 0), ("0.png", 4, 4), ("1.png", 1, 4), ("1.png", 0, 0)]
)
def test_a_wrong_count_can_stop_a_line(inputs, tmp_path, scene, expected, code):
    result = congeal_command("find", inputs[0], inputs[1] / scene, "--expect", expected, "-o", tmp_path / "out")
    assert result.exit_code == code
    assert {record["scene_verdict"] for record in records_of(tmp_path / "out")} == {"fail" if code else "pass"}


def test_the_table_has_each_copys_place(inputs, tmp_path):
    congeal_command("find", inputs[0], inputs[1] / "0.png", "--pixel-size", "0.5mm", "-o", tmp_path / "out")
    rows = csv.DictReader((tmp_path / "out/transforms.csv").read_text("utf-8-sig").splitlines())
    found = sorted(
        [float(row[name]) for name in ("position_x", "position_y", "turn", "real_x", "copies")] for row in rows
    )
    truth = sorted([*pose[:2, 2], np.degrees(np.arctan2(pose[1, 0], pose[0, 0])), pose[0, 2] / 2, 3] for pose in POSES)
    np.testing.assert_allclose(found, truth, atol=0.2)
