import csv
import shutil

import numpy as np
import pytest
from drawn import by_name, congeal_command, hook, records_of, refusal, save_all
from faulty import drilled, empty, holds, hole_in, hooks
from pages import listed, open_item, opened, seen
from PIL import Image
from processes import written
from trays import PART_POSE, part_picture, scattered, tray

import congeal

QUICK = "--features", "gradients", "--resolution", 168


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Two of the good parts, a drilled one and an empty picture: (home, the hole's place, result)."""
    home, ((faulty,), (pose,)) = tmp_path_factory.mktemp("inspect"), hooks(1, seed=2, shape=drilled)
    good = save_all(home / "good", hooks(12)[0])
    folder = save_all(home / "parts", [*hooks(12)[0][:2], faulty, empty()])
    (folder / "2.png").rename(folder / "=<b>2.png")
    words = "inspect", folder, "--good", good, *QUICK, "--pixel-size", "0.1mm"
    return home, hole_in(pose), congeal_command(*words, "-o", home / "out")


def test_records_maps_and_tables(run):
    home, hole, result = run
    assert (result.exit_code, result.stdout.splitlines()[0]) == (
        3,
        "Of 4 parts, 2 passed, 1 failed, 1 could not be judged.",
    )
    records = by_name(home / "out")
    verdicts = {name: record.get("verdict") for name, record in records.items()}
    assert verdicts == {"0.png": "pass", "1.png": "pass", "=<b>2.png": "fail", "3.png": None}
    faulty = records["=<b>2.png"]
    assert holds(faulty["regions"][0], hole) and (home / "good" / faulty["nearest"]).exists()
    heat = np.asarray(Image.open(home / "out/maps/=<b>2.png.png"))
    assert heat[round(hole[1]), round(hole[0])] > 100 > heat[0, 0]
    (row,) = csv.DictReader((home / "out/regions.csv").read_text("utf-8-sig").splitlines())
    assert (row["file"], row["unit"], float(row["real_area"])) == (
        "'=<b>2.png",
        "mm",
        pytest.approx(int(row["area"]) / 100),
    )


def test_the_report_shows_the_worst_first_beside_a_good_part(run, open_report):
    page = open_report(run[0] / "out")
    assert "1 of 3 parts failed. 1 could not be judged" in page.inner_text("header")
    assert "3.png" in page.inner_text("#problems")
    assert listed(page)[0] == page.locator(".card b").first.inner_text() == "=<b>2.png"
    open_item(page, "=<b>2.png")
    assert page.locator(".tag").all_inner_texts() == ["Part", "Nearest good part"]
    pane, outline = page.locator(".pane").first, page.locator(".pane polygon").bounding_box()
    x, y = (outline[at] + outline[side] / 2 - pane.bounding_box()[at] for at, side in (("x", "width"), ("y", "height")))
    assert 0.4 < x / pane.bounding_box()["width"] < 0.75  # On the shaft.
    tinted = seen(pane)[round(y), round(x)]
    page.get_by_label("Marks", exact=True).uncheck()
    assert np.ptp(tinted) > 20 > np.ptp(seen(pane)[round(y), round(x)])


@pytest.mark.parametrize(("name", "plain", "strict"), [("0.png", 0, 0), ("=<b>2.png", 0, 4), ("3.png", 3, 4)])
def test_a_later_part_is_judged_by_the_model_and_can_stop_a_line(run, tmp_path, name, plain, strict):
    home = run[0]
    words = "inspect", home / "parts" / name, "--model", home / "out/model.safetensors", "-o", tmp_path
    assert congeal_command(*words).exit_code == plain
    assert by_name(tmp_path)[name].get("anomaly") == by_name(home / "out")[name].get("anomaly")
    assert congeal_command(*words, "--fail-on-defect").exit_code == strict


def test_a_lower_rate_raises_the_limit_of_a_stored_model(run, tmp_path):
    home = run[0]
    words = "inspect", home / "parts", "--model", home / "out/model.safetensors", "-o", tmp_path
    assert "at least 9,999" in congeal_command(*words, "--false-alarms", 0.0001).stdout
    assert by_name(tmp_path)["0.png"]["anomaly"] < 0.9 * by_name(home / "out")["0.png"]["anomaly"]


def test_a_run_carries_on_unless_the_good_parts_have_changed(run, tmp_path):
    good, out = shutil.copytree(run[0] / "good", tmp_path / "good"), tmp_path / "out"
    words = "inspect", run[0] / "parts", "--good", good, *QUICK, "-o", out
    congeal_command(*words)
    before = written(out)
    assert "Computing features" not in congeal_command(*words).stderr
    assert written(out) == before
    (good / "5.png").unlink()
    assert "another good setting" in refusal(congeal_command(*words))
    assert congeal_command(*words, "--overwrite").exit_code == 3


def test_bad_input_leaves_no_folder(run, tmp_path):
    parts, model = run[0] / "parts", run[0] / "out/model.safetensors"
    for words, cause in [
        (("--good", save_all(tmp_path / "few", hooks(3)[0])), "at least 4 good parts"),
        ((), "--good"),
        (("--model", model, "--good", parts), "--good is fixed"),
        (("--model", model, "--false-alarms", 5), "false alarm rate"),
    ]:
        assert cause in refusal(congeal_command("inspect", parts, *words, "-o", tmp_path / "out"))
        assert not (tmp_path / "out").exists()


def test_a_rerun_learns_again_from_a_new_batch_or_after_damage(tmp_path):
    words = "inspect", save_all(tmp_path / "batch", hooks(11)[0]), "--features", "gradients", "--resolution", 112
    congeal_command(*words, "-o", out := tmp_path / "out")
    save_all(tmp_path / "batch", [255 - each for each in hooks(11, seed=3)[0]])
    assert congeal_command(*words, "-o", out).exit_code == 0
    (model := out / "model.safetensors").write_bytes((whole := model.read_bytes())[:1000])
    assert congeal_command(*words, "-o", out).exit_code == 0 and len(model.read_bytes()) == len(whole)


@pytest.mark.parametrize("option", [("--false-alarms", "1e-17"), ("--pixel-size", "1e308mm")])
def test_an_extreme_number_is_refused(run, tmp_path, option):
    words = "inspect", run[0] / "parts", "--model", run[0] / "out/model.safetensors", *option, "-o", tmp_path / "out"
    assert "must be" in refusal(congeal_command(*words))


def test_several_parts_in_one_picture(tmp_path, open_report):
    def trays(*shapes, seed):
        return tray(list(zip(shapes, scattered(len(shapes), seed), strict=True)), seed=seed)

    good = save_all(tmp_path / "good", [trays(*[hook] * 6, seed=seed) for seed in range(4)])
    batch = [trays(*[hook] * 6, seed=5), trays(drilled, *[hook] * 5, seed=6), trays(*[hook] * 5, seed=7)]
    part, out = save_all(tmp_path / "part", [part_picture()]) / "0.png", tmp_path / "out"
    words = "--part", part, "--good", good, "--false-alarms", 0.001, "--fail-on-defect", *QUICK
    result = congeal_command("inspect", save_all(tmp_path / "batch", batch), *words, "-o", out)
    assert (result.exit_code, result.stdout.splitlines()[0]) == (4, "Of 3 pictures, 1 passed.")
    records = records_of(out)
    assert [(each["copies"], each["scene_verdict"]) for each in records if each["instance"] == 0] == [
        (6, "pass"), (6, "fail"), (5, "fail"),
    ]  # fmt: skip
    (faulty,) = (each for each in records if each["verdict"] == "fail")
    assert holds(faulty["regions"][0], hole := hole_in(scattered(6, 6)[0]))
    assert np.asarray(Image.open(out / "maps/1.png.png"))[round(hole[1]), round(hole[0])] > 100
    page = open_report(out)
    assert "2 of 3 pictures failed" in page.inner_text("header")
    page.get_by_role("link", name="5 parts · 6 expected").click()
    opened(page, "2.png")
    congeal_command("find", part, tmp_path / "batch", "-o", tmp_path / "found")
    assert [each["position"] for each in records] == [each["position"] for each in records_of(tmp_path / "found")]
    inspector = congeal.Inspector.load(out / "model.safetensors")
    results = [inspector.inspect_copies(each) for each in batch]
    assert [(len(each), each.passed) for each in results] == [(6, True), (6, False), (5, False)]
    (failed,) = (each for each in results[1] if not each.passed)
    assert failed.regions[0].to_json() == faulty["regions"][0] | {
        "box": failed.regions[0].box,
        "outline": failed.regions[0].outline,
    }
    assert failed.heat_map[round(hole[1]), round(hole[0])] > 1
    words = "inspect", tmp_path / "batch/2.png", "--model", out / "model.safetensors", "--fail-on-defect"
    assert congeal_command(*words, "--expect", 5, "-o", tmp_path / "five").exit_code == 0
    assert "--part" in refusal(congeal_command("inspect", good, "--expect", 6, "-o", tmp_path / "other"))


def test_the_mask_of_a_part_hides_a_fault_on_each_copy():
    mask, (x, y) = np.zeros((80, 110), bool), hole_in(PART_POSE).round().astype(int)
    mask[y - 8 : y + 8, x - 8 : x + 8] = True
    good = [tray([(hook, pose) for pose in scattered(8, seed)], seed=seed) for seed in range(2)]
    scene, settings = tray([(drilled, scattered(1, 5)[0])], seed=5), {"features": "gradients", "resolution": 168}
    plain, masked = (
        congeal.Inspector.fit(good, part=part_picture(), mask=each, **settings).inspect_copies(scene)[0].anomaly
        for each in (None, mask)
    )
    assert masked < 1.2 < 3 < plain
