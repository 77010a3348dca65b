import os
import shutil
from dataclasses import replace
from functools import cache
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
def launch():
    """Starts a browser by its name, once. Neither may reach the network."""
    from playwright.sync_api import sync_playwright

    @cache
    def launched(name):
        program = {"chromium": "chromium", "firefox": "firefox-esr"}[name]
        if (path := shutil.which(os.environ.get(name.upper(), program))) is None:
            missing = f"needs {program} on PATH, or its path in {name.upper()}"
            (pytest.fail if os.environ.get("CI") else pytest.skip)(missing)
        if name == "firefox":
            offline = {"network.dns.disabled": True}
            return playwright.firefox.launch(channel="moz-firefox", executable_path=path, firefox_user_prefs=offline)
        quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
        return playwright.chromium.launch(executable_path=path, args=quiet)

    with sync_playwright() as playwright:
        yield launched


@pytest.fixture
def browser(launch):
    return launch("chromium")


@pytest.fixture
def open_report(browser):
    """Opens a run's report, and fails if it logs an error or asks for anything that is not on the disk."""
    page, complaints = browser.new_page(viewport={"width": 1100, "height": 800}), []
    page.set_default_timeout(20_000)
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error.message))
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
