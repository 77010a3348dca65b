import csv
import json

import numpy as np
import pytest
from drawn import by_name, congeal_command, refusal, similarity
from pages import open_item
from PIL import Image
from scenes import cracked, eight_bit, scene, view

ODD = "=<b>odd&.png"


def wall(points):
    return 90 + scene(2)(points) / 2


@pytest.fixture(scope="module")
def visits(tmp_path_factory):
    home = tmp_path_factory.mktemp("visits")
    pictures = {f"before/{name}": view(wall, noise=1) for name in (ODD, "sound.png", "lost.png", "moved.png")}
    for number, length in (1, 50), (2, 120):
        moved = similarity(number, 1, (3.3 * number, -2))
        pictures[f"visit{number}/{ODD}"] = view(cracked(wall, length), moved, noise=1, seed=number)
        pictures[f"visit{number}/sound.png"] = 0.8 * view(wall, moved, noise=1, seed=number)
    pictures |= {"visit1/new.png": view(wall), "visit2/moved.png": np.zeros((200, 240))}
    for name, picture in pictures.items():
        (home / name).parent.mkdir(exist_ok=True)
        Image.fromarray(eight_bit(picture)).save(home / name)
    folders = [home / name for name in ("before", "visit1", "visit2")]
    return home, congeal_command("compare", *folders, "--pixel-size", "0.5mm", "-o", home / "out")


def test_every_file_is_accounted_for(visits):
    home, result = visits
    records = by_name(home / "out")
    assert result.exit_code == 3
    assert records["visit1/new.png"]["code"] == "unmatched"
    assert records["visit2/moved.png"]["status"] == "rejected"
    assert "regions" not in records["visit2/moved.png"]
    assert records["visit2/sound.png"]["regions"] == []
    assert "lost.png" in result.stdout
    assert any("lost.png" in name for name in json.loads((home / "out/run.json").read_text())["found"]["missing"])


def test_regions_are_in_the_records_the_table_and_the_mask(visits):
    out = visits[0] / "out"
    with (out / "regions.csv").open(encoding="utf-8-sig") as file:
        first, second = csv.DictReader(file)
    (region,) = by_name(out)[f"visit2/{ODD}"]["regions"]
    assert (second["id"], second["visit"], second["unit"]) == (first["id"], "2", "mm")
    assert float(second["real_growth"]) == (region["area"] - int(first["area"])) / 4
    assert (np.asarray(Image.open(out / f"changes/visit2/{ODD}.png")) > 0).sum() == region["area"]


def test_the_page_shows_growth_what_is_missing_and_names_as_text(visits, open_report):
    page = open_report(visits[0] / "out")
    assert "lost.png" in page.inner_text("header")
    assert f"{ODD}: area at each visit, mm²" in page.inner_text(".plot")
    open_item(page, f"visit2/{ODD}")
    assert page.locator(".pane img").count() == 2
    assert "growth +" in page.inner_text("#details")


@pytest.mark.parametrize(("name", "code"), [(ODD, 4), ("sound.png", 0)])
def test_fail_on_change(visits, tmp_path, name, code):
    pair = (visits[0] / folder / name for folder in ("before", "visit1"))
    assert congeal_command("compare", *pair, "--fail-on-change", "-o", tmp_path / "out").exit_code == code


@pytest.mark.parametrize("words", [["--pixel-size", "big"], ["--pixel-size", "0"], ["--sensitivity", "nan"]])
def test_wrong_settings_are_refused(visits, tmp_path, words):
    assert refusal(congeal_command("compare", visits[0] / "before", visits[0] / "visit1", *words, "-o", tmp_path / "o"))
    assert not (tmp_path / "o").exists()
