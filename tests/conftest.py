import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from drawn import clouds, congeal_command, parts, save_all
from PIL import Image

import congeal


@pytest.fixture(scope="session")
def aligned(tmp_path_factory):
    """One whole `congeal align` of 16 parts, a stray and a broken file: (folder, out, poses, result)."""
    home = tmp_path_factory.mktemp("aligned")
    images, poses = parts(16)
    folder = save_all(home / "parts", images)
    Image.fromarray(clouds(0)).save(folder / "stray.png")
    (folder / "cut.png").write_bytes((folder / "0.png").read_bytes()[:500])
    return folder, home / "out", poses, congeal_command("align", folder, "-o", home / "out")


@pytest.fixture(scope="session")
def model(aligned):
    return aligned[1] / "model.safetensors"


@pytest.fixture(scope="session")
def trained_model(model, tmp_path_factory):
    """The same model, once `module` has trained its encoder."""
    (aligner := congeal.load(model)).module()
    aligner.save(path := tmp_path_factory.mktemp("trained") / "model.safetensors")
    return path


@pytest.fixture
def brief_training(monkeypatch):
    """An all but untrained encoder, so that the template's search has to find every pose."""
    from congeal.collection import learning

    config = learning.template_config
    monkeypatch.setattr(learning, "template_config", lambda *args: replace(config(*args), steps=3))


@pytest.fixture(scope="session")
def dinov2():
    import torch

    from congeal.collection.features import dino
    from congeal.errors import UnavailableError

    try:
        dino._backbone(torch.device("cpu"))
    except UnavailableError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    if chromium is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on PATH, or its path in CHROMIUM")
    with sync_playwright() as playwright:
        quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=chromium, args=quiet)


@pytest.fixture
def open_report(browser):
    """Opens a run's report, and fails if it logs an error or asks for anything that is not on the disk."""
    page, complaints = browser.new_page(viewport={"width": 1100, "height": 800}), []
    page.set_default_timeout(20_000)
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or complaints.append(request.url))

    def show(out):
        page.goto((out / "report.html").as_uri())
        page.locator("tbody tr").first.wait_for()
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        return page

    yield show
    page.close()
    assert not complaints


@pytest.fixture(scope="session")
def samples():
    return Path(__file__).parent / "samples"
