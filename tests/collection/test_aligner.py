import json

import numpy as np
import pytest
import safetensors.numpy
import torch
from drawn import clouds, parts, spread
from PIL import Image

import congeal
from congeal.collection.encoder import estimator
from congeal.nn.sampling import similarity


@pytest.fixture(scope="module")
def aligner(model):
    return congeal.load(model)


@pytest.mark.parametrize(("fast", "tolerance"), [(False, 0.7), (True, 3)])
def test_unseen_images_at_any_angle(aligner, fast, tolerance):
    images, poses = parts(20, seed=7)
    assert spread([aligner.align(image, fast=fast).transform for image in images], poses) < tolerance


def test_the_search_reaches_zooms_that_the_fit_never_saw(aligner):
    groups = [parts(2, 1), parts(2, 2, zooms=(0.55, 0.6)), parts(2, 3, size=(330, 250), zooms=(3.2, 3.4))]
    images, poses = ([item for group in groups for item in group[i]] for i in (0, 1))
    assert spread([aligner.align(image).transform for image in images], poses) < 1.5


@pytest.mark.parametrize("turn", [0.6, np.pi])
def test_an_encoders_wrong_guess_is_mended_or_with_fast_rejected(samples, monkeypatch, turn):
    aligner, estimate = congeal.load(samples / "model-2.safetensors"), estimator.encoded_poses
    monkeypatch.setattr(estimator, "encoded_poses", lambda *args: estimate(*args) @ similarity(torch.tensor(turn)))
    images, poses = parts(4, seed=7)
    assert {aligner.align(image, fast=True).code for image in images} == {"unconfirmed"}
    assert spread([aligner.align(image).transform for image in images], poses) < 0.7


@pytest.mark.parametrize("fast", [False, True])
def test_a_rejected_result_cannot_pass_for_an_alignment(aligner, fast):
    for image in clouds(3), np.full((60, 90), 7), np.full((60, 90), np.nan), np.ones((1, 1)):
        result = aligner.align(image, fast=fast)
        assert not result.ok
        assert not result
        for name in "transform", "image", "valid":
            with pytest.raises(congeal.AlignmentError, match=result.code):
                getattr(result, name)


def test_every_kind_and_depth_of_image_gives_one_answer(aligner, tmp_path):
    (image,), _ = parts(1, seed=3)
    Image.fromarray(image).save(tmp_path / "a.png")
    expected = aligner.align(image).transform.apply([[0, 0], [127, 127]])
    kinds = [
        (tmp_path / "a.png", np.ndarray), (Image.fromarray(image).convert("RGB"), Image.Image),
        (image.astype(np.uint16) * 16, np.ndarray), (torch.from_numpy(image * 1e-4 - 1)[None], torch.Tensor),
    ]  # fmt: skip
    for given, kind in kinds:
        result = aligner.align(given)
        assert isinstance(result.image, kind)
        assert result.valid.shape == aligner.size[::-1]
        np.testing.assert_allclose(result.transform.apply([[0, 0], [127, 127]]), expected, atol=0.1)


def test_a_damaged_or_foreign_model_is_refused(model, tmp_path):
    whole = model.read_bytes()
    flipped = whole[:-999] + bytes([whole[-999] ^ 1]) + whole[-998:]
    for content in b"", whole[: len(whole) // 2], flipped, safetensors.numpy.save({"x": np.zeros(3)}):
        (tmp_path / "model").write_bytes(content)
        with pytest.raises(congeal.InputError, match="is damaged"):
            congeal.load(tmp_path / "model")
    safetensors.numpy.save_file({}, tmp_path / "model", {"congeal": json.dumps({"format": 99})})
    with pytest.raises(congeal.InputError, match="upgrade congeal"):
        congeal.load(tmp_path / "model")
