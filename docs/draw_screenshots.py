"""Take the screenshots of the report and of the napari plugin. It needs Chromium and a screen."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import napari
import numpy as np
import tifffile
from draw_pictures import HERE, run_tutorial
from PIL import Image
from playwright.sync_api import sync_playwright
from qtpy.QtTest import QTest


def report() -> None:
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        path, out = Path(scratch) / "cells.tif", Path(scratch) / "steady"
        tifffile.imwrite(path, run_tutorial("microscopy")["movie"][:, 0])
        subprocess.run([sys.executable, "-m", "congeal", "register", path, "-o", out], check=False)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 960, "height": 760})
        page.goto((out / "report.html").as_uri() + "#item=cells.tif, frame 34")
        page.locator(".pane").first.wait_for()
        page.screenshot(path=HERE / "viewer.jpg", quality=80)


def plugin() -> None:
    viewer = napari.Viewer()
    viewer.window.resize(1150, 680)
    viewer.add_image(run_tutorial("microscopy")["movie"][:, 0], name="cells", colormap="green", contrast_limits=(0, 70))
    widget = viewer.window.add_plugin_dock_widget("congeal", "Hold a time-lapse still")[1]
    widget.runner.start.click()
    while not widget.runner.start.isEnabled():
        QTest.qWait(50)
    viewer.dims.set_current_step(0, 39)
    viewer.reset_view()
    QTest.qWait(500)
    pixels = np.asarray(viewer.screenshot(canvas_only=False, flash=False))
    Image.fromarray(pixels[..., :3]).save(HERE / "napari.jpg", quality=80)
    viewer.close()


if __name__ == "__main__":
    report()
    plugin()
