"""`method="rate"` with a `max_angle`: many kinds of subject, learned upright and met at any angle."""

import os

import numpy as np
import pytest
import torch
from drawn import congeal_command, draw, hook, move, similarity, tee, washer

import congeal
from congeal.collection.upright import training

SIZE, MIDDLE = (40, 40), (19.5, 19.5)


def drawn(shape, angles, seed=0):
    rng = np.random.default_rng(seed)
    return [draw(rng, similarity(angle, 0.36, MIDDLE), SIZE, shape) for angle in angles]


@pytest.fixture(scope="module")
def aligner():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "steps_for", lambda _: 250)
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
    batch, module = torch.from_numpy(np.stack(images))[:, None] / 255, congeal.load(path).module()
    assert congeal_command("export", path, "--channels", 1, "-o", tmp_path / "model.onnx").exit_code == 0
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    expected = [aligner.align(image).transform.apply([[5, 20], [35, 20]]) for image in images]
    for matrices in module.matrices(batch).numpy(), session.run(["matrix"], {"images": batch.numpy()})[0]:
        assert np.array([move(each, [[5, 20], [35, 20]]) for each in matrices]) == pytest.approx(
            np.array(expected), abs=1
        )
    upright = torch.from_numpy(drawn(hook, [0])[0]).flatten().float()
    assert min(torch.corrcoef(torch.stack([each.flatten(), upright]))[0, 1] for each in module(batch)) > 0.85
