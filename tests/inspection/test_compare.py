import io

import numpy as np
import pytest
from drawn import draw, hook, similarity
from PIL import Image
from scenes import about_centre, cracked, eight_bit, scene, view
from scipy import ndimage

import congeal

SIZE = 320, 240


def wall(points):
    return 90 + scene(2)(points) / 2


def visit(light, seed):
    """From elsewhere, under other light, out of focus, noisy, and saved as a JPEG."""
    rng = np.random.default_rng(seed)
    image = view(light, about_centre(rng.uniform(-6, 6), rng.uniform(0.95, 1.05), rng.uniform(-8, 8, 2), SIZE), SIZE)
    image = 255 * (ndimage.gaussian_filter(image, 0.7) / 255) ** rng.uniform(0.7, 1.4) * np.linspace(0.7, 1, SIZE[0])
    Image.fromarray(eight_bit(image + rng.normal(0, 2, image.shape))).save(file := io.BytesIO(), "JPEG", quality=80)
    return np.asarray(Image.open(file))


BEFORE = eight_bit(view(wall, size=SIZE, noise=1))


@pytest.mark.parametrize("seed", range(4))
def test_light_focus_noise_and_a_new_viewpoint_are_no_change(seed):
    result = congeal.compare(BEFORE, visit(wall, seed))
    assert result.regions == []
    assert not result.changed.any()
    assert 0.7 < result.compared.mean() < 0.97


def test_a_pixel_or_two_of_bending_is_no_change():
    assert (
        congeal.compare(BEFORE, visit(lambda points: wall(points + 1.5 * np.sin(points[:, ::-1] / 45)), 0)).regions
        == []
    )


def test_a_small_spot_is_found_and_measured():
    def spotted(points):
        return wall(points) * (1 - 0.7 * np.clip(5.5 - np.hypot(*(points - (200, 90)).T), 0, 1))

    (region,) = congeal.compare(BEFORE, visit(spotted, 1), pixel_size=0.5).regions
    np.testing.assert_allclose(region.box, (195, 85, 206, 96), atol=2)
    assert region.area == pytest.approx(np.pi * 25, rel=0.2)
    assert region.real_area == region.area / 4


@pytest.mark.parametrize("seed", range(3))
def test_a_cracks_growth_over_three_visits_is_measured_within_a_fifth(seed):
    lengths = np.array([50, 100, 180])
    results = congeal.compare(BEFORE, [visit(cracked(wall, length), 3 * seed + i) for i, length in enumerate(lengths)])
    regions = [region for result in results for region in result.regions]
    assert [region.id for region in regions] == [1, 1, 1]
    np.testing.assert_allclose(
        np.diff([0] + [region.length for region in regions]), 1.025 * np.diff([0, *lengths]), rtol=0.2
    )
    np.testing.assert_allclose(
        [region.growth for region in regions], 2 * np.diff([0, *lengths]), rtol=0.25
    )  # Blur widens.


def test_the_mask_hides_a_change_and_sensitivity_finds_a_faint_one():
    mask = np.zeros(BEFORE.shape, bool)
    mask[55:110, 45:150] = True
    assert congeal.compare(BEFORE, visit(cracked(wall, 70), 0), mask=mask).regions == []
    faint = visit(lambda points: 0.7 * wall(points) + 0.3 * cracked(wall, 70)(points), 0)
    assert [len(congeal.compare(BEFORE, faint, sensitivity=each).regions) for each in (0.3, 2)] == [0, 1]


def test_a_pair_that_cannot_be_registered_is_never_unchanged():
    result = congeal.compare(BEFORE, view(scene(7), size=SIZE))
    assert (result.ok, result.code) == (False, "no_match")
    with pytest.raises(congeal.AlignmentError, match="not compared"):
        _ = result.regions
    with pytest.raises(TypeError):
        bool(result)


def test_two_copies_of_a_part_are_compared_through_their_common_pose(model):
    def burred(x, y):
        return np.minimum(hook(x, y), np.hypot(x - 5, y + 8) - 6)

    rng, aligner = np.random.default_rng(0), congeal.load(model)
    good, same, faulty = (
        draw(rng, similarity(angle, 1, (64, 64)), shape=shape)
        for angle, shape in ((0, hook), (130, hook), (-70, burred))
    )
    assert congeal.compare(good, same, aligner=aligner).regions == []
    (region,) = congeal.compare(good, faulty, aligner=aligner).regions
    np.testing.assert_allclose(region.box, (63, 50, 75, 60), atol=3)


def rough_wall(seed, painted=False):
    """A grainy wall in noise. Paint hides the grain of a stripe, and keeps its brightness."""
    grain = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 90, SIZE[::-1]), 2)
    grain[100:120, 60:260] *= not painted
    return eight_bit(100 + view(wall, size=SIZE) / 4 + grain + np.random.default_rng(seed).normal(0, 6, grain.shape))


def test_paint_of_the_walls_own_brightness_is_a_change():
    assert congeal.compare(rough_wall(1), rough_wall(2)).regions == []
    changed = congeal.compare(rough_wall(1), rough_wall(2, painted=True)).changed
    assert changed[100:120, 60:260].mean() > 0.6 and not changed[:85].any() and not changed[135:].any()


def test_a_high_sensitivity_does_not_join_all_changes():
    regions = congeal.compare(rough_wall(1), rough_wall(2, painted=True), sensitivity=3).regions
    assert regions and max(region.box[3] - region.box[1] for region in regions) < 80


def test_a_strip_along_the_border_is_no_change():
    after = BEFORE.copy()
    after[:, :8] = 0
    assert congeal.compare(BEFORE, after).regions == []


def test_parallel_tracks_are_compared():
    def tracks(points):
        return 128 + 80 * np.tanh(4 * np.sin(points[:, 0] / 9 + np.sin(points[:, 0] / 40)))

    before, after = (
        eight_bit(view(tracks, each, SIZE, 2, seed))
        for seed, each in enumerate([None, about_centre(2, 1, (5, 0), SIZE)])
    )
    after[115:125, 150:175] = 20
    (region,) = (result := congeal.compare(before, after)).regions
    assert "parallel" in result.note and 150 <= region.box[0] < region.box[2] <= 185


def test_two_objects_that_nearly_touch_are_two_regions():
    after = eight_bit(view(wall, size=SIZE, noise=1, seed=1))
    after[100:130, 120:150] = after[100:130, 166:196] = 20
    boxes = sorted(region.box for region in congeal.compare(BEFORE, after).regions)
    np.testing.assert_allclose(boxes, [(120, 100, 150, 130), (166, 100, 196, 130)], atol=3)


def test_a_black_patch_is_one_region_also_where_the_wall_was_dark():
    after = eight_bit(view(wall, size=SIZE, noise=1, seed=1))
    after[40:160, 140:240] = 20
    result = congeal.compare(BEFORE, after)
    assert [region.box for region in result.regions] == [(140, 40, 240, 160)]
    assert (result.changed | ~result.compared)[40:160, 140:240].mean() > 0.95


def test_a_busy_area_that_always_varies_is_no_change_in_texture():
    def photo(seed):
        shared, own = (
            ndimage.gaussian_filter(np.random.default_rng(k).normal(size=SIZE[::-1]), 1.5) for k in (0, seed)
        )
        busy = (np.arange(SIZE[0]) > 220) * (150 * shared + 75 * own)
        return eight_bit(view(wall, size=SIZE, noise=2, seed=seed) + busy)

    assert congeal.compare(photo(1), photo(2)).changed.mean() < 0.02
