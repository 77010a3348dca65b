"""Fixed cameras, mirror images, several kinds, and clutter. Each goes through a model file."""

import logging
from dataclasses import replace

import numpy as np
import pytest
import torch
from drawn import (
    LANDMARKS,
    by_name,
    clouds,
    congeal_command,
    move,
    parts,
    save_all,
    spread,
    tee,
)
from drawn_collections import facing_both_ways, fixed_camera_frames, trucks_in_clutter
from PIL import Image
from skimage import data

import congeal

pytestmark = pytest.mark.usefixtures("brief_training")


@pytest.fixture
def stored(tmp_path):
    def fit(images, **settings):
        congeal.fit(images, **settings).save(tmp_path / "model")
        return congeal.load(tmp_path / "model")

    return fit


def test_a_fixed_cameras_subject_is_aligned_and_cropped_in_new_frames_too(stored):
    aligner, (frames, poses) = stored(fixed_camera_frames(12, 0)[0], fixed_camera=True), fixed_camera_frames(6, 1)
    assert max(aligner.size) < 80
    assert spread([aligner.align(frame).transform for frame in frames], poses) < 1
    assert not aligner.align(110 + clouds(3, (320, 240), 5) // 2).ok
    with pytest.raises(congeal.InputError, match="frames are 320x240"):
        aligner.align(frames[0][:200])
    with pytest.raises(congeal.InputError, match="fixed camera"):
        aligner.module()


def test_without_the_flag_a_fixed_camera_gets_a_hint(caplog):
    with caplog.at_level(logging.WARNING):
        congeal.fit(parts(5)[0])
        assert not caplog.text
        congeal.fit(fixed_camera_frames(6, 0)[0])
    assert "--fixed-camera" in caplog.text


def test_frames_in_which_nothing_moves_are_refused():
    with pytest.raises(congeal.AlignmentError, match="nothing moves"):
        congeal.fit([clouds(0)] * 5, fixed_camera=True)


@pytest.mark.parametrize("transform", ["rigid", "similarity", "affine"])
def test_flips_mirror_the_minority(stored, transform):
    images, poses = facing_both_ways(9)
    aligner = stored(images, flips=True, transform=transform)
    results = [aligner.align(image) for image in images]
    assert [result.mirrored for result in results] == [False, True, False] * 3
    assert spread([result.transform for result in results], poses) < (6 if transform == "rigid" else 1)


def test_a_reference_decides_which_way_all_face(stored):
    images, poses = facing_both_ways(9)
    aligner = stored(images, flips=True, reference=images[1])
    results = [aligner.align(image) for image in images[:3]]
    assert [result.mirrored for result in results] == [True, False, True]
    np.testing.assert_allclose(results[0].transform.apply(move(poses[0], LANDMARKS)), move(poses[1], LANDMARKS), atol=1)


def test_groups_get_a_pose_a_number_and_a_mean_image_each(tmp_path, open_report):
    (hooks, hook_poses), (tees, tee_poses) = facing_both_ways(9), parts(6, seed=1, shape=tee)
    folder, out = save_all(tmp_path / "in", hooks + tees), tmp_path / "out"
    assert congeal_command("align", folder, "--groups", 2, "--flips", "-o", out).exit_code == 0
    records = list(by_name(out).values())
    assert [record["group"] for record in records] == [0] * 9 + [1] * 6
    assert [index for index, record in enumerate(records) if record.get("mirrored")] == [1, 4, 7]
    assert spread([record["matrix"] for record in records[:9]], hook_poses) < 1
    assert spread([record["matrix"] for record in records[9:]], tee_poses) < 1
    assert len({tuple(record["size"]) for record in records}) == 1
    assert congeal.load(out / "model.safetensors").align(parts(1, seed=2, shape=tee)[0][0]).group == 1
    page = open_report(out)
    assert page.locator(".card b", has_text="Group").all_inner_texts() == ["Group 0: 9 images", "Group 1: 6 images"]
    assert "For 3 images, the subject faced the other way" in page.inner_text("header")


def test_the_module_mirrors_when_the_mirror_image_matches(trained_model):
    aligner = congeal.Aligner(replace(congeal.load(trained_model)._model, flips=True))
    images, poses = facing_both_ways(6)
    assert spread(aligner.module().matrices(torch.from_numpy(np.stack(images))[:, None].float()).numpy(), poses) < 3


@pytest.mark.usefixtures("dinov2")
def test_patches_of_one_texture_have_no_common_pose():
    with pytest.raises(congeal.AlignmentError, match="no common pose"):
        congeal.fit([clouds(seed) for seed in range(6)])


@pytest.mark.usefixtures("dinov2")
def test_a_subject_in_clutter_is_found_by_its_parts_and_mirrored_if_it_faces_the_other_way(stored):
    images, poses = trucks_in_clutter(8, mirrored=(1, 4, 7))
    aligner = stored(images[:6], features="dinov2", flips=True)
    results = [aligner.align(image) for image in images[4:]]
    assert [result.mirrored for result in results] == [True, False, False, True]
    assert spread([result.transform for result in results], poses[4:]) < 5
    assert aligner.align(data.coffee(), fast=True).code == "no_match"
    with pytest.raises(congeal.InputError, match="clutter"):
        aligner.module()


@pytest.mark.usefixtures("dinov2")
def test_groups_in_clutter_are_told_apart_by_their_embeddings(stored):
    (trucks, truck_poses), (hooks, hook_poses) = trucks_in_clutter(8), parts(8)
    aligner = stored(trucks[:6] + hooks[:6], features="dinov2", groups=2)
    assert aligner._model.embeddings is not None
    for group, images, poses in (0, trucks, truck_poses), (1, hooks, hook_poses):
        results = [aligner.align(image) for image in images[5:]]
        assert [result.group for result in results] == [group] * 3
        assert spread([result.transform for result in results], poses[5:]) < 5


@pytest.mark.usefixtures("dinov2")
def test_unrelated_photos_have_no_common_pose_although_they_share_their_bars():
    names = "astronaut", "brick", "chelsea", "coffee", "coins", "rocket", "text", "moon"
    photos = [Image.fromarray(getattr(data, name)()).convert("RGB").resize((256, 170)) for name in names]
    with pytest.raises(congeal.AlignmentError, match="no common pose"):
        congeal.fit([np.pad(photo, ((43, 43), (0, 0), (0, 0))) for photo in photos])


@pytest.mark.usefixtures("dinov2")
def test_a_template_of_dinov2_needs_no_encoder_and_its_module_asks_for_images(stored):
    images, poses = parts(10)
    aligner = stored(images[:6], features="dinov2")
    assert aligner._model.groups[0].estimator.encoder is None
    assert spread([aligner.align(image).transform for image in images[6:]], poses[6:]) < 5
    fast = [(aligner.align(image, fast=True), pose) for image, pose in zip(images, poses, strict=True)]
    assert spread(*zip(*((result.transform, pose) for result, pose in fast if result.ok), strict=True)) < 5
    assert not aligner.align(data.coffee(), fast=True).ok
    with pytest.raises(congeal.InputError, match="give images"):
        aligner.module()
