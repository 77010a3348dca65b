"""Volumes under a matrix in three dimensions: what is found, what is refused, and the stated error."""

import numpy as np
import pytest
from solids import SHAPE, grains, inner_gap, miss, motion, points_of, solid, to_real, truth

import congeal
from congeal.registration.volume import scales

TILTED = motion((14, -20, 130), (2, -3, 1.5))


def register(moving, reference=None, **options):
    return congeal.register(solid() if reference is None else reference, moving, axes="ZYX", **options)


@pytest.mark.parametrize(
    ("transform", "pose"),
    [
        ("rigid", TILTED),
        ("rigid", motion((100, 35, -60), (1, 2, -2))),
        ("similarity", motion((-8, 12, -75), stretch=[1.07] * 3)),
        ("homography", motion((5, 9, 40), (3, 0, 1), (1.05, 0.94, 1.06))),
    ],
)
def test_a_volume_is_placed_with_no_guess_and_within_its_stated_error(transform, pose):
    result = register(solid(pose), transform=transform)
    assert miss(result.volume_matrix, truth(pose)) < result.error_px < 0.08
    assert inner_gap(result.image, solid(noise=0)) < 0.06
    assert "cubic" in result.note and result.valid.shape == SHAPE[::-1]


def test_a_rigid_motion_is_rigid_in_real_units():
    shape, spacing = (60, 60, 20), (0.8, 0.8, 2.0)
    result = register(solid(TILTED, shape, spacing), transform="rigid", voxel_size=[(1, 1, 1), spacing])
    assert miss(result.volume_matrix, truth(TILTED, shape, spacing), shape) < result.error_px < 0.15
    assert result.image.shape == SHAPE[::-1] and result.note is None
    assert result.transform.tilt == pytest.approx(np.degrees(np.arccos(TILTED[2, 2])), abs=0.1)


def test_voxel_sizes_in_the_wrong_unit_are_corrected():
    result = register(solid(TILTED), transform="rigid", voxel_size=[(500, 500, 500), (0.5, 0.5, 0.5)])
    assert miss(result.volume_matrix, truth(TILTED)) < 0.05 and "multiplied by 1000" in result.note


def test_either_order_gives_the_same_answer_also_for_a_small_part():
    pose, shape = motion((6, -4, 50), (5, -4, 2)), (30, 30, 26)
    part = solid(pose, shape)
    forward, backward = register(part, transform="rigid"), register(solid(), part, transform="rigid")
    assert miss(forward.volume_matrix, truth(pose, shape), shape) < 0.05
    assert miss(forward.volume_matrix, np.linalg.inv(backward.volume_matrix), shape) < 0.01


def test_a_cylinder_in_a_sleeve_that_only_one_scanner_sees():
    shape, pose = (64, 64, 56), motion((0, 1, 20), (0.5, 0, 1))

    def scan(pose, contrast, sleeve):
        points = points_of(pose @ to_real(shape), shape)
        radius = np.hypot(points[..., 0], points[..., 1])
        inside, ring = 1 / (1 + np.exp(2 * (radius - 27))), np.exp(-np.square(radius - 29.5) / 2)
        return inside * (1 + contrast(grains(points, lengths=(5, 12)))) + sleeve * ring

    reference, moving = scan(np.eye(4), lambda v: 0.03 * v, 0), scan(pose, lambda v: -0.2 * np.tanh(2 * v), 2)
    result = register(moving, reference, transform="rigid")
    assert miss(result.volume_matrix, truth(pose, shape, reference=to_real(shape)), shape) < result.error_px < 1


def test_a_bare_cylinder_has_no_angle():
    radius = np.hypot(*np.moveaxis(points_of(to_real())[..., :2], 3, 0))
    rod = (radius < 15) * (np.abs(np.arange(40) - 20) < 13)[:, None, None]
    first, second = rod + np.random.default_rng(0).normal(0, 0.05, (2, *rod.shape))
    assert not register(second, first, transform="rigid").ok


def test_a_lattice_is_ambiguous_unless_the_motion_is_known_to_be_small():
    def lattice(shift):
        x, y, z = np.moveaxis(points_of(motion(shift=shift) @ to_real()) * 2 * np.pi / (9, 11, 8), 3, 0)
        return np.sin(x) + np.sin(y + np.sin(z)) + np.sin(2 * z + x + 1) + np.cos(z) * np.sin(2 * y)

    first, second = lattice((0, 0, 0)), lattice((1, -1, 0.5))
    assert register(second, first, transform="rigid").code == "ambiguous"
    result = register(second, first, transform="rigid", max_shift=3, max_angle=10)
    assert [*result.transform.shift, result.shift_z] == pytest.approx([1, -1, 0.5], abs=0.03)


@pytest.mark.parametrize(("axis", "named"), [(0, "along Z"), (2, "along X")])
def test_a_mirrored_volume_is_rejected_with_its_axis(axis, named):
    result = register(np.flip(solid(motion((4, -6, 15))), axis))
    assert result.code == "mirrored" and named in result.remedy


def test_an_unrelated_volume_is_rejected():
    result = register(solid(seed=1), transform="rigid")
    assert result.code == "no_match" and "--transform similarity or affine in place of rigid" in result.remedy


def test_the_limits_count_the_tilt():
    result = register(solid(motion((15, 0, 0))), transform="rigid", max_angle=5)
    assert result.code == "out_of_range" and result.best_guess.tilt == pytest.approx(15, abs=0.2)


def test_a_motion_that_the_transform_cannot_follow_is_part_of_the_error():
    pose = motion((3, 2, 10), stretch=(1.05, 1, 0.95))
    result = register(solid(pose), transform="rigid")
    assert (true := miss(result.volume_matrix, truth(pose))) < result.error_px < 4 * true


def test_a_motion_within_the_planes_keeps_its_flat_transform():
    result = register(solid(motion((0, 0, 35), (1, 2, 1.5))), transform="rigid")
    assert (result.transform.angle, result.shift_z) == pytest.approx((35, 1.5), abs=0.05)


def test_holes_and_masks_are_left_out():
    moving, mask = solid(TILTED).astype(np.float32), np.zeros(SHAPE[1::-1], bool)
    moving[10:20, 10:25, 5:20], mask[:12] = np.nan, True
    result = register(moving, transform="rigid", mask=mask)
    assert miss(result.volume_matrix, truth(TILTED)) < 0.05
    assert np.isnan(result.image).sum() == pytest.approx(10 * 15 * 15, rel=0.05)
    assert np.isfinite(result.image[result.valid]).all()


def test_a_volume_that_is_reduced_in_memory_is_finished_at_full_resolution(monkeypatch):
    monkeypatch.setattr(scales, "_MOST_VOXELS", 2**16)
    shape = 84, 80, 76
    result = register(solid(TILTED, shape), solid(shape=shape), transform="rigid")
    assert miss(result.volume_matrix, truth(TILTED, shape, reference=to_real(shape)), shape) < result.error_px < 0.035


def test_a_time_lapse_turns_in_three_dimensions_and_is_followed_as_it_changes():
    poses = [motion((3 * time, -2 * time, 5 * time), (time, 0, -time / 2)) for time in range(4)]
    shares = np.linspace(0, np.pi / 2, 4)
    frames = [
        np.cos(share) * solid(pose) + np.sin(share) * solid(pose, seed=1)
        for pose, share in zip(poses, shares, strict=True)
    ]
    results = congeal.stabilize(np.array(frames), axes="TZYX", transform="rigid")
    for result, pose in zip(results, poses, strict=True):
        assert miss(result.volume_matrix, truth(pose)) <= min(result.error_px, 0.3)
    assert "through its neighbours" in results[3].note


def test_flat_maps_are_refused_for_a_tilt():
    result = register(solid(TILTED), transform="rigid")
    with pytest.raises(congeal.AlignmentError, match="volume_matrix"):
        _ = result.displacement
    with pytest.raises(congeal.InputError, match="x, y and z"):
        result.transform.apply([1, 2])
    with pytest.raises(congeal.InputError, match="planes"):
        result.warp(solid()[0])


@pytest.mark.parametrize("rings", [False, True])
def test_a_pattern_that_is_in_every_plane_of_both_does_not_hold_them_in_place(rings):
    pose, rng = motion((2, 2, 6), (3, 2, 3)), np.random.default_rng(0)
    radii = np.linalg.norm(points_of(to_real())[0, ..., :2], axis=2)
    pattern = 3000 * (np.interp(radii, np.arange(40), rng.normal(size=40)) if rings else rng.normal(size=radii.shape))
    result = register(solid(pose) + pattern, solid() + pattern, transform="rigid")
    assert miss(result.volume_matrix, truth(pose)) < min(result.error_px, 0.3)


@pytest.mark.parametrize("shape", [(40, 64, 1), (6, 1, 1)])
def test_a_volume_of_one_column_is_too_small(shape):
    assert register(np.random.default_rng(0).random(shape)).code == "too_small"


def test_a_small_specimen_is_found_among_faint_structure_that_differs():
    shape, pose = (84, 84, 44), motion((5, -4, 60), (3, -2, 1))

    def scan(pose, seed):
        points = points_of(pose @ to_real(shape), shape)
        inside = 1 / (1 + np.exp(8 * (np.linalg.norm(points / (19, 15, 11), axis=3) - 1)))
        return inside * (3 + grains(points, lengths=(4, 10))) + 0.1 * grains(points, seed)

    result = register(scan(pose, 1), scan(np.eye(4), 2), transform="rigid")
    assert miss(result.volume_matrix, truth(pose, shape, reference=to_real(shape)), shape) < min(result.error_px, 0.3)
