"""Sequences as instruments take them: behind marks, dim, bleaching, changing and interrupted."""

import numpy as np
import pytest
from drawn import similarity
from scenes import about_centre, faint, marked, miss, scene, spots, view

import congeal
from congeal.geometry.transform import Transform
from congeal.registration.sequence import graph
from congeal.registration.sequence.links import REFERENCE, Link, Motion

SIZE = 160, 160


def jitter(count, spread=3.0):
    shifts = np.random.default_rng(count).normal(0, spread, (count, 2))
    return shifts - shifts[0]


def seen(light, shift, size=SIZE):
    return view(light, similarity(shift=shift), size)


def errors(results, shifts):
    """Apart from one common offset, which a noisy reference frame gives to all."""
    left = np.array([result.transform.shift for result in results]) - shifts
    return np.linalg.norm(left - np.median(left, axis=0), axis=1)


@pytest.mark.parametrize("kind", ["stop", "glow", "bars", "dust", "caption"])
def test_the_tissue_is_followed_behind_the_cameras_marks(kind):
    rng, shifts = np.random.default_rng(0), jitter(12)
    results = congeal.stabilize(
        [rng.normal(marked(seen(faint(scene()), each, (200, 200)), kind), 1) for each in shifts]
    )
    assert errors(results, shifts).max() < 0.3
    assert "camera" in results[1].note


def test_a_still_camera_stays_still_while_an_animal_runs_through_its_arena():
    rng, arena = np.random.default_rng(0), marked(np.full(SIZE, 150.0), "bars")
    places = np.c_[np.linspace(30, 130, 16), 80 + 30 * np.sin(np.arange(16) / 3)]
    frames = [rng.normal(arena - 120 * view(lambda p, c=c: np.hypot(*(p - c).T) < 8, size=SIZE), 2) for c in places]
    assert np.abs([result.transform.shift for result in congeal.stabilize(frames)]).max() < 0.1


@pytest.mark.parametrize(("photons", "limit"), [(0.1, 1.5), (0.03, 3)])
def test_frames_with_a_fraction_of_a_photon_a_pixel(photons, limit):
    rng, cells, shifts = np.random.default_rng(0), spots(count=40, side=220, sigma=4), jitter(40, 2)
    frames = [rng.poisson(photons * (1 + 3 * seen(cells, each, (200, 200)))).astype(np.uint8) for each in shifts]
    assert errors(congeal.stabilize(frames), shifts).max() < limit


def test_noise_alone_is_not_held_still():
    results = congeal.stabilize(np.random.default_rng(0).poisson(0.2, (16, *SIZE)).astype(np.uint8))
    assert sum(result.ok for result in results) <= 1


@pytest.mark.parametrize("stripes", [False, True])
def test_bleaching_over_a_fixed_sensor_pattern(stripes):
    rng, shifts = np.random.default_rng(0), np.outer(np.arange(30), (0.3, -0.2)) + jitter(30, 0.5)
    pattern, cells = rng.normal(100, 8, SIZE[0] if stripes else SIZE), spots(count=50, side=180)
    frames = [rng.normal(pattern + 80 * 0.9**time * seen(cells, each), 1) for time, each in enumerate(shifts)]
    left = errors(congeal.stabilize(frames), shifts)
    assert np.median(left) < 0.1
    assert left.max() < 1  # By then the cells are half as strong as the pattern.


def sections(count):
    """Slices through a solid texture: each resembles the next few, and none further."""
    layers = [scene(seed, coarsest=40) for seed in range(count + 3)]
    return [lambda points, own=layers[k : k + 4]: sum(layer(points) for layer in own) for k in range(count)]


@pytest.mark.parametrize(("family", "turn"), [("translation", 0), ("rigid", 4)])
def test_serial_sections_are_placed_through_their_neighbours(family, turn):
    poses = [about_centre(turn * np.sin(3 * k), 1, shift, SIZE) for k, shift in enumerate(jitter(14, 5))]
    results = congeal.stabilize([view(*each, SIZE) for each in zip(sections(14), poses, strict=True)], transform=family)
    assert max(miss(result.transform, pose, SIZE) for result, pose in zip(results, poses, strict=True)) < 1
    assert "neighbours" in results[-1].note


def test_a_stray_frame_and_a_gap_do_not_break_the_chain():
    shifts, slices = jitter(14), sections(9)
    lights = [*slices[:4], scene(77), *slices[4:7], *[lambda points: 0 * points[:, 0]] * 4, slices[6], slices[7]]
    results = congeal.stabilize([seen(*each) for each in zip(lights, shifts, strict=True)])
    good = [index for index, result in enumerate(results) if result.ok]
    assert good == [0, 1, 2, 3, 5, 6, 7, 12, 13]
    assert errors([results[index] for index in good], shifts[good]).max() < 1


def test_fields_of_beads_from_other_places_are_not_joined():
    rng, shifts = np.random.default_rng(0), jitter(12)
    fields = [spots(0 if time < 6 else 1, 12, 160, 2) for time in range(12)]
    moved_on = congeal.stabilize([rng.poisson(5 + 90 * seen(*each)) for each in zip(fields, shifts, strict=True)])
    assert [result.ok for result in moved_on] == [True] * 6 + [False] * 6
    all_others = congeal.stabilize([rng.poisson(5 + 90 * seen(spots(seed, 12, 160, 2), (0, 0))) for seed in range(12)])
    assert sum(result.ok for result in all_others) <= 1


def test_a_grid_that_jumps_about_needs_a_limit_on_the_shift():
    rng, shifts = np.random.default_rng(0), np.array([[0, 0], *[[5, 2], [-4, -3], [2, -6], [-3, 5]] * 2])
    frames = [
        rng.poisson(seen(lambda points: 30 + 90 * np.prod(np.cos(points / 7) ** 4, axis=1), each)) for each in shifts
    ]
    assert {result.code for result in congeal.stabilize(frames)} == {"ambiguous"}
    assert errors(congeal.stabilize(frames, max_shift=8), shifts).max() < 0.1


def test_another_days_frames_are_laid_on_a_given_image():
    rng, cells, shifts = np.random.default_rng(0), spots(count=90, side=240), jitter(6, 1) + np.array([34, 21])
    frames, mean = [rng.poisson(20 + 50 * seen(cells, each)) for each in shifts], seen(cells, (0, 0), (230, 210))
    results = congeal.stabilize(frames, reference=mean)
    np.testing.assert_allclose([result.transform.shift for result in results], shifts, atol=0.2)
    assert results[0].image.shape == mean.shape
    assert not any(congeal.stabilize(frames, reference=seen(spots(1, 90, 240), (0, 0))))
    with pytest.raises(congeal.InputError, match="only one"):
        congeal.stabilize(frames, reference=mean, reference_frame=1)


def test_the_graph_agrees_with_dense_least_squares_and_drops_a_wrong_link():
    rng, truth = np.random.default_rng(0), jitter(30)
    ends = [(REFERENCE, 0), *((j - gap, j) for j in range(30) for gap in (1, 2, 3) if j >= gap)]
    design = np.array([np.eye(31)[source] - np.eye(31)[target] for target, source in ends])[:, :30]
    measured = design @ truth + rng.normal(0, 0.05, (len(ends), 2))
    expected = np.linalg.lstsq(np.delete(design, 40, 0), np.delete(measured, 40, 0))[0]
    measured[40] += 9
    links = [
        Link(*pair, Motion(Transform.translation(*each), 0.05, 1)) for pair, each in zip(ends, measured, strict=True)
    ]
    solution = graph.solve({REFERENCE: Transform.identity()}, links, "translation", SIZE)
    assert solution.dropped == [links[40]]
    np.testing.assert_allclose([solution.placements[index].shift for index in range(30)], expected, atol=0.06)
