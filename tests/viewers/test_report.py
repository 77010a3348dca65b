"""The page: its answer, its table and its summary."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from drawn import congeal_command, records_of, similarity
from pages import choose, likeness, listed, open_item, picture_in, seen
from playwright.sync_api import expect
from scenes import spots, view

from congeal.io.results.layout import read_records, write_records
from congeal.report.collection import write_collection_report


def test_the_page_opens_on_a_plain_answer_and_on_what_to_try(aligned, open_report):
    page = open_report(aligned[1])
    expect(page.get_by_text("16 of 18 images were aligned. 2 need a look.")).to_be_in_viewport()
    assert page.title() == "align parts → out · congeal"
    stray = page.locator(".trouble", has_text="stray.png")
    assert "does not resemble the collection" in stray.inner_text() and "What to try: if" in stray.inner_text()
    assert seen(stray.get_by_role("img")).std() > 20
    assert "Truncated" in page.locator(".trouble", has_text="cut.png").inner_text()


def test_every_record_can_be_searched_filtered_and_sorted(aligned, open_report):
    page, records = open_report(aligned[1]), records_of(aligned[1])
    assert sorted(listed(page)) == sorted(each["file"] for each in records)
    assert listed(page)[:2] == ["cut.png", "stray.png"]
    page.get_by_role("searchbox").fill("3.PNG")
    assert listed(page) == ["3.png", "13.png"]
    page.get_by_role("searchbox").fill("")
    page.get_by_role("link", name="Rejected: 1").click()
    expect(page.locator("tbody tr")).to_have_text([re.compile("stray.png")])
    page.get_by_label("Show").select_option("Aligned")
    angles = sorted(np.degrees(np.arctan2(*np.array(each["matrix"])[1::-1, 0])) for each in records if "matrix" in each)
    for expected in angles, angles[::-1]:
        page.get_by_role("button", name="Angle").click()
        assert np.array(listed(page, 3), float) == pytest.approx(expected, abs=0.01)


def test_ten_thousand_records_stay_small_and_can_be_searched(aligned, tmp_path, open_report):
    out, records = shutil.copytree(aligned[1], tmp_path / "out"), list(read_records(aligned[1]))
    ok = [each for each in records if each.ok]
    write_records(out, [*records, *(replace(ok[i % 16], file=f"more/{i}.png") for i in range(10_000))])
    write_collection_report(out, aligned[0], "gradients", written=True)
    assert (out / "report.html").stat().st_size < 7e5
    page = open_report(out)
    assert page.locator("#shown-rows").inner_text() == "1 to 50 of 10,018"
    page.get_by_role("button", name="Next").click()
    assert listed(page)[0] == "more/32.png"
    page.get_by_role("searchbox").fill("9999")
    assert listed(page) == ["more/9999.png"]


def test_mailed_alone_it_keeps_its_summary_and_says_where_the_other_pictures_are(aligned, tmp_path, browser):
    with browser.new_context() as context:
        (page := context.new_page()).goto(shutil.copy(aligned[1] / "report.html", tmp_path / "alone.html").as_uri())
        open_item(page, "3.png")
        assert "Open the report in its output folder" in page.inner_text("#stage")
    with browser.new_context(java_script_enabled=False) as context:
        (page := context.new_page()).goto((tmp_path / "alone.html").as_uri())
        assert "16 of 18" in page.inner_text("header")
        assert min(seen(image).std() for image in page.get_by_role("img", name="After").all()) > 10


def test_a_summary_picture_opens_large(aligned, open_report):
    page = open_report(aligned[1])
    page.get_by_role("link", name="The mean image").click()
    expect(page.locator(".tag")).to_have_text(["Before", "After"])
    assert page.locator(".pane img").last.bounding_box()["width"] > 500


@pytest.fixture(scope="module")
def dim_movie(tmp_path_factory):
    """400 frames of 16 bits with a few photons a pixel. Frames 100 to 139 and 300 are dark."""
    home, rng = tmp_path_factory.mktemp("dim"), np.random.default_rng(0)
    light = view(spots(side=140, count=50), similarity(), (140, 96))
    shifts = np.arange(400) // 20
    frames = np.array([100 + rng.poisson(1 + 12 * light[:, shift : shift + 96]) for shift in shifts], np.uint16)
    frames[100:140] = frames[300] = 0
    tifffile.imwrite(home / "dim.tif", frames, photometric="minisblack")
    assert congeal_command("register", home / "dim.tif", "-o", home / "out").exit_code == 3
    return home / "out", light


def test_failed_frames_are_marked_on_the_plot_and_all_listed(dim_movie, open_report):
    page = open_report(dim_movie[0])
    assert "frames that were not aligned: 100 to 139, 300." in page.inner_text("header")
    assert "the motion is unknown, so the frame was copied unmoved" in page.inner_text("header")
    plot = seen(page.get_by_role("img", name="Drift of the scene").first)
    red = np.median(plot[..., 0] - plot[..., 2], axis=0) > 40
    marked = set(np.flatnonzero(red) * 400 // len(red))
    assert {*range(101, 139), 300} <= marked <= {*range(98, 142), *range(298, 303)}
    page.get_by_label("Show").select_option("Needs a look")
    assert listed(page) == [f"dim.tif, frame {frame}" for frame in (*range(100, 140), 300)]


def test_the_mean_of_a_dim_movie_is_visibly_sharper_afterwards(dim_movie, open_report):
    card = open_report(dim_movie[0]).get_by_role("link", name="The mean of")
    before, after = (seen(image).mean(2)[::4, 90:-90:4] for image in card.get_by_role("img").all())
    assert np.diff(after, axis=1).std() > 1.2 * np.diff(before, axis=1).std()
    assert after.std() > before.std()


def test_a_sequence_is_opened_from_its_plot_and_scrubbed_and_played(dim_movie, open_report):
    page, light = open_report(dim_movie[0]), dim_movie[1]
    plot = page.get_by_role("img", name="Drift of the scene").first
    plot.click(position={"x": plot.bounding_box()["width"] * 390.5 / 400, "y": 40})
    expect(page.get_by_role("dialog").get_by_role("heading")).to_have_text("dim.tif, frame 390")
    expect(page.locator(".tag")).to_have_text(["Before", "After"])
    before, after = (picture_in(page, (96, 96), pane) for pane in (0, 1))
    assert likeness(before, light[:, 19:115]) > 0.7 > 0.4 > likeness(before, light[:, :96])
    assert likeness(after, light[:, :96]) > 0.7
    page.get_by_role("slider", name="Frame").fill("120")
    expect(page.locator("#details")).to_contain_text("What to try: check the exposure")
    cursor, own = (page.locator(f"#player {part}").first.bounding_box() for part in (".cursor", "svg"))
    assert (cursor["x"] - own["x"]) / own["width"] == pytest.approx(0.3, abs=0.01)
    page.get_by_role("button", name="Play").click()
    expect(page.locator("#details")).to_contain_text("Aligned", timeout=60_000)
    page.get_by_role("button", name="Pause").click()
    expect(page).to_have_url(re.compile(f"frame.{page.get_by_role('slider', name='Frame').input_value()}$"))


def test_on_a_phone_in_the_dark_everything_fits_and_is_legible(dim_movie, open_report):
    page = open_report(dim_movie[0])
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert min(each.bounding_box()["height"] for each in page.locator("main .chart span").all()) >= 13
    assert np.median(seen(page.locator("header"))) < 50
    open_item(page, "dim.tif, frame 0")
    choose(page, "Slider")
    assert page.evaluate("document.querySelector('dialog').scrollWidth") <= 360
    assert min(page.locator(".pane").bounding_box()[side] for side in ("width", "height")) >= 280
