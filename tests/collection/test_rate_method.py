"""`method="rate"`: many kinds of subject, learned upright and met at any angle."""

import os

import numpy as np
import pytest
import torch
from drawn import congeal_command, draw, hook, move, similarity, tee, washer
from scipy.special import expit

import congeal
from congeal.collection.rate import calibration, polar_training
from congeal.collection.rate.inference import calibrated_odds
from congeal.io.models import read_model

SIZE, MIDDLE = (40, 40), (19.5, 19.5)


def drawn(shape, angles, seed=0):
    rng = np.random.default_rng(seed)
    return [draw(rng, similarity(angle, 0.36, MIDDLE), SIZE, shape) for angle in angles]


@pytest.fixture(scope="module")
def aligner():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(polar_training, "steps_for", lambda _: 250)
        images = [image for shape in (hook, tee, washer) for image in drawn(shape, [0] * 12)]
        return congeal.fit(images, method="rate", max_angle=180)


@pytest.mark.parametrize("shape", [hook, tee])
def test_each_kind_comes_back_upright_from_any_angle(aligner, shape):
    angles = np.arange(-180, 180, 37)
    results = [aligner.align(image) for image in drawn(shape, angles, seed=1)]
    points = np.array([[-30.0, 0], [30, 20]])
    for result, angle in zip(results, angles, strict=True):
        landed = result.transform.apply(move(similarity(angle, 0.36, MIDDLE), points))
        assert landed == pytest.approx(move(similarity(0, 0.36, MIDDLE), points), abs=1.5)


def test_a_subject_with_no_top_is_not_ok(aligner):
    assert {aligner.align(image).code for image in drawn(washer, [0, 50, 170], seed=1)} == {"unsure"}


def test_a_limit_guides_the_choice_and_rejects_what_lies_beyond_it(aligner):
    slight, upside_down = drawn(tee, [12, 180], seed=1)
    assert aligner.align(slight, max_angle=20).transform.angle == pytest.approx(-12, abs=4)
    result = aligner.align(upside_down, max_angle=20)
    assert result.code == "out_of_range" and abs(result.best_guess.angle) < 60


def test_the_saved_model_its_module_and_its_graph_agree(aligner, tmp_path):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    aligner.save(path := tmp_path / "model.safetensors")
    images = drawn(hook, [100, -160], seed=2)
    batch, module = as_batch(images), congeal.load(path).module()
    assert congeal_command("export", path, "--channels", 1, "-o", tmp_path / "model.onnx").exit_code == 0
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    expected = [aligner.align(image).transform.apply([[5, 20], [35, 20]]) for image in images]
    for matrices in module.matrices(batch).numpy(), session.run(["matrix"], {"images": batch.numpy()})[0]:
        assert np.array([move(each, [[5, 20], [35, 20]]) for each in matrices]) == pytest.approx(
            np.array(expected), abs=1
        )
    upright = torch.from_numpy(drawn(hook, [0])[0]).flatten().float()
    assert min(torch.corrcoef(torch.stack([each.flatten(), upright]))[0, 1] for each in module(batch)) > 0.85


def as_batch(images):
    return torch.from_numpy(np.stack(images))[:, None] / 255


def test_the_encoder_turns_its_answer_with_the_image(aligner):
    encoder, views = aligner.module()._finder.kinds[0].encoder, torch.rand(2, 1, 32, 32)
    for plain, rotated in zip(encoder(views), encoder(views.rot90(-1, (2, 3))), strict=True):
        torch.testing.assert_close(rotated, plain.roll(6, 1), atol=1e-3, rtol=0)


def test_the_module_leaves_most_images_that_are_in_place_exactly_as_they_are(aligner):
    batch = as_batch([image for shape in (hook, tee, washer) for image in drawn(shape, [0] * 10, seed=3)])

    def unchanged(module):
        return int(((module(batch) - batch).abs().amax((1, 2, 3)) < 1e-4).sum())

    assert unchanged(aligner.module()) >= 12
    assert unchanged(aligner.module(in_place=0)) == 0


def test_a_subject_with_no_top_is_only_rotated_if_none_is_expected_in_place(aligner):
    batch = as_batch(drawn(washer, [0] * 12, seed=4))
    cautious, free = (aligner.module(in_place=share).matrices(batch)[:, 0, 0] for share in (0.6, 0))
    assert cautious.min() > 0.8 > free.min()


def test_candidates_share_their_weight_only_where_several_angles_fit(aligner):
    module, batch = aligner.module(in_place=0), as_batch(drawn(hook, [100], seed=5) + drawn(washer, [0], seed=5))
    images, weights = module.candidates(batch, 3)
    assert images.shape == (2, 3, 1, 40, 40) and weights.sum(1).tolist() == pytest.approx([1, 1])
    assert weights[0, 0] > 0.9 and weights[1, 0] < 0.7
    torch.testing.assert_close(images[:, 0], module(batch))


def test_a_share_or_a_count_that_makes_no_sense_is_refused(aligner):
    with pytest.raises(congeal.InputError, match="in_place"):
        aligner.module(in_place=1)
    with pytest.raises(congeal.InputError, match="count"):
        aligner.module().candidates(torch.rand(1, 1, 8, 8), 0)


def test_the_default_limit_is_kept_with_the_model(monkeypatch, tmp_path):
    monkeypatch.setattr(polar_training, "steps_for", lambda _: 2)
    congeal.fit(drawn(hook, [0] * 4), method="rate").save(tmp_path / "model")
    assert read_model(tmp_path / "model")[0]["max_angle"] == 30


def trial_with(chance, not_upright=0.0):
    rng = np.random.default_rng(0)
    confidences = rng.uniform(-4, 16, 20_000)
    errors = np.where(rng.random(20_000) < chance(confidences), 0, 0.5)
    errors = np.where(rng.random(20_000) < not_upright, rng.uniform(0, np.pi, 20_000), errors)
    return calibration.Trial(torch.tensor(confidences).float(), torch.tensor(errors))


@pytest.mark.parametrize("not_upright", [0, 0.02, 1 / 3])
def test_the_calibration_finds_known_odds_although_some_images_are_not_upright(not_upright):
    trial = trial_with(lambda confidences: expit(0.6 * confidences - 1), not_upright)
    assert trial.not_upright == pytest.approx(not_upright, rel=0.25)
    scores = calibrated_odds(torch.tensor([-2.0, 2, 6, 14]), calibration.calibration_curve(trial, trial.not_upright))
    assert scores[:3].sigmoid().tolist() == pytest.approx(expit([-2.2, 0.2, 2.6]), abs=0.04)
    assert scores[3].sigmoid() > 0.99


def test_nothing_is_sure_if_the_surest_answers_often_miss():
    trial = trial_with(lambda confidences: 0.97 * expit(confidences))
    assert calibrated_odds(torch.tensor(16.0), calibration.calibration_curve(trial, 0)).sigmoid() < 0.99


def test_a_network_that_knows_its_weakness_is_not_excused_for_it():
    assert calibration.Trial(torch.linspace(-2, 2, 100), torch.full((100,), 3.0)).not_upright == 0


def test_a_factor_that_does_not_follow_a_known_move_is_left_alone():
    known = torch.randn(500, 6, generator=torch.Generator().manual_seed(0)) * torch.tensor([1, 1, 1, 1, 0, 0])
    found = known * torch.tensor([0, 0.1, 0.9, 0.6, 1, 1])
    assert calibration._measurable(found, known).tolist() == [True, False, True, True, False, False]
