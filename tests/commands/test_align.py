import csv
import json
import os

import cv2
import numpy as np
import pytest
from drawn import by_name, clouds, congeal_command, move, parts, records_of, refusal, save_all, spread
from pages import open_item
from PIL import Image


def test_a_run_keeps_the_contract(aligned):
    folder, out, poses, result = aligned
    records = by_name(out)
    assert result.exit_code == 3
    assert "Aligned 16 of 18 images" in result.stdout
    assert "cut.png" in result.stdout
    assert (records["stray.png"]["status"], records["stray.png"]["code"]) == ("rejected", "no_match")
    assert (records["cut.png"]["status"], records["cut.png"]["code"]) == ("error", "unreadable")
    assert all(("matrix" in record) == (record["status"] == "ok") for record in records.values())
    assert spread([records[f"{i}.png"]["matrix"] for i in range(16)], poses) < 0.7
    assert sorted(path.name for path in (out / "images").iterdir()) == sorted(f"{i}.png" for i in range(16))
    run = json.loads((out / "run.json").read_text())
    assert (run["format"], run["counts"]) == (3, {"ok": 16, "rejected": 1, "error": 1})

    record = records["3.png"]
    again = cv2.warpPerspective(cv2.imread(str(folder / "3.png"), 0), np.array(record["matrix"]), record["size"])
    assert np.median(cv2.absdiff(again, cv2.imread(str(out / "images/3.png"), 0))) <= 1


def test_the_table_gives_each_angle_and_zoom(aligned):
    _, out, poses, _ = aligned
    with (out / "transforms.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))[:16]
    applied = np.array([float(row["zoom"]) * np.exp(1j * np.radians(float(row["angle"]))) for row in rows])
    totals = applied * [pose[0, 0] + 1j * pose[1, 0] for pose in poses]
    assert np.abs(totals / totals.mean() - 1).max() < 0.02


def test_size_format_and_fill(model, tmp_path):
    folder = save_all(tmp_path / "in", parts(2, angles=(40, 50))[0])
    options = "--size", "300x100", "--format", "tiff", "--fill", "9", "--interpolation", "linear", "--fast"
    assert congeal_command("align", folder, "-o", tmp_path / "out", "--model", model, *options).exit_code == 0
    assert by_name(tmp_path / "out")["0.png"]["output"] == "0.png.tif"
    with Image.open(tmp_path / "out/images/0.png.tif") as image:
        assert (image.format, image.size, image.getpixel((0, 0))) == ("TIFF", (300, 100), 9)


def test_two_inputs_never_share_an_output(model, tmp_path):
    folder = save_all(tmp_path / "in", parts(1)[0], ".gif")
    save_all(folder, parts(1)[0], ".gif.png")
    congeal_command("align", folder, "-o", tmp_path / "out", "--model", model)
    assert [record["status"] for record in records_of(tmp_path / "out")] == ["error", "ok"]


@pytest.mark.parametrize("suffix", [".tif", ".webp"])
def test_no_page_is_dropped_without_a_word(model, tmp_path, suffix):
    first, *rest = map(Image.fromarray, parts(3)[0])
    (tmp_path / "in").mkdir()
    first.save(tmp_path / f"in/a{suffix}", save_all=True, append_images=rest)
    result = congeal_command("align", tmp_path / "in", "-o", tmp_path / "out", "--model", model)
    note = "measured on the first time point" if suffix == ".tif" else "only the first of its 3 images"
    assert note in result.stdout and note in records_of(tmp_path / "out")[0]["note"]
    if suffix == ".tif":
        with Image.open(tmp_path / "out/images/a.tif") as written:
            assert written.n_frames == 3


def test_names_stay_text(model, tmp_path, open_report):
    names = [
        "=1+1.png",
        "<img src=x onerror=alert(1)>.png",
        "[red]a\x1b[2J\nb.png",
        "写真.png",
        os.fsdecode(b"\xff.png"),
    ]
    (tmp_path / "in").mkdir()
    for name in names:
        Image.fromarray(clouds(0)).save(tmp_path / "in" / name)
    result = congeal_command("align", tmp_path / "in", "-o", tmp_path / "out", "--model", model, "--fast")
    assert set(by_name(tmp_path / "out")) == set(names)
    assert r"[red]a\x1b[2J\nb.png" in result.stdout
    assert "\n'=1+1.png," in (tmp_path / "out/transforms.csv").read_text()
    page = open_report(tmp_path / "out")
    for shown in *names[:2], r"[red]a\x1b[2J\nb.png", names[3], r"\udcff.png":
        open_item(page, shown)
        assert page.locator(".pane img").count() == 1
        page.keyboard.press("Escape")


def test_fit_writes_a_model_and_never_replaces_another_file(tmp_path):
    folder = save_all(tmp_path / "in", parts(5)[0])
    assert congeal_command("fit", folder, "-o", tmp_path / "m", "--transform", "rigid").exit_code == 0
    assert "--overwrite" in refusal(congeal_command("fit", folder, "-o", tmp_path / "m"))
    assert "not a model" in refusal(congeal_command("fit", folder, "-o", folder / "0.png", "--overwrite"))
    assert congeal_command("align", folder, "-o", tmp_path / "out", "--model", tmp_path / "m").exit_code == 0


def test_a_failed_fit_leaves_nothing(tmp_path):
    folder = save_all(tmp_path / "in", [clouds(seed) for seed in range(5)])
    assert "no common pose" in refusal(
        congeal_command("align", folder, "-o", tmp_path / "out", "--features", "gradients")
    )
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("missing -o out", "does not exist"), ("empty -o out", "holds no images"), ("in/0.png -o out", "not a folder"),
        ("in -o in/0.png/out", "cannot write"), ("in -o in/0.png", "cannot write"), ("in -o in", "among the inputs"),
        ("in -o out --model in/0.png", "not a congeal model"), ("in -o out --model none", "no model file"),
        ("in -o out --model m --transform rigid", "--transform is fixed"), ("in -o out --size big", "--size"),
        ("in -o out --size 30000", "past the limit"), ("in -o out --fill blue", "--fill"),
        ("in -o out --mask none.png", "none.png"), ("in -o out --device tpu", "no device"),
    ],
)  # fmt: skip
def test_bad_input_gets_one_clear_line(tmp_path, monkeypatch, words, cause):
    save_all(tmp_path / "in", parts(3)[0])
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path)
    assert cause in refusal(congeal_command("align", *words.split()))
    assert not (tmp_path / "out").exists()


def test_the_demo_aligns_every_part_and_can_be_run_again(tmp_path):
    for _ in range(2):
        result = congeal_command("demo", "-o", tmp_path / "demo")
        assert result.exit_code == 0
        assert "drawn, not photographed" in result.stdout
    assert len(records_of(tmp_path / "demo")) == 36


@pytest.mark.parametrize("orientation", [1, 6])
def test_transforms_only_decodes_small_and_gives_the_full_sizes_matrix(model, tmp_path, orientation, open_report):
    (folder := tmp_path / "in").mkdir()
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(parts(1, size=(144, 128))[0][0]).resize((1728, 1536)).save(folder / "big.jpg", exif=exif)
    for name, words in ("whole", []), ("only", ["--transforms-only"]):
        assert congeal_command("align", folder, "--model", model, *words, "-o", tmp_path / name).exit_code == 0
    whole, only = (by_name(tmp_path / name)["big.jpg"] for name in ("whole", "only"))
    corners = [[0, 0], [1500, 0], [1500, 1500]]
    np.testing.assert_allclose(move(only["matrix"], corners), move(whole["matrix"], corners), atol=0.1)
    assert only["input_size"] == whole["input_size"]
    assert not (tmp_path / "only/images").exists()
    assert open_report(tmp_path / "only").get_by_role("img", name="Aligned").count() == 1
