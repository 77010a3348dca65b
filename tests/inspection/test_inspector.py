import logging
import pickle

import numpy as np
import pytest
from drawn import clouds, move, spread, washer
from faulty import boards, chipped_washer, drilled, empty, holds, hole_in, hooks, pebbles, without_barb
from PIL import Image

import congeal
from congeal.collection.features import dino
from congeal.errors import UnavailableError

SMALL = {"resolution": 168}


@pytest.fixture(scope="module", params=["gradients", "dinov2"])
def settings(request):
    if request.param == "dinov2":
        request.getfixturevalue("dinov2")
    return SMALL | {"features": request.param}


@pytest.fixture(scope="module")
def inspector(settings):
    return congeal.Inspector.fit(hooks(20)[0], **settings)


def share_passed(inspector, images):
    return np.mean([inspector.inspect(image).passed for image in images])


def test_good_parts_at_any_angle_pass_and_are_aligned(inspector):
    images, poses = hooks(12, seed=1)
    results = [inspector.inspect(image) for image in images]
    assert sum(result.passed for result in results) >= 10
    assert all(result.regions == [] and result.anomaly <= 1 for result in results if result.passed)
    assert spread([result.alignment.transform for result in results], poses) < 1


def test_a_fault_is_found_where_it_is_in_the_input(inspector):
    for image, pose in zip(*hooks(4, seed=2, shape=drilled), strict=True):
        result = inspector.inspect(image, pixel_size=0.5)
        assert result.ok and not result.passed
        assert holds(result.regions[0], hole_in(pose))
        assert result.regions[0].real_area == result.regions[0].area / 4
        assert result.heat_map.max() == pytest.approx(result.anomaly, abs=1e-3)
        assert np.hypot(*(np.unravel_index(result.heat_map.argmax(), image.shape)[::-1] - hole_in(pose))) < 8


def test_a_missing_piece_a_stray_and_an_empty_picture_never_pass(inspector):
    assert share_passed(inspector, [*hooks(3, shape=without_barb)[0], clouds(0), empty(), np.zeros((128, 128))]) == 0
    result = inspector.inspect(empty())
    assert not result.ok
    with pytest.raises(congeal.AlignmentError, match=result.code):
        _ = result.anomaly
    with pytest.raises(TypeError, match="passed"):
        bool(result)


def test_saved_pickled_and_deeper_give_one_answer(inspector, tmp_path):
    inspector.save(tmp_path / "model")
    (image,), _ = hooks(1, shape=drilled)
    expected = inspector.inspect(image).anomaly
    assert congeal.Inspector.load(tmp_path / "model").inspect(image).anomaly == expected
    assert pickle.loads(pickle.dumps(inspector)).inspect(image).anomaly == expected
    for other in image.astype(np.uint16) * 257, Image.fromarray(image).convert("RGB"), image / 255:
        assert inspector.inspect(other).anomaly == pytest.approx(expected, rel=0.03)
    assert congeal.load(tmp_path / "model").align(image).transform == inspector.inspect(image).alignment.transform


def test_four_good_parts_are_enough_and_the_promise_is_modest(settings):
    inspector = congeal.Inspector.fit(hooks(4)[0], **settings)
    assert share_passed(inspector, hooks(4, seed=2, shape=drilled)[0]) == 0
    assert share_passed(inspector, hooks(8, seed=1)[0]) >= 0.6
    assert "the rate may be up to 20%" in inspector.promise


def test_a_round_part(settings):
    inspector = congeal.Inspector.fit(hooks(16, shape=washer)[0], **settings)
    assert share_passed(inspector, hooks(6, seed=1, shape=washer)[0]) > 0.6
    for image, pose in zip(*hooks(3, seed=2, shape=chipped_washer), strict=True):
        assert holds(inspector.inspect(image).regions[0], move(pose, [[31, 0]])[0])


def test_in_a_jig_a_missing_or_misplaced_piece_is_a_fault(settings):
    inspector = congeal.Inspector.fit(boards(16), **settings)
    assert share_passed(inspector, boards(6, seed=1)) > 0.6
    assert holds(inspector.inspect(boards(1, seed=2, missing=2)[0]).regions[0], (100, 50))
    assert holds(inspector.inspect(boards(1, seed=2, moved=10)[0]).regions[0], (64, 55))


@pytest.mark.usefixtures("dinov2")
def test_parts_that_vary_by_nature_are_inspected_without_a_pose():
    inspector = congeal.Inspector.fit(pebbles(24)[0], **SMALL)
    results = [inspector.inspect(image) for image in pebbles(6, seed=1)[0]]
    assert sum(result.passed for result in results) >= 5
    assert all("no exact pose" in result.note for result in results)
    for image, middle in zip(*pebbles(3, seed=2, cracked=True), strict=True):
        assert inspector.inspect(image).heat_map[round(middle[1]), round(middle[0])] > 1
    ground = np.random.default_rng(0).normal(30, 2, (128, 128, 1)).repeat(3, 2).astype(np.uint8)
    green = pebbles(1, seed=3)[0][0][..., [1, 0, 2]]
    assert share_passed(inspector, [ground, green]) == 0


@pytest.mark.usefixtures("dinov2")
def test_a_piece_that_is_missing_from_a_part_without_a_pose():
    inspector, (y, x) = congeal.Inspector.fit(pebbles(24)[0], resolution=224), np.indices((128, 128))
    for image, (left, top) in zip(*pebbles(3, seed=4), strict=True):
        image[(x > left) & (np.abs(y - top) < 7)] = 30
        assert inspector.inspect(image).heat_map[round(top), round(left) + 8] > 1


def test_without_labels_the_few_faulty_ones_fail_although_they_share_a_fault(settings):
    good, faulty = hooks(24)[0], hooks(6, seed=1, shape=drilled)[0]
    inspector = congeal.Inspector.fit(good + faulty, all_good=False, **settings)
    assert share_passed(inspector, faulty) == 0
    assert share_passed(inspector, good) > 0.8
    assert "estimate" in inspector.promise


def test_examples_that_cannot_serve_are_named_and_do_not_blind_it(settings, caplog):
    good = hooks(12)[0]
    images = [*good, hooks(1, seed=1, shape=drilled)[0][0], good[0], clouds(0), np.zeros((128, 128))]
    with caplog.at_level(logging.WARNING):
        inspector = congeal.Inspector.fit(images, **settings)
    reasons = inspector.left_out
    assert "unlike" in reasons["12"] and "12 is left out" in caplog.text
    assert "copy" in reasons.get("13", reasons.get("0")) and "aligned" in reasons["14"] and "blank" in reasons["15"]
    assert share_passed(inspector, hooks(3, seed=2, shape=drilled)[0]) == 0


def test_an_example_is_judged_against_the_others(inspector):
    results = [inspector.inspect(image) for image in hooks(20)[0]]
    assert min(result.anomaly for result in results) > 0.2
    assert all(result.nearest != str(index) for index, result in enumerate(results))


def test_what_is_masked_does_not_count():
    mask = np.zeros((128, 128), bool)
    mask[34:66, 84:116] = True
    inspector = congeal.Inspector.fit(boards(16), mask=mask, features="gradients", **SMALL)
    assert share_passed(inspector, boards(5, seed=1, missing=2)) > 0.7
    assert share_passed(inspector, boards(3, seed=1, missing=0)) == 0


def test_without_the_backbone_the_weaker_features_must_be_asked_for(monkeypatch):
    def offline():
        raise UnavailableError("it is not here")

    monkeypatch.setattr(dino, "_weights", offline)
    with pytest.raises(congeal.InputError, match=r"it is not here.*--features gradients"):
        congeal.Inspector.fit(hooks(6)[0], **SMALL)
    inspector = congeal.Inspector.fit(hooks(6)[0], features="gradients", **SMALL)
    result = inspector.inspect(hooks(1, shape=drilled)[0][0])
    assert not result.passed and "pixels and gradients" in result.note


def test_a_model_of_a_pose_is_not_an_inspectors(model):
    with pytest.raises(congeal.InputError, match="no good parts"):
        congeal.Inspector.load(model)


@pytest.mark.parametrize("factors", [(0.5, 0.5, 0.5), (0.7, 1.2, 1)])
def test_another_brightness_or_colour_fails(settings, factors):
    inspector, pebble = congeal.Inspector.fit(pebbles(12)[0], **settings), pebbles(1, seed=3)[0][0]
    assert not inspector.inspect(np.where(pebble[..., :1] > 60, pebble * factors, pebble).astype(np.uint8)).passed


def test_a_fault_that_is_faint_against_the_full_range_but_far_over_the_noise():
    rng, (y, x) = np.random.default_rng(0), np.indices((168, 168))

    def plate(depth):
        spot = depth * (np.hypot(x - 120, y - 110) < 7)
        return (5000 + 300 * x + 4000 * (np.hypot(x - 40, y - 40) < 15) - spot + rng.normal(0, 5, x.shape)).astype(
            np.uint16
        )

    inspector = congeal.Inspector.fit([plate(0) for _ in range(12)], features="gradients", **SMALL)
    assert holds(inspector.inspect(plate(100)).regions[0], (120, 110))


def test_a_spot_outside_the_crop_fails(inspector):
    image = hooks(1, seed=1)[0][0]
    image[3:13, 3:13] = 0 if image[3:13, 3:13].mean() > 128 else 255
    assert holds(inspector.inspect(image).regions[0], (8, 8))
