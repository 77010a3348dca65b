"""What a page's words and numbers mean, for each kind of run, in Chromium and in Firefox."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from drawn import congeal_command, records_of, save_all, similarity
from faulty import drilled, hooks
from pages import listed, open_item, opened, picture_in, seen
from playwright.sync_api import expect
from reports import drifting_movie
from scenes import cracked, eight_bit, scene, view
from specimens import DRIFTS, time_lapse, write_positions

from congeal.io.results.layout import read_records, write_records
from congeal.report.collection import write_collection_report

CONTRASTS = """() => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3)
    .map((level) => ((level / 255 + 0.055) / 1.055) ** 2.4)
    .reduce((sum, each, k) => sum + each * [0.2126, 0.7152, 0.0722][k], 0.05);
  return [...document.querySelectorAll("main figcaption span")].map((span) => {
    const ratio = light(getComputedStyle(span).color) / light(getComputedStyle(span.closest("figure")).backgroundColor);
    return Math.max(ratio, 1 / ratio);
  });
}"""


@pytest.fixture(params=["chromium", "firefox"])
def browser(request, launch):
    return launch(request.param)


def wall(points):
    return 130 + scene(2)(points) / 2


@pytest.fixture(scope="module")
def edited(aligned, tmp_path_factory):
    """400 records in two groups, whose lowest scores are a tie and two that are shown alike."""
    out = shutil.copytree(aligned[1], tmp_path_factory.mktemp("edited") / "out")
    ok = [each for each in read_records(out) if each.ok]
    scores = [0.125, 0.1149, 0.1146, *np.linspace(0.5, 0.9, 13).tolist()]
    ok = [replace(each, score=score, group=k % 2) for k, (each, score) in enumerate(zip(ok, scores, strict=True))]
    more = [replace(ok[-1], file=f"more/{k}.png") for k in range(382)]
    write_records(out, [*ok, *more, *(each for each in read_records(aligned[1]) if not each.ok)])
    write_collection_report(out, aligned[0], "gradients", written=True)
    return out, [each.file for each in ok[2::-1]]


def test_a_card_and_the_table_agree_on_each_score_and_on_the_worst(edited, open_report):
    page, worst = open_report(edited[0]), edited[1]
    cards = page.locator("section", has_text="The weakest matches").locator(".card")
    page.get_by_label("Show", exact=True).select_option("Aligned")
    page.get_by_role("button", name="Score").click()
    assert listed(page)[:3] == cards.locator("b").all_inner_texts()[:3] == worst
    assert cards.locator(".quiet").all_inner_texts()[:3] == [f"Score {each}" for each in listed(page, 2)[:3]]


def test_groups_errors_and_the_heading_of_a_long_run(edited, open_report):
    page = open_report(edited[0])
    expect(page.get_by_role("heading", level=1)).to_have_text("Alignment of parts")
    expect(page.locator("#shown-rows")).to_have_text("1 to 50 of 400")
    open_item(page, "cut.png")
    expect(page.locator("#details")).to_contain_text(re.compile("Error: .*Truncated"))
    expect(page.get_by_label("Slider")).to_be_disabled()
    page.keyboard.press("Escape")
    page.get_by_role("link", name="Group 0: 8 images").click()
    expect(page.locator(".tag")).to_have_text(["Before", "After"])
    page.keyboard.press("ArrowRight")
    opened(page, "Group 1: 390 images")


def test_an_option_never_breaks_across_lines(aligned, open_report):
    page = open_report(aligned[1])
    options = page.locator("#problems").get_by_text(re.compile("^--[a-z-]+$"))
    for width in range(300, 400, 12):
        page.set_viewport_size({"width": width, "height": 600})
        assert options.evaluate_all("all => [...new Set(all.map((each) => each.getClientRects().length))]") == [1]


def test_the_overlays_legend_is_true_for_a_dark_stain_on_a_light_ground(tmp_path, open_report):
    stained = eight_bit(view(wall))
    stained[80:120, 100:140] = 10
    first, second = sorted(save_all(tmp_path / "in", [stained, eight_bit(view(wall))]).iterdir())
    congeal_command("register", first, second, "-o", tmp_path / "out")
    open_item(page := open_report(tmp_path / "out"), "1.png", "Overlay")
    page.get_by_label("Marks", exact=True).uncheck()
    pixels = seen(page.locator(".pane"))
    red, green, blue = pixels[len(pixels) // 2, pixels.shape[1] // 2]
    assert green > 3 * max(red, blue)
    expect(page.locator("#legend")).to_contain_text("dark in Reference alone is green")


def test_the_page_of_an_inspection_has_one_scale_and_says_how_sure_it_is(tmp_path, open_report):
    good = save_all(tmp_path / "good", hooks(8)[0])
    parts = save_all(tmp_path / "parts", [*hooks(1, 2, drilled)[0], *hooks(4, 3)[0]])
    words = "--good", good, "--features", "gradients", "--resolution", 112
    congeal_command("inspect", parts, *words, "-o", out := tmp_path / "out")
    page, passed = open_report(out), [each for each in records_of(out) if each["verdict"] == "pass"]
    closest = page.locator("section", has_text="The closest passes").locator(".card b").first
    expect(closest).to_have_text(max(passed, key=lambda each: each["anomaly"])["file"])
    trust = page.locator("section", has_text="How far the threshold")
    assert "with 8 good parts the rate may be up to 11%" in trust.inner_text()
    assert trust.bounding_box()["y"] < page.locator("#records").bounding_box()["y"]
    open_item(page, "0.png")
    assert "score" not in (page.inner_text("main") + page.inner_text("#details")).lower()
    assert f"anomaly {listed(page, 2)[0]} " in page.inner_text("#details")


def test_growth_over_visits_and_a_pair_that_did_not_change(tmp_path, open_report):
    pictures = [[view(wall, noise=1)] * 2] + [
        [view(each, noise=1, seed=k) for each in (cracked(wall, 50 * k), wall)] for k in (1, 2)
    ]
    folders = [save_all(tmp_path / f"visit{k}", map(eight_bit, each)) for k, each in enumerate(pictures)]
    congeal_command("compare", *folders, "-o", out := tmp_path / "out")
    figure = (page := open_report(out)).locator(".plot")
    figure.locator("svg").hover(position={"x": figure.locator("svg").bounding_box()["width"] - 9, "y": 9})
    (region,) = next(each["regions"] for each in records_of(out) if each["file"] == "visit2/0.png")
    expect(figure.locator("output")).to_have_text(f"visit 2: region 1 {region['area']}")
    open_item(page, "visit2/1.png")
    expect(page.locator("#details")).to_contain_text("Unchanged")
    assert (page.locator(".pane img").count(), page.locator(".pane polygon").count()) == (2, 0)


@pytest.fixture(scope="module")
def wells(tmp_path_factory):
    home = tmp_path_factory.mktemp("wells")
    stacks = write_positions(home / "wells.ome.tif", [time_lapse(sign * DRIFTS[:3]) for sign in (1, -1)], "TZYX")
    congeal_command("register", stacks, "-o", home / "out")
    return home / "out"


def test_several_series_that_drift_along_z(wells, open_report):
    figure = (page := open_report(wells)).locator(".plot", has_text="Drift along Z")
    assert min(page.evaluate(CONTRASTS)) > 4.5
    place = {"x": figure.locator("svg").bounding_box()["width"] * 5.5 / 6, "y": 9}
    figure.locator("svg").hover(position=place)
    drift = re.fullmatch(r"series 1, frame 2: (\S+)", figure.locator("output").inner_text())[1]
    assert float(drift) == pytest.approx(DRIFTS[2][2], abs=0.2)  # The opposite of the shift that is applied.
    figure.locator("svg").click(position=place)
    opened(page, "wells.ome.tif, series 1, frame 2")
    expect(page.locator("#details")).to_contain_text("planes")


@pytest.fixture(scope="module")
def spotty(tmp_path_factory):
    return drifting_movie(tmp_path_factory.mktemp("spotty"), 100, hot=[(40, 30), (20, 70)])


def test_hot_pixels_leave_no_trails_in_the_mean(spotty, open_report):
    (page := open_report(spotty)).get_by_role("link", name="The mean of").click()
    opened(page, "The mean of")
    mean = picture_in(page, (96, 96), 1)
    assert (mean[30, 40:45] - np.maximum(mean[29, 40:45], mean[31, 40:45])).max() < 15


def test_the_page_of_apply_names_the_earlier_run(spotty, tmp_path, open_report):
    earlier = shutil.copytree(spotty, tmp_path / "monday")
    congeal_command("apply", earlier, spotty.parent / "movie.tif", "-o", tmp_path / "out")
    assert "the run in monday" in open_report(tmp_path / "out").inner_text("header")


def test_a_smoothed_video_says_how_much_shake_went(tmp_path, open_report):
    shake = 2 * (-1) ** np.arange(16)
    frames = save_all(tmp_path / "in", [eight_bit(view(wall, similarity(shift=(x, 0)), (120, 100))) for x in shake])
    congeal_command("register", frames, "--smooth", 1, "--frame-rate", 10, "-o", tmp_path / "out")
    removed = re.search(r"Smoothing removed (\S+) px", open_report(tmp_path / "out").inner_text("main"))[1]
    assert float(removed) == pytest.approx(2, abs=0.3)
