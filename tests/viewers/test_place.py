"""The page keeps the user's place, in Chromium and in Firefox."""

import re

import numpy as np
import pytest
from drawn import clouds, congeal_command, save_all, similarity
from faulty import drilled, hole_in, hooks
from pages import choose, heading, listed, open_item, opened, seen
from playwright.sync_api import expect
from reports import drifting_movie
from scenes import cracked, eight_bit, scene, view


@pytest.fixture(params=["chromium", "firefox"])
def browser(request, launch):
    return launch(request.param)


@pytest.fixture(scope="module")
def changes(tmp_path_factory):
    """A cracked wall, one with a large patch at its right edge, one that did not change, and another wall."""
    home = tmp_path_factory.mktemp("changes")

    def wall(points):
        return 130 + scene(2)(points) / 2

    later = [view(light, similarity(shift=(2, 1)), noise=1) for light in (cracked(wall, 30), wall, wall)]
    later[1][40:160, 140:] = 20
    save_all(home / "before", [eight_bit(view(wall, noise=1))] * 4)
    save_all(home / "after", [*map(eight_bit, later), clouds(1, (240, 200))])
    congeal_command("compare", home / "before", home / "after", "-o", home / "out")
    return home / "out"


@pytest.fixture(scope="module")
def movie(tmp_path_factory):
    return drifting_movie(tmp_path_factory.mktemp("movie"), 120, dark=[30, *range(70, 76)])


def region_line(page):
    return page.get_by_role("dialog").get_by_role("button", name=re.compile("^1: at"))


def fit_button(page):
    return page.get_by_role("button", name="Fit")


def test_the_keys_work_after_a_region_was_chosen_and_at_the_end_of_the_list(changes, open_report):
    names = listed(page := open_report(changes))
    open_item(page, names[0])
    region_line(page).click()
    for key in "5", "ArrowRight":
        page.keyboard.press(key)
    expect(page.get_by_label("Overlay")).to_be_checked()
    expect(heading(page)).to_have_text(names[1])
    for _ in names[2:]:
        page.get_by_role("button", name="Next item").click()
    page.keyboard.press("ArrowLeft")
    expect(heading(page)).to_have_text(names[-2])


def test_a_reload_shows_the_same_item_view_zoom_and_table(changes, open_report):
    (page := open_report(changes)).get_by_role("button", name="Name").click()
    for chosen in "Difference", "Overlay":
        open_item(page, "1.png", chosen)
        page.keyboard.press("Escape")
    open_item(page, "0.png")
    region_line(page).click()
    page.keyboard.press("+")
    outline = page.locator(".chosen polygon").last.bounding_box()
    page.wait_for_timeout(300)
    page.reload()
    expect(heading(page)).to_have_text("0.png")
    expect(page.locator("#stage[data-view=overlay] .chosen")).to_be_visible()
    assert page.locator(".chosen polygon").last.bounding_box() == pytest.approx(outline, abs=1)
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_be_hidden()
    assert listed(page) == ["0.png", "1.png", "2.png", "3.png"]


def test_closed_items_leave_no_steps_for_the_back_button(changes, open_report):
    (page := open_report(changes)).get_by_role("link", name="Changed: 2", exact=True).click()
    for name in "0.png", "1.png", "0.png":
        open_item(page, name)
        page.get_by_role("button", name="Close").click()
        expect(page.get_by_role("dialog")).to_be_hidden()
    page.evaluate("history.back()")
    expect(page.locator("tbody tr")).to_have_count(4)


def test_the_next_item_is_shown_whole_and_a_zoom_is_evident(changes, open_report):
    (page := open_report(changes)).get_by_role("button", name="Name").click()
    open_item(page, "0.png")
    region_line(page).click()
    expect(fit_button(page)).to_contain_text("now")
    page.keyboard.press("ArrowRight")
    expect(fit_button(page)).to_have_text("Fit")
    expect(heading(page)).to_have_text("1.png")


def test_a_large_region_is_highlighted_and_its_label_is_in_view(changes, open_report):
    open_item(page := open_report(changes), "1.png")
    pane = page.locator(".pane").last

    def yellow():
        return (np.abs(seen(pane) - (255, 230, 0)).max(2) < 30).sum()

    assert yellow() == 0
    region_line(page).click()
    page.locator(".chosen").wait_for()
    label, box = pane.locator(".chosen text").bounding_box(), pane.bounding_box()
    assert yellow() > 1000 and label["x"] + label["width"] <= box["x"] + box["width"]


def test_without_alignment_a_fault_is_marked_on_the_input(tmp_path, open_report):
    (faulty,), (pose,) = hooks(1, 2, drilled)
    good, part = save_all(tmp_path / "good", hooks(8)[0]), save_all(tmp_path / "parts", [faulty])
    congeal_command(
        "inspect", part, "--good", good, "--features", "gradients", "--resolution", 112, "-o", tmp_path / "out"
    )
    open_item(page := open_report(tmp_path / "out"), "0.png")
    page.get_by_label("Without alignment").check()
    expect(page.locator(".tag").first).to_have_text("Input")
    region_line(page).click()
    page.locator(".chosen").wait_for()
    pane = page.locator(".pane").first
    image, box, outline = (
        each.bounding_box() for each in (pane.locator("img").first, pane, pane.locator("polygon").last)
    )
    hole = np.array([image["x"], image["y"]]) + (hole_in(pose) + 0.5) * image["width"] / faulty.shape[1]
    assert 0 < hole[0] - outline["x"] < outline["width"] and 0 < hole[1] - outline["y"] < outline["height"]
    x, y = (hole - (box["x"], box["y"])).round().astype(int)
    assert np.ptp(seen(pane)[y, x]) > 20  # It is tinted.


def test_a_pair_that_was_rejected_keeps_the_view_that_is_chosen(changes, open_report):
    open_item(page := open_report(changes), "3.png")
    choose(page, "Slider")
    expect(page.locator(".tag")).to_have_text(["Before", "After, not aligned"])
    expect(page.locator("#details")).to_contain_text("--transform nonrigid in place of homography")


def test_a_bookmark_to_a_missing_item_says_so(changes, open_report):
    (page := open_report(changes)).evaluate("location.hash = 'item=<b>gone.png&zoom=x&view=none'")
    expect(page.get_by_role("alert")).to_contain_text("no item named “<b>gone.png”")


def test_a_search_says_what_the_filter_hides(changes, open_report):
    (page := open_report(changes)).get_by_label("Show", exact=True).select_option("Changed")
    page.get_by_role("searchbox").fill("2.png")
    expect(page.locator("#shown-rows")).to_have_text("The filter hides 1 match.")
    page.get_by_role("button", name="Show all matches").click()
    assert (listed(page), listed(page, 1)) == (["2.png"], ["Unchanged"])


def test_after_playing_the_arrows_go_through_the_frames_and_the_address_follows(movie, open_report):
    (page := open_report(movie)).get_by_role("button", name="Shift right").click()
    open_item(page, first := listed(page)[0])
    page.keyboard.press(" ")
    expect(page).to_have_url(re.compile(rf"frame\+(?!{first.split()[-1]}&)\d+&.*play=1"))
    page.keyboard.press(" ")
    paused = int(page.get_by_role("slider", name="Frame").input_value())
    page.keyboard.press("ArrowLeft" if paused > 60 else "ArrowRight")
    expect(heading(page)).to_have_text(f"movie.tif, frame {paused + (-1 if paused > 60 else 1)}")


def test_from_a_card_the_arrows_go_through_the_cards(movie, open_report):
    cards = (page := open_report(movie)).locator("section", has_text="The least exact").locator(".card")
    names = cards.locator("b").all_inner_texts()
    cards.first.click()
    opened(page, names[0])
    page.keyboard.press("ArrowRight")
    expect(heading(page)).to_have_text(names[1])
    expect(page.locator("#item-place")).to_have_text("The least exact: 2 of 6")


def test_the_next_page_of_the_table_begins_at_its_top(movie, open_report):
    (page := open_report(movie)).locator("tbody tr").last.scroll_into_view_if_needed()
    following = page.get_by_role("button", name="Next", exact=True)
    expect(following).to_be_in_viewport()
    following.click()
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr").first).to_contain_text("frame 100")
    expect(page.locator("tbody tr").first).to_be_in_viewport()
    expect(following).to_be_focused()


def test_all_problems_of_one_kind_are_listed_without_their_code(movie, open_report):
    (page := open_report(movie)).get_by_role("link", name="List all like these").click()
    expect(page.locator("tbody tr")).to_have_count(7)
    assert page.get_by_role("searchbox").input_value() == ""


def test_the_drift_is_told_read_under_the_pointer_and_a_mark_can_be_hit(movie, open_report):
    page = open_report(movie)
    assert re.search(r"drifted by up to 5\.\d px, in frame 1\d\d: 5\.\d px left", page.inner_text("main"))
    figure = page.locator("main .plot").first
    width = (plot := figure.locator("svg")).bounding_box()["width"]
    plot.hover(position={"x": width * 50.5 / 120, "y": 40})
    right = re.match(r"frame 50: right (\S+),", figure.locator("output").inner_text())[1]
    assert float(right) == pytest.approx(-2, abs=0.2)
    zero, line = (figure.locator(each).first.bounding_box() for each in ("line.zero", "path"))
    assert zero["y"] == pytest.approx(line["y"], abs=8)  # The drift starts at zero, and is negative.
    assert page.locator(".plot", has_text="Score").locator(".scale span").first.inner_text() <= "1"
    plot.click(position={"x": width * 30.5 / 120 + 5, "y": 40})
    opened(page, "movie.tif, frame 30")


@pytest.mark.parametrize("size", [(360, 640), (740, 360)])
def test_on_a_phone_the_reason_the_player_and_the_pictures_are_within_reach(movie, open_report, size):
    (page := open_report(movie)).set_viewport_size({"width": size[0], "height": size[1]})
    row = page.locator("tbody tr", has_text="frame 30")
    assert all(
        each["x"] + each["width"] <= size[0] for each in (row.bounding_box(), row.locator("td").last.bounding_box())
    )
    assert "0.00" not in row.inner_text()
    open_item(page, "movie.tif, frame 30")
    for control in "#details b >> nth=0", "#playing", "#scrub", "#close", "#zoom-fit", "#views", "#stage":
        expect(page.locator(control)).to_be_in_viewport(ratio=0.99)
    assert min(page.locator("#stage").bounding_box()[side] for side in ("width", "height")) >= 260
