"""Looking at a report in a browser, as a user does."""

import io

import numpy as np
from PIL import Image


def seen(locator):
    """An element's pixels (H, W, 3) on the screen."""
    return np.asarray(Image.open(io.BytesIO(locator.screenshot())).convert("RGB"), float)


def listed(page, column=0):
    """A column of the table."""
    return page.locator(f"tbody td:nth-child({column + 1})").all_inner_texts()


def open_item(page, name, view=None):
    page.locator("tbody").get_by_role("link", name=name, exact=True).click()
    opened(page, name)
    if view:
        choose(page, view)


def heading(page):
    return page.get_by_role("dialog").get_by_role("heading")


def opened(page, name):
    page.get_by_role("dialog").get_by_role("heading", name=name).wait_for()
    page.locator(".pane").first.wait_for()


def choose(page, view):
    page.get_by_label(view, exact=True).check()
    page.locator(f"#stage[data-view={'beside' if view == 'Side by side' else view.lower()}] .pane").first.wait_for()


def picture_in(page, size, pane=0):
    """What a pane shows of a whole canvas of `size`, in grey at that size."""
    pixels = seen(page.locator(".pane").nth(pane))
    whole = np.array(pixels.shape[1::-1])
    shown = np.multiply(size, (whole / size).min())
    box = (*(whole - shown) / 2, *(whole + shown) / 2)
    return np.asarray(
        Image.fromarray(pixels.mean(2).astype("f4")).resize(size, Image.BOX, np.clip(box, 0, None).tolist())
    )


def likeness(first, second, margin=20):
    inside = (slice(margin, -margin),) * 2
    return np.corrcoef(np.ravel(first[inside]), np.ravel(second[inside]))[0, 1]
