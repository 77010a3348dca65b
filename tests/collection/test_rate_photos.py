"""`method="rate"` with the head on DINOv2, and the choice between that and the polar encoder."""

import os

import numpy as np
import pytest
import torch
from drawn import congeal_command, draw, hook, move, similarity, tee

import congeal
from congeal.collection.rate import fitting, polar_training, token_training
from congeal.errors import UnavailableError

SIZE, MIDDLE = (72, 48), (35.5, 23.5)


def drawn(angles, seed=0):
    rng = np.random.default_rng(seed)
    grey = [draw(rng, similarity(a, 0.4, MIDDLE), SIZE, (hook, tee)[i % 2]) for i, a in enumerate(angles)]
    return [(each[..., None] * [1, 0.8, 0.5]).astype(np.uint8) for each in grey]


def as_batch(images):
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255


@pytest.fixture(scope="module")
def model_file(dinov2, tmp_path_factory):
    path = tmp_path_factory.mktemp("head") / "model.safetensors"
    congeal.fit(drawn([0] * 40), method="rate", features="dinov2", max_angle=180).save(path)
    return path


def test_oblong_images_come_upright_by_every_route(model_file, tmp_path):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    aligner, angles = congeal.load(model_file), np.array([90, -90, 180, 180, -90, 90])
    batch = as_batch(images := drawn(angles, seed=1))
    assert congeal_command("export", model_file, "-o", tmp_path / "model.onnx").exit_code == 0
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    results = [aligner.align(image) for image in images]
    routes = [[(each.transform if each.ok else each.best_guess).matrix for each in results]]
    routes += [aligner.module(in_place=0).matrices(4 * batch - 2).numpy()]
    routes += session.run(["matrix"], {"images": batch.numpy()})
    points = np.array([[-30.0, 0], [30, 20]])
    for matrices in routes:
        for matrix, angle in zip(matrices, angles, strict=True):
            landed = move(matrix, move(similarity(angle, 0.4, MIDDLE), points))
            assert landed == pytest.approx(move(similarity(0, 0.4, MIDDLE), points), abs=4)


def test_the_module_keeps_an_image_of_another_shape_in_its_frame_and_holds_no_backbone(model_file):
    module = congeal.load(model_file).module()
    tall = torch.nn.functional.pad(as_batch(drawn([0] * 8, seed=2))[..., 12:60], (0, 0, 12, 12), "replicate")
    assert ((module(tall) - tall).abs().amax((1, 2, 3)) < 1e-4).sum() >= 4
    assert not any("backbone" in name for name in module.state_dict())


def test_gradients_pass_through_the_backbone(model_file):
    batch = as_batch(drawn([90])).requires_grad_()
    congeal.load(model_file).module(in_place=0).matrices(batch).sum().backward()
    assert batch.grad.isfinite().all() and batch.grad.abs().sum() > 0


@pytest.fixture
def untrained(monkeypatch):
    monkeypatch.setattr(polar_training, "steps_for", lambda _: 1)
    monkeypatch.setattr(token_training, "_MOST_OF_ONE", 6)
    monkeypatch.setattr(fitting, "_FEWEST_FOR_DINO", 10)
    monkeypatch.setattr(fitting, "_TOKEN_VIEWS", 30)


@pytest.mark.parametrize(("features", "chosen"), [("auto", "dinov2"), ("gradients", "rate")])
def test_the_head_replaces_a_polar_encoder_that_fails_unless_that_is_forbidden(dinov2, untrained, features, chosen):
    assert f", {chosen}," in repr(congeal.fit(drawn([0] * 10), method="rate", features=features))


def test_without_the_backbone_the_polar_encoder_is_kept_and_is_sure_of_nothing(untrained, monkeypatch, caplog):
    def missing():
        raise UnavailableError("no network")

    monkeypatch.setattr(fitting, "weights_sha256", missing)
    aligner = congeal.fit(drawn([0] * 10), method="rate", max_angle=180)
    assert "no network" in caplog.text and not any(aligner.align(image).ok for image in drawn([0, 90], seed=1))
