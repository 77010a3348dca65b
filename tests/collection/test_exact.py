"""Poses at full resolution: on the whole of one rigid thing, or on a datum."""

import numpy as np
import pytest
from drawn import by_name, congeal_command, hook, move, refusal, save_all, similarity, spread

import congeal

SIDE = 256
SPOTS = np.random.default_rng(0).uniform((-60, -34), (60, 34), (60, 2))


def plate(pose, rng, slide=0.0):
    """A plate with a hook and spots on it. Its right half is `slide` further along, as if mounted inexactly."""
    y, x = np.indices((SIDE, SIDE))
    x, y = move(np.linalg.inv(pose), np.c_[x.ravel(), y.ravel()]).T
    x = np.where(x > -15, x - slide, x)
    spots = sum(np.exp(-((x - a) ** 2 + (y - b) ** 2) / 8) for a, b in SPOTS)
    edge = np.maximum(abs(x) - 70, abs(y) - 42)
    light = 0.15 + 0.6 / (1 + np.exp(edge.clip(-30, 30))) - 0.3 / (1 + np.exp(hook(x, y).clip(-30, 30))) - 0.15 * spots
    levels = 255 * light.clip(0.01) ** rng.uniform(0.8, 1.2) + rng.normal(0, 1, x.shape)
    return levels.clip(0, 255).astype(np.uint8).reshape(SIDE, SIDE)


def plates(count, seed=0, slide=0.0, mirrored=()):
    rng = np.random.default_rng(seed)
    poses = [similarity(rng.uniform(-180, 180), 1, rng.uniform(115, 140, 2)) for _ in range(count)]
    poses = [pose @ np.diag([1, -1 if index in mirrored else 1, 1]) for index, pose in enumerate(poses)]
    return [plate(pose, rng, rng.uniform(-slide, slide)) for pose in poses], poses


def left_end(pose):
    y, x = np.indices((SIDE, SIDE))
    x, y = move(np.linalg.inv(pose), np.c_[x.ravel(), y.ravel()]).T.reshape(2, SIDE, SIDE)
    return (abs(x + 50) < 26) & (abs(y) < 48)


@pytest.mark.parametrize("mirrored", [(), (1, 4, 7)])
def test_one_rigid_thing_is_placed_exactly_also_by_a_saved_model(tmp_path, mirrored):
    images, poses = plates(10, mirrored=mirrored)
    congeal.fit(images[:7], transform="rigid", flips=bool(mirrored)).save(tmp_path / "model")
    aligner = congeal.load(tmp_path / "model")
    assert spread([aligner.align(image).transform for image in images], poses) < 0.05


def test_a_reference_stays_exactly_where_it_is():
    images, poses = plates(7)
    aligner = congeal.fit(images[1:], reference=images[0])
    assert spread([np.eye(3), *(aligner.align(image).transform for image in images[1:3])], poses[:3]) < 0.04


def test_the_pose_is_measured_on_the_datum_alone(tmp_path):
    images, poses = plates(8, slide=3)
    folder, out = save_all(tmp_path / "in", images), tmp_path / "out"
    datum = save_all(tmp_path / "datum", [left_end(poses[0])]) / "0.png"
    words = "align", folder, "--transform", "rigid", "--reference", folder / "0.png", "-o"
    congeal_command(*words, tmp_path / "whole")
    assert spread([record["matrix"] for record in by_name(tmp_path / "whole").values()], poses) > 0.5
    assert congeal_command(*words, out, "--datum", datum).exit_code == 0
    assert spread([np.eye(3), *(record["matrix"] for record in by_name(out).values())], poses[:1] + poses) < 0.1
    again = "align", folder, "--model", out / "model.safetensors", "-o", tmp_path / "again"
    assert "full resolution" in refusal(congeal_command(*again, "--fast"))
    assert "--datum is fixed" in refusal(congeal_command(*again, "--datum", datum))


def test_a_datum_may_be_drawn_on_an_aligned_image_and_a_part_that_lacks_it_is_rejected():
    images, poses = plates(8, slide=3)
    first = congeal.fit(images, transform="rigid")
    datum = first.align(images[0]).transform.warp(left_end(poses[0]), first.size, interpolation="nearest")
    aligner = congeal.fit(images, transform="rigid", datum=datum)
    assert spread([aligner.align(image).transform for image in images], poses) < 0.1
    inner = left_end(poses[1] @ similarity(0, 1.05))
    covered = aligner.align(np.where(inner, np.random.default_rng(0).normal(150, 2, inner.shape), images[1]))
    assert covered.code in ("no_datum", "no_match")


@pytest.mark.parametrize(
    ("datum", "settings", "cause"),
    [
        (np.zeros((SIDE, SIDE), bool), {}, "white"),
        (np.ones((SIDE, 90), bool), {}, "draw it on the reference"),
        (np.pad(np.ones((20, 20), bool), (0, SIDE - 20)), {}, "cannot be matched"),
        (np.ones((SIDE, SIDE), bool), {"groups": 2}, "one kind"),
    ],
)
def test_a_datum_that_cannot_serve_is_refused(datum, settings, cause):
    with pytest.raises(congeal.InputError, match=cause):
        congeal.fit(plates(5)[0], datum=datum, **settings)
