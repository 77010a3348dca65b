"""Every experiment at its `--quick` size, on the faces and non-faces that scikit-image ships."""

import json

import numpy as np
import pytest
import torch
from drawn import save_all
from safetensors.torch import load_file
from skimage import data

from congeal.collection.rate import polar_training
from congeal.image import learned
from experiments.matcher import train
from experiments.matcher.network import Matcher
from experiments.papers import ablation, grids, recurrence, relations, robustness, upright, vit


@pytest.fixture(scope="module")
def faces(tmp_path_factory):
    home, images = tmp_path_factory.mktemp("faces"), (255 * data.lfw_subset()).astype(np.uint8)
    save_all(home / "face", images[:30])
    save_all(home / "other", images[-30:])
    return home


def rows_of(experiment, faces, out, *words):
    experiment.main([str(word) for word in (faces, out, "--quick", *words)])
    assert list(out.glob("*.png"))
    return json.loads(next(out.glob("*.json")).read_text())["rows"]


@pytest.mark.parametrize(
    ("experiment", "count"), [(robustness, 8), (ablation, 9), (grids, 3), (recurrence, 2), (relations, 17)]
)
def test_it_runs_and_saves_every_row(faces, tmp_path, monkeypatch, experiment, count):
    monkeypatch.setattr(polar_training, "steps_for", lambda _: 4)
    monkeypatch.setattr(relations, "_TEST_PAIRS", 100)
    rows = rows_of(experiment, faces, tmp_path)
    assert len(rows) == count
    assert all(np.isfinite(value).all() for row in rows.values() for value in row.values())


def test_the_comparison_at_any_angle_saves_every_row(faces, tmp_path, monkeypatch):
    monkeypatch.setattr(polar_training, "steps_for", lambda _: 4)
    upright.main([str(faces), str(tmp_path), "--quick"])
    assert tuple(json.loads(next(tmp_path.glob("*.json")).read_text())["rows"]) == upright.ROWS


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # From transformers' imports.
def test_the_vit_runs_on_any_checkpoint(faces, tmp_path, monkeypatch, dinov2):
    from transformers import ViTConfig, ViTModel

    config = ViTConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8, image_size=32)
    ViTModel(config).save_pretrained(tmp_path / "vit")
    monkeypatch.setattr(polar_training, "steps_for", lambda _: 4)
    assert tuple(rows_of(vit, faces, tmp_path / "out", "--backbone", tmp_path / "vit", "--side", 32)) == vit.ROWS


def test_the_matchers_training_carries_on_to_the_same_weights(tmp_path, monkeypatch):
    def run(name):
        train.train(tmp_path / name, tmp_path / f"{name}.pt", 4, 1, torch.device("cpu"))
        return load_file(tmp_path / name)

    def stopping(*given):
        save_file(*given)
        raise KeyboardInterrupt

    monkeypatch.setattr(train, "_SAVE_EVERY", 2)
    save_file, whole = train.save_file, run("whole")
    with monkeypatch.context() as patch:
        patch.setattr(train, "save_file", stopping)
        with pytest.raises(KeyboardInterrupt):
            run("stopped")
    torch.testing.assert_close(run("stopped"), whole)


def test_the_matchers_features_are_the_same_in_numpy(monkeypatch):
    torch.manual_seed(0)
    network, image = Matcher(), torch.randn(1, 1, 44, 60)
    network.describe(3 * torch.randn(2, 1, 44, 60))  # This gives the normalisation some statistics.
    monkeypatch.setattr(
        learned, "weights", {name: each.float().numpy() for name, each in network.exported().items()}.copy
    )
    expected = network.describe(image)[0].permute(1, 2, 0).detach()
    np.testing.assert_allclose(learned.features(image[0, 0].numpy()), expected, atol=5e-3)
