import numpy as np
import pytest
import torch
from drawn import LANDMARKS, clouds, draw, move, nut, parts, similarity, spread, washer
from skimage import data

import congeal
from congeal.collection import sample, selection
from congeal.collection.features import dino
from congeal.errors import UnavailableError

pytestmark = pytest.mark.usefixtures("brief_training")


def transforms(aligner, images):
    return [aligner.align(image).transform for image in images]


@pytest.mark.parametrize("seed", range(5))
def test_five_images_are_enough_and_zoom_does_not_collapse(seed):
    images, poses = parts(5, seed)
    found = transforms(congeal.fit(images, seed=seed), images)
    assert spread(found, poses) < 1
    assert all(0.8 < transform.zoom < 1.25 for transform in found)


def test_the_seed_decides_everything(tmp_path):
    images, _ = parts(12)
    state = torch.random.get_rng_state()
    for name, seed in ("a", 3), ("b", 3), ("c", 4):
        congeal.fit(iter(images), seed=seed).save(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes() != (tmp_path / "c").read_bytes()
    assert torch.equal(state, torch.random.get_rng_state())


@pytest.mark.parametrize("transform", ["rigid", "similarity"])
def test_mixed_sizes_and_shapes(transform):
    groups = [parts(3, seed, size, zooms=(1, 1)) for seed, size in enumerate([(128, 128), (181, 110), (120, 163)])]
    images, poses = ([item for group in groups for item in group[i]] for i in (0, 1))
    found = transforms(congeal.fit(images, transform=transform), images)
    assert spread(found, poses) < 1
    assert transform != "rigid" or {each.zoom for each in found} == {1}


def test_affine_undoes_a_stretch():
    rng = np.random.default_rng(0)
    poses = [pose @ np.diag([rng.uniform(0.88, 1.12), 1, 1]) for pose in parts(8)[1]]
    images = [draw(rng, pose) for pose in poses]
    assert spread(transforms(congeal.fit(images, transform="affine"), images), poses) < 1


def test_inputs_that_lean_keep_their_mean_angle_and_size():
    images, _ = parts(8, angles=(50, 90), size=(150, 128))
    aligner = congeal.fit(images)
    assert abs(np.mean([each.angle for each in transforms(aligner, images)])) < 1
    assert aligner.size == (150, 128)


def test_the_canvas_holds_a_subject_that_lay_along_the_diagonal():
    rng = np.random.default_rng(0)
    poses = [similarity(45 + 90 * k + rng.uniform(-4, 4), 1, (41.5, 41.5)) for k in range(8)]
    images = [draw(rng, pose, (84, 84)) for pose in poses]
    aligner = congeal.fit(images)
    ends = move(aligner.align(images[0]).transform.matrix @ poses[0], [[-43, 0], [38, 22]])
    assert (ends > 0).all()
    assert (ends < np.subtract(aligner.size, 1)).all()


def test_a_reference_stays_where_it_is():
    images, poses = parts(6)
    (reference,), (reference_pose,) = parts(1, seed=9, size=(160, 120))
    aligner = congeal.fit(images, reference=reference)
    assert aligner.size == (160, 120)
    landed = move(aligner.align(images[0]).transform.matrix @ poses[0], LANDMARKS)
    np.testing.assert_allclose(landed, move(reference_pose, LANDMARKS), atol=0.7)
    with pytest.raises(congeal.InputError, match="reference was rejected"):
        congeal.fit(images, reference=clouds(0))


def test_masked_pixels_change_nothing_and_the_model_keeps_the_mask(tmp_path):
    images, poses = parts(6)
    mask = np.zeros((128, 128), bool)
    mask[:, :22] = mask[:14] = True
    fixtures = [[np.where(mask, clouds(seed, sigma=2), image) for image in images] for seed in (1, 2)]
    congeal.fit(fixtures[0], mask=mask).save(tmp_path / "model")
    first, second = (transforms(congeal.load(tmp_path / "model"), each) for each in fixtures)
    assert first == second
    assert spread(first, poses) < 1
    with pytest.raises(congeal.InputError, match="other proportions"):
        congeal.load(tmp_path / "model").align(images[0][:90])


@pytest.mark.parametrize(("shape", "step"), [(nut, 60), (washer, 0)])
def test_a_symmetric_subject_is_ok_and_says_so(shape, step):
    images, poses = parts(8, shape=shape)
    aligner = congeal.fit(images, features="gradients")
    results = [aligner.align(image) for image in images]
    assert [result.symmetry for result in results] == [step] * 8
    placed = [result.transform @ congeal.Transform(pose) for result, pose in zip(results, poses, strict=True)]
    assert np.ptp([each.shift for each in placed], axis=0).max() < 1
    assert not step or abs(np.exp(6j * np.radians([each.angle for each in placed])).mean()) > 0.99


@pytest.mark.parametrize("kind", ["noise", "photos"])
def test_unrelated_images_have_no_common_pose(kind):
    photos = data.astronaut, data.camera, data.coffee, data.chelsea, data.coins, data.rocket, data.moon, data.text
    images = [clouds(seed) for seed in range(8)] if kind == "noise" else [photo() for photo in photos]
    with pytest.raises(congeal.AlignmentError, match=r"no common pose.*--method rate"):
        congeal.fit(images, features="gradients")


def test_too_few_usable_images():
    with pytest.raises(congeal.InputError, match=r"at least 3 usable images, and there are 2 .*blank"):
        congeal.fit([*parts(2)[0], np.zeros((50, 50))])


def test_a_large_collection_is_only_sampled(monkeypatch):
    monkeypatch.setitem(sample._SAMPLE, "template", 6)
    monkeypatch.setattr(sample, "_FOR_EACH_GROUP", 6)
    asked = []

    class Endless:
        def __len__(self):
            return 100_000

        def __getitem__(self, index):
            asked.append(index)
            return parts(1, index)[0][0]

    congeal.fit(Endless())
    assert len(set(asked)) < 10
    assert max(asked) > 1000


@pytest.mark.parametrize(
    "wrong",
    [
        {"transform": "homography"},
        {"features": "sift"},
        {"method": "x"},
        {"device": "cuda:99"},
        {"seed": -1},
        {"groups": 0},
        {"groups": 2},
        {"method": "rate", "flips": True},
        {"size": (0, 9)},
    ],
)
def test_wrong_arguments_are_refused(wrong):
    with pytest.raises(congeal.InputError):
        congeal.fit(parts(5)[0], **wrong)


def test_without_the_backbone_a_weak_match_of_gradients_must_be_asked_for(monkeypatch):
    def offline():
        raise UnavailableError("it is not here")

    monkeypatch.setattr(dino, "_weights", offline)
    monkeypatch.setattr(dino, "_backbone", lambda _: offline())
    monkeypatch.setattr(selection.MethodSelection, "_is_conclusive", lambda *_: False)
    images, _ = parts(6)
    with pytest.raises(congeal.InputError, match=r"it is not here.*--features gradients"):
        congeal.fit(images)


def test_rate_alone_straightens_two_kinds_of_subject(monkeypatch):
    monkeypatch.setattr("congeal.collection.rate.polar_training.steps_for", lambda _: 300)

    def bar(x, y):
        return np.maximum(abs(x) - 10, abs(y) - 36)

    aligner = congeal.fit(parts(16, angles=(-8, 8))[0] + parts(16, shape=bar, angles=(-8, 8))[0], method="rate")
    for kind in {}, {"shape": bar}:
        images, poses = parts(8, seed=5, angles=(-25, 25), **kind)
        results = [aligner.align(image) for image in images]  # So few images do not make it sure of every pose.
        found = [each.transform if each.ok else each.best_guess for each in results]
        assert spread(found, poses) < spread([np.eye(3)] * 8, poses) / 4 and min(each.score for each in results) > 0.8
