"""Poses at full resolution: on the whole of one rigid thing, or on a datum."""

import numpy as np
import pytest
from drawn import by_name, congeal_command, refusal, save_all, similarity, spread
from drawn_collections import SIDE, left_end, plates

import congeal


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
