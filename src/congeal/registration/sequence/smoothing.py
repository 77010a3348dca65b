"""Removing shake and keeping a pan: each frame is moved from the camera's path onto a smoothed one."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from congeal.errors import BlankReferenceError, ImageError
from congeal.geometry.arrays import Matrix, Size
from congeal.geometry.error_map import ErrorMap
from congeal.geometry.families import Family, nearest_member
from congeal.geometry.transform import Transform, corners, global_part
from congeal.hints import Hints
from congeal.image.pyramid import SMALLEST_SIDE, Pyramid
from congeal.parallel import ParallelMap, workers_for
from congeal.progress import Progress
from congeal.registration.error.bounds import BOUND
from congeal.registration.error.estimate import estimate
from congeal.registration.pair.matrix import register_pair
from congeal.registration.pair.search import PairSearch
from congeal.registration.problem import Pair
from congeal.registration.propose.sources import PLAIN, Proposal
from congeal.registration.sequence.frames import Frames
from congeal.registration.sequence.links import Link, Motion, motion_between, verified_motion, without_cuts
from congeal.registration.sequence.solver import runs_of
from congeal.registration.sequence.tracking import NEIGHBOURS, Outcome
from congeal.registration.verify.gate import Claim, judge
from congeal.registration.verify.reasons import rejection
from congeal.verdict import Verdict

_SIGMAS = 3  # Gaussian sigmas in the period that is asked for. A wave of that period keeps a ninth of its height.
_QUICK_PART = (2**0.5 - 1) / math.pi**0.5  # The variance of a walk about its Gaussian mean, in steps for each sigma.
_ALONE = "it matches neither the frames before it nor those after it"


def smooth_sequence(
    frames: Frames, times: Matrix, seconds: float, progress: Progress, parallel_map: ParallelMap
) -> list[Outcome]:
    """Each shot is smoothed by itself. Only neighbours are matched, so the scene may change completely."""
    progress.begin("Finding the motion", frames.count)
    if (first := next(filter(None, map(frames.usable, range(frames.count))), None)) is None:
        raise BlankReferenceError("every frame is blank or unreadable")
    size, links = first.size, list[Link]()
    runs = runs_of(frames.count)
    for run, found in zip(runs, parallel_map(partial(_links, frames), runs, workers_for(size)), strict=True):
        links += found
        progress.advance(len(run))
    placed = {}
    for shot in _shots(without_cuts(links)):
        indices = [shot[0].target, *(link.source for link in shot)]
        steps = np.array([link.motion.transform.matrix for link in shot])
        smoothed = _smoothed_corners(steps, times[indices], seconds / _SIGMAS, size)
        growth = _error_growth(times[indices], seconds / _SIGMAS)
        for index, link, moved in zip(indices, [shot[0], *shot], smoothed, strict=True):
            errors = ErrorMap.uniform(growth * link.motion.error)
            claim = Claim(_through(moved, size, frames.family), size, link.motion.score, errors=errors)
            placed[index] = Outcome(judge(claim, frames.hints), size)
    return [placed.get(index) or _unplaced(frames, index) for index in range(frames.count)]


def _unplaced(frames: Frames, index: int) -> Outcome:
    try:
        return Outcome(replace(rejection("no_match"), reason=_ALONE), frames.read(index).size)
    except ImageError as error:
        return Outcome(Verdict.failed(error))


def _links(frames: Frames, run: range) -> list[Link]:
    """From each frame to the nearest earlier one that it matches, so that one spoiled frame does not end a shot."""
    recent: deque[tuple[int, Pyramid]] = deque(maxlen=NEIGHBOURS)
    links = []
    for index in range(max(run.start - NEIGHBOURS, 0), run.stop):
        if (frame := frames.usable(index)) is None:
            continue
        for other, earlier in reversed(recent) if index in run else ():
            if earlier.size == frame.size and (
                motion := _motion(earlier, frame, frames.family, frames.most_between(other, index))
            ):
                if (found := estimate(earlier, frame, motion.transform, frames.family)) is not None:
                    motion = replace(motion, error=found.bounds().rms / math.sqrt(BOUND))
                links.append(Link(other, index, motion))
                break
        recent.append((index, frame))
    return links


def _motion(earlier: Pyramid, frame: Pyramid, family: Family, most: float | None) -> Motion | None:
    """In a small, smooth picture, cross-correlation is half a pixel off or finds nothing. The search does better."""
    motion = motion_between(earlier, frame, family, most)
    if family != "translation" or min(frame.size) < SMALLEST_SIDE:
        return motion
    pair = Pair(earlier, frame, family, Hints(most))
    if motion is None:
        verdict = register_pair(pair, PLAIN)
        return None if verdict.transform is None else Motion(global_part(verdict.transform), 1, verdict.score)
    (search := PairSearch(pair)).run((), [Proposal(motion.transform.inverse().matrix, 1, unique=True)])
    return verified_motion(search) or motion


def _error_growth(times: Matrix, sigma: float) -> float:
    """From a link's standard error to a frame's bound. The links' errors are a random walk, which is smoothed too."""
    frames = min(sigma / max(float(np.median(np.diff(times))), 1e-9), len(times))
    return math.sqrt(BOUND * max(_QUICK_PART * frames, 1))


def _shots(links: list[Link]) -> list[list[Link]]:
    """Chains in which each link starts where the one before ends."""
    shots: list[list[Link]] = []
    for link in sorted(links, key=lambda each: each.source):
        if not shots or link.target > shots[-1][-1].source:
            shots.append([link])
            continue
        for step in shots[-1][-NEIGHBOURS:]:  # Convert a link that skips frames to one from the last of them.
            if step.target == link.target:
                motion = replace(link.motion, transform=step.motion.transform.inverse() @ link.motion.transform)
                link = Link(step.source, link.source, motion)
        if link.target == shots[-1][-1].source:
            shots[-1].append(link)
    return shots


def _smoothed_corners(steps: Matrix, times: Matrix, sigma: float, size: Size) -> Matrix:
    """Where each frame's corners lie (N, 4, 2) in the frames around it, on average.

    `steps` map each frame to the one before. The average is a local linear regression with Gaussian weights, which
    keeps a steady pan as it is, up to both ends of the shot.
    """
    count, points = len(times), np.c_[corners(size), np.ones(4)].T
    moments, sums = np.zeros((3, count)), np.zeros((2, count, 2, 4))
    moments[0], sums[0] = 1, points[:2]
    for direction, onward in (1, np.linalg.inv(steps)), (-1, steps[::-1]):
        seen, order = np.broadcast_to(points, (count, 3, 4)), np.arange(count)[::direction]
        for gap in range(1, count):
            here = order[:-gap]
            if np.abs(lags := (times[order[gap:]] - times[here]) / sigma).min() > _SIGMAS:
                break
            seen = onward[gap - 1 :] @ seen[:-1]
            weights = np.exp(-(lags**2) / 2) * lags ** np.arange(3)[:, None]
            moments[:, here] += weights
            sums[:, here] += weights[:2, :, None, None] * (seen[:, :2] / seen[:, 2:])
    total, first, second = moments[..., None, None] + np.array([0, 0, 1e-9])[:, None, None, None]
    return ((second * sums[0] - first * sums[1]) / (total * second - first**2)).swapaxes(1, 2)


def _through(moved: Matrix, size: Size, family: Family) -> Transform:
    """The transform of a family that takes an image's corners nearest to these."""
    homography = cv2.getPerspectiveTransform(corners(size).astype(np.float32), moved.astype(np.float32))
    return Transform(nearest_member(np.asarray(homography, np.float64), family, corners(size)))
