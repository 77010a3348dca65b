"""What a fit makes of bars, of several kinds, of a method that fails its test, and of the user's limits."""

import logging
from dataclasses import replace

import numpy as np
import pytest
from drawn import by_name, clouds, congeal_command, parts, refusal, save_all, spread, tee
from skimage import color, data, transform

import congeal
from congeal.collection import selection
from congeal.collection.template.validation import Stability
from congeal.collection.template.variants import Variants

pytestmark = pytest.mark.usefixtures("brief_training")


def barred(image):
    image = image.copy()
    image[:14] = image[-14:] = 0
    return image


def test_unrelated_photos_are_not_aligned_by_their_bars():
    photos = [data.camera(), data.coins(), data.moon(), data.text(), data.brick(), data.grass()]
    photos += [255 * color.rgb2gray(each()) for each in (data.astronaut, data.coffee, data.chelsea, data.rocket)]
    images = [barred(transform.resize(each, (128, 128), preserve_range=True).astype(np.uint8)) for each in photos]
    with pytest.raises(congeal.AlignmentError, match=r"no common pose.*bars"):
        congeal.fit(images, features="gradients")


def test_parts_are_aligned_behind_bars_and_the_model_keeps_them(tmp_path):
    images, poses = parts(12, size=(128, 128))
    congeal.fit([barred(image) for image in images[:9]], features="gradients").save(tmp_path / "model")
    aligner = congeal.load(tmp_path / "model")
    other_camera = parts(1, seed=3, size=(150, 110))
    found = [aligner.align(image).transform for image in [*map(barred, images), *other_camera[0]]]
    assert spread(found, poses + other_camera[1]) < 1.5
    assert aligner._model.marks is not None


def fork(x, y):
    """Much like a hook: a ring and a shaft, but with two prongs."""
    ring, shaft = abs(np.hypot(x + 26, y) - 12) - 5, np.maximum(abs(x + 4) - 12, abs(y) - 5)
    prongs = np.maximum(abs(x - 22) - 18, abs(abs(y) - 13) - 4)
    return np.minimum.reduce([ring, shaft, prongs, np.maximum(abs(x - 6) - 4, abs(y) - 17)])


@pytest.mark.parametrize("other", [tee, fork])
def test_a_second_kind_is_rejected_and_groups_are_suggested(tmp_path, other):
    hooks, poses = parts(10)
    folder, out = save_all(tmp_path / "in", hooks + parts(6, seed=1, shape=other)[0]), tmp_path / "out"
    result = congeal_command("align", folder, "--features", "gradients", "-o", out)
    records = list(by_name(out).values())
    assert [record["status"] for record in records] == ["ok"] * 10 + ["rejected"] * 6
    assert spread([record["matrix"] for record in records[:10]], poses) < 1
    assert "--groups" in result.stdout
    assert "--groups" in records[-1]["remedy"]


def test_two_kinds_in_equal_numbers_are_refused_by_name(tmp_path):
    folder = save_all(tmp_path / "in", parts(6)[0] + parts(6, seed=1, shape=fork)[0])
    assert "--groups" in refusal(congeal_command("align", folder, "--features", "gradients", "-o", tmp_path / "out"))


@pytest.mark.usefixtures("dinov2")
def test_a_rough_template_serves_when_matched_parts_fail_too(monkeypatch, caplog):
    monkeypatch.setattr(selection, "stability", lambda *_, **__: Stability(close=0.3, rough=1.0))
    monkeypatch.setattr(selection.calibration, "STIFF_SCORE", 2.0)
    monkeypatch.setattr(selection.MethodSelection, "_with_parts", lambda *_: None)
    images, poses = parts(5)
    with caplog.at_level(logging.WARNING):
        aligner = congeal.fit(images)
    assert "only roughly" in caplog.text
    assert spread([aligner.align(image).transform for image in images], poses) < 4


def dumbbell(x, y):
    return np.minimum(np.hypot(abs(x) - 26, y) - 13, np.maximum(abs(x) - 26, abs(y) - 4))


def test_a_limit_on_the_angle_keeps_a_symmetric_part_the_right_way_up(tmp_path):
    images, poses = parts(9, shape=dumbbell, angles=(-50, 50))
    congeal.fit(images, max_angle=60).save(tmp_path / "model")
    aligner = congeal.load(tmp_path / "model")
    assert spread([aligner.align(image).transform for image in images], poses) < 1


def test_limits_on_a_fitted_model(model):
    aligner, images = congeal.load(model), parts(8, seed=4)[0]
    for image in images:
        free = aligner.align(image)
        limited = aligner.align(image, max_angle=60)
        assert limited.ok == (abs(free.transform.angle) < 65)
        assert aligner.align(image, min_score=min(free.score + 0.001, 1)).code == "low_score"
    stray = aligner.align(clouds(0))
    assert (stray.code, bool(stray.remedy), stray.best_guess is None) == ("no_match", True, False)


def test_variants_place_an_unusual_member_and_survive_the_model_file(model, tmp_path):
    """Here the variants are of another shape than the mean, which stands for a face in profile."""
    images, poses = parts(6, shape=tee)
    usual, other = congeal.load(model)._model, congeal.fit(images, features="gradients")._model.groups[0].estimator
    kind = usual.groups[0]
    fine = kind.estimator.fine.view
    seen = fine.features.moved(other.fine.maps, np.diag([fine.reach / other.fine.view.reach] * 2 + [1])[None])
    limits = replace(kind.estimator.thresholds, least_score=0.8)
    for variants, ok in (None, False), (Variants(other.coarse.maps, seen), True):
        estimator = replace(kind.estimator, variants=variants, thresholds=limits)
        congeal.Aligner(replace(usual, groups=(replace(kind, estimator=estimator),))).save(tmp_path / "model")
        aligner = congeal.load(tmp_path / "model")
        results = [aligner.align(image) for image in images]
        assert [result.ok for result in results] == [ok] * 6
        assert not aligner.align(clouds(0)).ok
    assert spread([result.transform for result in results], poses) < 1
