"""The large view, judged by the pixels on the screen."""

import re

import numpy as np
import pytest
import tifffile
from drawn import clouds, congeal_command, save_all, similarity
from pages import choose, likeness, listed, open_item, picture_in, seen
from playwright.sync_api import expect
from scenes import about_centre, cracked, eight_bit, scene, view

SIZE = 240, 200
REFERENCE = view(scene())
TILTED = about_centre(25, 0.8) @ np.array([[1, 0, 0], [0, 1, 0], [4e-4, 0, 1]])


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    """A browser can show the PNGs. It gets the TIFF as a preview, which it has to move itself."""
    home = tmp_path_factory.mktemp("pairs")
    folder = save_all(home / "in #1", [eight_bit(REFERENCE), eight_bit(view(scene(), TILTED)), clouds(1, SIZE)])
    tifffile.imwrite(folder / "deep.tif", (view(scene(), TILTED) * 3).astype(np.uint16))
    congeal_command("register", folder / "0.png", folder, "-o", home / "out")
    return home / "out"


@pytest.fixture(scope="module")
def changes(tmp_path_factory):
    """Ten pairs. The later pictures are darker, and all but the first have a crack."""
    home = tmp_path_factory.mktemp("changes")

    def wall(points):
        return 130 + scene(2)(points) / 2

    save_all(home / "before", [eight_bit(view(wall, noise=1))] * 10)
    later = [0.5 * view(cracked(wall, 12 * number), similarity(shift=(2, 1)), noise=1) for number in range(10)]
    congeal_command("compare", home / "before", save_all(home / "after", map(eight_bit, later)), "-o", home / "out")
    return home / "out"


@pytest.mark.parametrize("name", ["1.png", "deep.tif"])
def test_the_aligned_picture_lies_on_the_reference(pairs, open_report, name):
    open_item(page := open_report(pairs), name, "Side by side")
    assert likeness(picture_in(page, SIZE, 0), REFERENCE) > 0.99
    assert likeness(picture_in(page, SIZE, 1), REFERENCE, 55) > 0.98
    page.get_by_label("Without alignment").check()
    expect(page.locator(".tag")).to_have_text(["Reference", "Input"])
    assert likeness(picture_in(page, SIZE, 1), view(scene(), TILTED)) > 0.95


def test_overlay_and_difference_show_only_what_is_not_aligned(pairs, open_report):
    page = open_report(pairs)
    for name in "Overlay", "Difference":
        amounts = []
        for unaligned in False, True:
            page.goto(f"{page.url.partition('#')[0]}#item=1.png&view={name.lower()}")
            page.reload()
            page.locator(".pane").wait_for()
            page.get_by_label("Without alignment").set_checked(unaligned)
            expect(page.locator(".tag")).to_contain_text("Input" if unaligned else "Aligned")
            middle = seen(page.locator(".pane"))[250:400, 450:600]
            amounts.append(np.abs(middle[..., 0] - middle[..., 1] * (name == "Overlay")).mean())
        assert amounts[0] < 4 < 25 < amounts[1]


def test_a_rejected_pair_has_its_picture_its_reason_and_a_remedy(pairs, open_report):
    open_item(page := open_report(pairs), "2.png")
    assert likeness(picture_in(page, SIZE, 1), clouds(1, SIZE)) > 0.99
    assert re.search("Rejected: no transform.*What to try: check", page.inner_text("#details"), re.DOTALL)


def brightness(page):
    """Of the left and the right third: about 195 in the earlier picture, and half of that in the later."""
    picture = picture_in(page, SIZE)[30:-10]
    return ["Before" if part.mean() > 150 else "After" for part in (picture[:, 10:80], picture[:, -80:-10])]


def test_the_side_marked_before_shows_before_also_after_back(changes, open_report):
    open_item(page := open_report(changes), "0.png", "Slider")
    before, after = (page.locator(".tag", has_text=text).bounding_box()["x"] for text in ("Before", "After"))
    assert before < after and brightness(page) == ["Before", "After"]
    page.locator(".divider").drag_to(page.locator(".pane"), target_position={"x": 1060, "y": 200})
    assert brightness(page) == ["Before", "Before"]
    page.get_by_role("slider").fill("3")
    assert brightness(page) == ["After", "After"]
    page.goto("about:blank")
    page.go_back()
    divider, pane = (page.locator(each).bounding_box() for each in (".divider", ".pane"))
    share = (divider["x"] + divider["width"] / 2 - pane["x"]) / pane["width"]
    assert 100 * share == pytest.approx(float(page.get_by_role("slider").input_value()), abs=0.5)


@pytest.mark.parametrize("motion", ["no-preference", "reduce"])
def test_the_blink_names_what_shows_and_can_be_stopped(changes, open_report, motion):
    (page := open_report(changes)).emulate_media(reduced_motion=motion)
    page.reload()
    open_item(page, "0.png", "Blink")
    shown = page.locator(".tag:visible")
    if motion == "no-preference":
        expect(shown).to_have_text("After")
        page.get_by_role("button", name="Stop blinking").click()
    expect(page.get_by_role("button", name="Start blinking")).to_be_visible()
    labels = []
    for _ in range(2):
        labels.append(shown.inner_text())
        page.wait_for_timeout(700)
        assert brightness(page) == [labels[-1]] * 2
        page.get_by_role("button", name="Swap").click()
    assert sorted(labels) == ["After", "Before"]


def test_the_checkerboard_takes_half_from_each(changes, open_report):
    open_item(page := open_report(changes), "0.png", "Checkerboard")
    assert (picture_in(page, SIZE) > 135).mean() == pytest.approx(0.5, abs=0.1)


def test_the_ranking_comes_first_and_a_region_can_be_zoomed_to(changes, open_report):
    page = open_report(changes)
    expect(page.locator("tbody tr").first).to_be_in_viewport()
    assert listed(page, 1) == ["Changed"] * 9 + ["Unchanged"]
    assert listed(page, 2)[:9] == sorted(listed(page, 2)[:9], reverse=True)
    open_item(page, "1.png", "Slider")
    small = page.locator(".pane polygon").bounding_box()
    page.get_by_role("button", name=re.compile(r"^1: at \(6\d, 7\d\)")).click()
    large, pane = (page.locator(each).bounding_box() for each in (".pane .halo", ".pane"))
    assert large["width"] > 3 * small["width"]
    assert large["x"] + large["width"] / 2 == pytest.approx(pane["x"] + pane["width"] / 2, abs=3)


def test_the_wheel_zooms_about_the_pointer_and_dragging_pans(changes, open_report):
    open_item(page := open_report(changes), "5.png", "Slider")
    first = page.locator(".pane polygon").bounding_box()
    page.mouse.move(first["x"], first["y"])
    page.mouse.wheel(0, -120)
    page.wait_for_function(
        f"document.querySelector('.pane polygon').getBoundingClientRect().width > {first['width'] + 9}"
    )
    page.mouse.down()
    page.mouse.move(first["x"] + 30, first["y"] - 20)
    moved = page.locator(".pane polygon").bounding_box()
    assert (moved["x"], moved["y"]) == pytest.approx((first["x"] + 30, first["y"] - 20), abs=4)


def test_it_works_by_keyboard_and_the_address_names_the_item(changes, open_report):
    page = open_report(changes)
    first, second = listed(page)[:2]
    page.locator("tbody a").first.focus()
    page.keyboard.press("Enter")
    page.locator(".pane").first.wait_for()
    for key in "ArrowRight", "6":
        page.keyboard.press(key)
    expect(page).to_have_url(re.compile(f"#item={second}&view=difference"))
    assert page.title().startswith(second)
    page.keyboard.press("Escape")
    expect(page.get_by_role("link", name=first, exact=True)).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_be_visible()
    choose(page, "Slider")
    page.go_back()
    expect(page.get_by_role("dialog")).to_be_hidden()
