"""Runs whose reports several tests open."""

import numpy as np
import tifffile
from drawn import congeal_command, similarity
from scenes import spots, view


def drifting_movie(home, count, dark=(), hot=(), options=()):
    """The output folder for a scene that moves one pixel to the left after every 20 frames."""
    light, rng = view(spots(side=140, count=50), similarity(), (140, 96)), np.random.default_rng(0)
    frames = np.array([100 + rng.poisson(200 * light[:, k // 20 :][:, :96]) for k in range(count)], np.uint16)
    for x, y in hot:
        frames[:, y, x] = 4000
    frames[list(dark)] = 0
    tifffile.imwrite(home / "movie.tif", frames, photometric="minisblack")
    congeal_command("register", home / "movie.tif", *options, "-o", home / "out")
    return home / "out"
