"""Sequences that only their neighbouring frames can place."""

import numpy as np
import pytest
from bent import POINTS, SIZE, bent_view, breathing, disagreement, ripple
from drawn import similarity
from scenes import scene, view

import congeal

DRIFT = np.arange(30)[:, None] * [1.3, 0.6]


def lattice(shifts):
    rng = np.random.default_rng(0)

    def atoms(points):
        return 30 + 90 * np.prod(np.cos(points / 7) ** 4, axis=1)

    return [rng.poisson(view(atoms, similarity(shift=each), SIZE)) for each in shifts]


@pytest.mark.parametrize("options", [{}, {"max_step": 2}, {"reference_frame": 12}])
def test_a_lattice_is_followed_past_its_period(options):
    shifts = [result.transform.shift for result in congeal.stabilize(lattice(DRIFT), **options)]
    np.testing.assert_allclose(shifts, DRIFT - DRIFT[options.get("reference_frame", 0)], atol=0.1)


def test_a_lattice_that_leaves_the_limit_is_not_put_on_another_repeat():
    assert [result.code for result in congeal.stabilize(lattice(DRIFT), max_shift=8)] == [None] * 6 + [
        "out_of_range"
    ] * 24


def test_a_jump_over_the_largest_step_is_rejected():
    frames = [view(scene(), similarity(shift=(step, 0)), SIZE, 2) for step in (0, 1, 2, 14, 4, 5)]
    assert [result.code for result in congeal.stabilize(frames, max_step=2)] == [None] * 3 + [
        "out_of_range",
        None,
        None,
    ]


def changing(time, speed=0.3):
    """A scene of which nothing is left after a few frames."""
    first, share = divmod(speed * time, 1)
    scenes = [scene(int(first) + step, finest=6, coarsest=30) for step in (0, 1)]
    return lambda points: np.cos(share * np.pi / 2) * scenes[0](points) + np.sin(share * np.pi / 2) * scenes[1](points)


def test_the_error_grows_along_a_chain_and_covers_a_slow_turn():
    poses = [similarity(0.15 * time, shift=(time, 0)) for time in range(20)]
    results = congeal.stabilize([view(changing(time), pose, SIZE, 2, time) for time, pose in enumerate(poses)])
    for result, pose in zip(results[10:], poses[10:], strict=True):
        true = np.sqrt(np.square(result.transform.apply(POINTS) - congeal.Transform(pose).apply(POINTS)).sum(1).mean())
        assert "neighbours" in result.note and true < result.error_px < 4 * true
    assert results[0].error_px == 0 and results[19].error_px > 1.5 * results[10].error_px


def test_a_copy_of_the_chosen_reference_frame_does_not_move():
    frames = list(breathing(8, 3)[0])
    frames[6] = frames[2]
    result = congeal.stabilize(frames, transform="nonrigid", reference_frame=2)[6]
    assert np.abs(result.displacement).max() < 0.02 and np.nanmax(np.abs(result.strain.xx)) < 1e-3


def test_a_contraction_is_followed_although_the_texture_changes():
    def contraction(size):
        return lambda points: (
            points + size * (points - [100, 80]) * np.exp(-np.square(points - [100, 80]).sum(1, keepdims=True) / 5000)
        )

    sizes = 0.35 * np.sin(np.linspace(0, np.pi, 15))
    frames, truths = zip(
        *(bent_view(changing(time, 0.15), contraction(size), seed=time) for time, size in enumerate(sizes)), strict=True
    )
    result = congeal.stabilize(frames, transform="nonrigid", reference_frame=0)[7]
    assert result.jacobian[70:90, 90:110].mean() == pytest.approx(1.35**-2, abs=0.06)
    misses = np.linalg.norm(result.transform.apply(POINTS) - truths[7](POINTS), axis=1)
    assert np.mean(misses < result.error_at(POINTS)) > 0.85 and result.error_px < 4 * np.sqrt(np.mean(misses**2))


def test_serial_sections_are_deformed_onto_their_neighbours():
    frames, truths = zip(*(bent_view(changing(time), ripple(2, time), seed=time) for time in range(12)), strict=True)
    maps = [result.transform for result in congeal.stabilize(frames, transform="nonrigid")]
    assert max(disagreement(maps[time : time + 2], truths[time : time + 2], POINTS) for time in range(11)) < 0.8


def test_a_lattice_is_not_placed_on_a_reference_that_fits_at_every_repeat():
    frames = lattice(DRIFT[:10])
    for result, shift in zip(congeal.stabilize(frames, reference=frames[0], max_step=3), DRIFT, strict=False):
        assert not result.ok or np.allclose(result.transform.shift, shift - DRIFT[0], atol=0.2)
