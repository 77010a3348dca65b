import numpy as np
import pytest
from drawn import similarity
from scenes import scene, view

import congeal

LIGHT = scene()


def drifting(count, size=(72, 64), noise=6):
    shifts = np.random.default_rng(0).normal(0, 0.5, (count, 2)).cumsum(0)
    return np.stack([view(LIGHT, similarity(shift=s), size, noise, seed) for seed, s in enumerate(shifts)]), shifts


def test_error_does_not_grow_over_500_frames_and_a_blank_one_spoils_nothing():
    frames, shifts = drifting(500)
    frames[250] = 0
    results = congeal.stabilize(frames)
    assert [index for index, result in enumerate(results) if not result.ok] == [250]
    errors = [np.hypot(*(r.transform.shift - shift + shifts[0])) for r, shift in zip(results, shifts, strict=True) if r]
    assert max(errors) < 0.2
    assert np.median(errors[-100:]) < np.median(errors[:100]) + 0.02


@pytest.mark.parametrize("spoiled", [np.zeros((64, 72)), view(scene(9), size=(72, 64))])
def test_a_bad_first_frame_is_not_the_reference(spoiled):
    frames, shifts = drifting(12)
    frames[0] = spoiled
    results = congeal.stabilize(iter(frames))
    assert [result.ok for result in results] == [False] + [True] * 11
    np.testing.assert_allclose([result.transform.shift for result in results[1:]], shifts[1:] - shifts[1], atol=0.15)


def test_the_reference_frame_and_the_channel_can_be_chosen():
    frames, shifts = drifting(6)
    colour = np.stack([frames[::-1], frames, frames[::-1]], axis=-1)
    results = congeal.stabilize(colour, reference_frame=4, channel=1, canvas="reference")
    assert results[4].transform == congeal.Transform.identity()
    np.testing.assert_allclose([result.transform.shift for result in results], shifts - shifts[4], atol=0.15)
    with pytest.raises(congeal.InputError, match="reference"):
        congeal.stabilize(frames, reference_frame=6)


def test_frames_that_are_too_small_are_each_rejected():
    frames = np.random.default_rng(0).random((3, 31, 38))
    assert [each.code for each in congeal.stabilize(frames)] == ["too_small"] * 3


def test_a_steady_run_skips_the_verifier_but_not_for_a_frame_that_differs(monkeypatch):
    from congeal.registration.sequence import tracking

    frames, shifts = drifting(24, (160, 144), noise=4)
    frames[19, 30:90, 40:110] = view(scene(9), size=(70, 60))
    frames[21] = view(scene(9), size=(160, 144))
    searched, search = [], tracking._tracked
    monkeypatch.setattr(tracking, "_tracked", lambda pair, before: searched.append(before) or search(pair, before))
    results = congeal.stabilize(frames, reference=view(LIGHT, size=(160, 144)), transform="translation")
    assert len(searched) < 12
    assert [index for index, result in enumerate(results) if not result.ok] == [21]
    assert [index for index, result in enumerate(results) if result.ok and result.unmatched] == [19]
    assert max(np.hypot(*(r.transform.shift - shift)) for r, shift in zip(results, shifts, strict=True) if r) < 0.1
