"""The lines of docs/conventions.md, run as they stand there."""

import re
from pathlib import Path

import numpy as np
from drawn import similarity
from scenes import scene, view

import congeal


def test_each_line_gives_congeals_image():
    light, matrix = scene(finest=20), similarity(25, 1.1, (40, -10)) @ [[1, 0.1, 0], [0, 1, 0], [0, 0, 1]]
    names = {"image": view(light, size=(120, 90)), "t": congeal.Transform(matrix), "size": (150, 110)}
    page = (Path(__file__).parents[2] / "docs/conventions.md").read_text("utf-8")
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1], names)
    truth = view(light, np.linalg.inv(matrix), (150, 110))
    inside = names["t"].warp(np.pad(np.ones((86, 116), np.float32), 2), (150, 110)) > 0.999
    for library in "opencv", "scikit_image", "scipy", "pillow", "pytorch":
        assert np.abs(np.asarray(names[f"by_{library}"]) - truth)[inside].mean() < 0.3, library
