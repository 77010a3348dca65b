import pickle

import numpy as np
import pytest
from drawn import clouds, draw, hook, move, nut, parts, similarity, tee, washer
from drawn_collections import facing_both_ways
from trays import PART_POSE, misses, part_picture, scattered, tray

import congeal


def hooks(poses):
    return [(hook, pose) for pose in poses]


def transforms(copies):
    return [copy.transform for copy in copies]


@pytest.fixture(scope="module")
def part():
    return congeal.Part(part_picture())


@pytest.mark.parametrize("seed", range(3))
def test_every_copy_among_other_things_is_found_once_and_exactly(part, seed):
    poses = scattered(12, seed)
    others = list(zip([tee, nut, washer, tee], poses[8:], strict=True))
    copies = congeal.find(part, tray(hooks(poses[:8]) + others, seed=seed))
    assert len(copies) == 8
    assert misses(transforms(copies), poses[:8]).max() < 0.15
    assert [copy.score for copy in copies] == sorted((copy.score for copy in copies), reverse=True)
    assert {(copy.symmetry, copy.image.shape) for copy in copies} == {(None, (80, 110))}


def test_copies_that_cross_or_leave_the_picture(part):
    poses = [similarity(10, 1, (150, 150)), similarity(95, 1, (158, 146)), similarity(5, 1, (452, 200))]
    copies = congeal.find(part, tray(hooks(poses)))
    assert len(copies) == 3
    assert misses(transforms(copies), poses).max() < 0.5


@pytest.mark.parametrize("margin", [2, 5, 30])
def test_a_long_part_may_be_cropped_tightly(margin):
    def strip(x, y):
        return np.maximum.reduce(
            [abs(x) - 150, abs(y) - 16, 9 - np.hypot(x + 40, y - 16), 14 - np.hypot(x - 150, y + 16)]
        )

    own = similarity(shift=(150 + margin, 16 + margin))
    part = draw(np.random.default_rng(0), own, (300 + 2 * margin, 32 + 2 * margin), strip)
    poses = [similarity(4, 1, (200, 50)), similarity(200, 1, (260, 190)), similarity(-3, 1, (280, 310))]
    copies = congeal.find(part, tray([(strip, pose) for pose in poses]))
    assert len(copies) == 3
    assert misses(transforms(copies), poses, own).max() < 0.15


def test_other_zooms_need_similarity(part):
    poses = [similarity(40, 0.62, (90, 90)), similarity(-100, 1.7, (300, 200))]
    scene = tray(hooks(poses))
    assert congeal.find(part, scene) == []
    copies = congeal.find(part_picture(), scene, transform="similarity")
    assert len(copies) == 2
    assert misses(transforms(copies), poses).max() < 0.3


@pytest.mark.parametrize("scene", [clouds(0, (480, 360), 2), clouds(1, (480, 360), 6), np.zeros((360, 480))])
def test_a_scene_without_the_part_gives_nothing(part, scene):
    assert congeal.find(part, scene) == []


def test_a_mirror_image_is_not_the_part():
    def crank(x, y):
        return np.minimum(hook(x, y), np.maximum(abs(x - 2) - 5, abs(y + 16) - 16))

    mirrored = [(crank, pose @ np.diag([1, -1, 1])) for pose in scattered(4)]
    assert congeal.find(part_picture(crank), tray(mirrored)) == []


@pytest.mark.parametrize(("shape", "step"), [(nut, 60), (washer, 0)])
def test_a_symmetric_part_is_found_once_and_says_so(shape, step):
    poses = scattered(5)
    copies = congeal.find(part_picture(shape), tray([(shape, pose) for pose in poses]))
    assert [copy.symmetry for copy in copies] == [step] * 5
    centres = np.array([copy.transform.inverse().apply(PART_POSE[None, :2, 2])[0] for copy in copies])
    assert all(np.abs(centres - pose[:2, 2]).max(1).min() < 0.1 for pose in poses)


def test_the_users_limits():
    poses = [similarity(angle, 1, (70 + 110 * index, 180)) for index, angle in enumerate((-25, 15, 60, 170))]
    scene = tray(hooks(poses))
    copies = congeal.find(part_picture(), scene, max_angle=30)
    assert sorted(round(copy.transform.angle) for copy in copies) == [-15, 25]
    scene[150:210, 170:190] = 150
    assert len(congeal.find(part_picture(), scene, max_angle=30, min_score=0.9)) == 1


@pytest.mark.parametrize("how", ["mask", "alpha"])
def test_a_mask_or_alpha_tells_the_part_from_a_busy_ground(how):
    y, x = np.indices((80, 110))
    distance = hook(*move(np.linalg.inv(PART_POSE), np.c_[x.ravel(), y.ravel()]).T).reshape(x.shape)
    picture, poses = np.where(distance > 6, clouds(0, (110, 80), 1.5), part_picture()), scattered(4)
    if how == "mask":
        part = congeal.Part(picture, mask=distance > 1)
    else:
        part = congeal.Part(np.dstack([picture] * 3 + [255 * np.clip(0.5 - distance, 0, 1)]).astype(np.uint8))
    copies = congeal.find(part, tray(hooks(poses)))
    assert len(copies) == 4
    assert misses(transforms(copies), poses).max() < 0.3


def test_a_model_serves_as_the_part_and_gives_its_own_pose(tmp_path):
    (images, fitted), poses = parts(8, zooms=(1, 1)), scattered(5)
    (aligner := congeal.fit(images, transform="rigid")).save(tmp_path / "model")
    for part in aligner, tmp_path / "model":
        copies = congeal.find(part, tray(hooks(poses)))
        assert len(copies) == 5
        assert misses(transforms(copies), poses, aligner.align(images[0]).transform.matrix @ fitted[0]).max() < 0.3


def test_a_model_with_groups_and_flips_tells_each_copys_kind():
    aligner = congeal.fit(facing_both_ways(9)[0] + parts(9, shape=tee)[0], groups=2, flips=True, features="gradients")
    left, middle, right = (similarity(30, 1, (x, 180)) for x in (90, 240, 390))
    scene = tray([(hook, left), (hook, middle @ np.diag([1, -1, 1])), (tee, right)])
    copies = congeal.find(aligner, scene, transform="similarity")
    copies.sort(key=lambda copy: copy.transform.inverse().apply([np.divide(aligner.size, 2)])[0, 0])
    assert [(copy.group, copy.mirrored) for copy in copies] == [(0, False), (0, True), (1, False)]


def test_depth_and_colour_do_not_matter_and_a_part_can_be_pickled(part):
    scene = tray(hooks(poses := scattered(3)))
    for image in scene.astype(np.uint16) * 16, scene * 1e-4 - 1, np.dstack([scene] * 3):
        assert misses(transforms(congeal.find(pickle.loads(pickle.dumps(part)), image)), poses).max() < 0.15


def test_bad_input(part, samples):
    noise = np.random.default_rng(0).normal(128, 3, (80, 110))
    for blank in np.full((80, 110), 7), noise, np.tile(np.linspace(0, 30, 110), (80, 1)) + noise, np.ones((1, 1)):
        with pytest.raises(congeal.InputError, match="blank or featureless"):
            congeal.Part(blank)
    with pytest.raises(congeal.InputError, match="larger than this scene"):
        congeal.find(part, clouds(0, (40, 30)))
    with pytest.raises(congeal.InputError, match="prepared already"):
        congeal.find(part, clouds(0), max_angle=5)
    with pytest.raises(congeal.InputError, match="transform"):
        congeal.Part(part_picture(), transform="affine")
    with pytest.raises(congeal.InputError, match="holds no picture"):
        congeal.Part(samples / "model-2.safetensors")


@pytest.mark.parametrize("length", [4000, 9000])
def test_a_part_that_is_too_long_to_search_for_is_refused(length):
    wire = np.full((24, length), 200, np.uint8)
    wire[8:16, 6:-6] = wire[4:20, 6:14] = 40
    with pytest.raises(congeal.InputError, match="crop"):
        congeal.find(wire, np.pad(wire, 20, "edge"))


def disc(x, y):
    return np.hypot(x, y) - 20


def positions(copies):
    return np.array(sorted(copy.position for copy in copies))


def test_a_copy_has_a_position_and_a_turn(part):
    copies = congeal.find(part, tray(hooks([similarity(57, 1, (200, 150))])), pixel_size=0.5, expect=1)
    np.testing.assert_allclose(
        [*copies[0].position, copies[0].turn, *copies[0].real_position], [200, 150, 57, 100, 75], atol=0.2
    )
    assert copies.passed and congeal.find(part, tray([]), expect=1).passed is False


@pytest.mark.parametrize("zoom", [0.93, 1.07])
def test_a_copy_of_a_slightly_other_size_is_found_at_its_middle(zoom):
    (copy,) = congeal.find(part_picture(nut), tray([(nut, similarity(20, zoom, (200, 150)))]))
    assert np.abs(np.subtract(copy.position, (200, 150))).max() < 0.3 and "size" in copy.note
    assert copy.error_px > 1 and copy.symmetry == 60


def test_touching_copies_are_found_from_a_picture_with_slivers_of_its_neighbours():
    places = [(100 + 41 * column + 20.5 * (row % 2), 100 + 35.5 * row) for row in range(4) for column in range(5)]
    scene = tray([(disc, similarity(shift=place)) for place in places])
    found = positions(congeal.find(scene[74:127, 74:127], scene))
    assert len(found) == 20 and np.linalg.norm(found[:, None] - places, axis=2).min(0).max() < 1


def test_a_tip_is_not_found_along_its_shaft():
    def needle(x, y):
        return np.maximum(abs(y) - np.clip(1 + (x + 40) / 12, 0, 6), -40 - x)

    (copy,) = congeal.find(part_picture(needle), tray([(needle, similarity(25, 1, (90, 80)))]))
    assert np.abs(np.subtract(copy.position, (90, 80))).max() < 2


def test_a_disc_is_not_found_on_the_end_of_a_capsule():
    def capsule(x, y):
        return np.hypot(np.maximum(abs(x) - 50, 0), y) - 20

    assert congeal.find(part_picture(disc), tray([(capsule, similarity(10, 1, (200, 150)))])) == []


def test_a_part_that_differs_from_the_ground_only_in_hue():
    def coloured(things, size):
        inside = (tray(things, size) < 0.7 * tray([], size))[..., None]
        noise = np.random.default_rng(0).normal(0, 2, (*inside.shape[:2], 3))
        return (np.where(inside, [200, 90, 90], [70, 156, 90]) + noise).astype(np.uint8)

    poses = scattered(4)
    copies = congeal.find(
        coloured([(nut, PART_POSE)], (110, 80)), coloured([(nut, each) for each in poses], (480, 360))
    )
    np.testing.assert_allclose(positions(copies), sorted(each[:2, 2].tolist() for each in poses), atol=0.5)


def test_a_broken_copy_is_a_near_miss():
    def broken(x, y):
        return np.maximum(nut(x, y), x - 14)

    copies = congeal.find(
        part_picture(nut), tray([(nut, similarity(shift=(100, 100))), (broken, similarity(shift=(300, 200)))])
    )
    (miss,) = copies.near_misses
    assert len(copies) == 1 and miss.code == "missing" and np.abs(np.subtract(miss.position, (300, 200))).max() < 2


def test_a_faint_stain_in_the_shape_of_the_part_is_no_near_miss():
    real, stain = scattered(2)
    faint = tray([(hook, stain)], seed=1) / 12 + tray([(hook, real)]) * (11 / 12)
    copies = congeal.find(part_picture(), faint.astype(np.uint8))
    assert (len(copies), copies.near_misses) == (1, ())
