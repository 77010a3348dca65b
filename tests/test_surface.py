"""Every name here is a promise: a release may add to these lists, and never take from them."""

import inspect
import subprocess
import sys

import congeal
import congeal.nn


def test_the_public_names():
    assert set(congeal.__all__) == {
        "Aligner", "Alignment", "AlignmentError", "CongealError", "InputError", "Transform",
        "__version__", "fit", "load",
    }  # fmt: skip
    assert set(congeal.nn.__all__) == {
        "AffineMatrix", "RateEncoder", "RecurrentAligner", "rate_loss",
    }  # fmt: skip
    assert all(getattr(module, name) for module in (congeal, congeal.nn) for name in module.__all__)


def test_the_public_arguments():
    promised = {
        congeal.fit: "images transform features method reference mask size seed device",
        congeal.load: "path device",
        congeal.Aligner.align: "self image fast size interpolation fill",
        congeal.Transform.warp: "self image size interpolation fill",
        congeal.Transform.similarity: "angle zoom shift centre",
    }
    for function, names in promised.items():
        assert list(inspect.signature(function).parameters) == names.split()


def heavy_imports(*words):
    command = [sys.executable, "-X", "importtime", "-m", "congeal", *map(str, words)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.split("|")[-1].strip() for line in lines} & {"numpy", "cv2", "torch", "transformers"}


def test_help_imports_nothing_heavy():
    assert heavy_imports("--help") == heavy_imports("align", "--help") == set()
