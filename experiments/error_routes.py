"""Is the stated error true for sequences, volumes, copies of a part and exact poses too?

Each is made from photos by known motions. The table is that of `experiments.errors`, with one answer for each frame,
volume, copy or image.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

import congeal
from benchmarks.measuring import print_row
from experiments.errors import Array, Condition, Motion, coverage, motion_for, photos

_SIDE, _FRAMES = 192, 24
_PIXELS = np.indices((_SIDE, _SIDE))[::-1].transpose(1, 2, 0).astype(float)
_POINTS = _PIXELS[6::12, 6::12].reshape(-1, 2)

Pairs = Iterator[tuple[float, float]]
"""Stated and true errors."""


def view(photo: Array, places: Array, noise: float, rng: np.random.Generator) -> Array:
    corner = (np.array(photo.shape[::-1]) - _SIDE) // 2
    image = ndimage.map_coordinates(photo, np.moveaxis(places + corner, 2, 0)[::-1], mode="mirror")
    return (image + rng.normal(0, noise, image.shape)).astype(np.float32)


def scored(results: Sequence[congeal.Alignment], motions: Sequence[Motion]) -> Pairs:
    for result, motion in zip(results, motions, strict=True):
        if result.error_px:
            points = _POINTS[(np.abs(motion(_POINTS) - _SIDE / 2) < _SIDE / 2).all(1)]
            points = points[np.isfinite(result.error_at(points))]
            yield (
                result.error_px,
                float(np.sqrt(np.square(result.transform.apply(points) - motion(points)).sum(1).mean())),
            )


def sequence(
    photo: Array, rng: np.random.Generator, noise: float = 0.1, renewed: float = 0, waves: float = 0, turn: float = 0
) -> Pairs:
    """It drifts. In each frame it may turn by some degrees, deform, and have a share of its texture `renewed`."""
    wave = motion_for(Condition("", "", "translation", shift=0, waves=waves), rng)
    drift, frames, motions = np.cumsum(np.r_[[[0, 0]], rng.normal(0, 1, (_FRAMES - 1, 2))], axis=0), [], []
    for number, shift in enumerate(drift):
        rigid = congeal.Transform.similarity(turn * number, shift=shift, center=(_SIDE / 2, _SIDE / 2))
        size = np.sin(number / 5)
        motions.append(lambda at, rigid=rigid, size=size: rigid.apply(at + size * (wave(at) - at)))
        frames.append(view(photo, motions[-1](_PIXELS), noise, rng))
        fresh = ndimage.gaussian_filter(rng.normal(size=photo.shape), 1.5)
        photo = (1 - renewed) ** 0.5 * photo + renewed**0.5 * fresh / fresh.std()
    transform: Any = "nonrigid" if waves else "translation"
    return scored(congeal.stabilize(frames, transform=transform, reference_frame=0), motions)


def volumes(photo: Array, rng: np.random.Generator, squeeze: float = 0) -> Pairs:
    """The photo sets the brightness of a random texture, which is shifted and perhaps squeezed along Z."""
    texture = ndimage.gaussian_filter(rng.normal(size=(40, 128, 128)), 2)
    volume = texture / texture.std() * (1 + np.abs(photo[:256:2, :256:2] - photo.mean())) + photo[:256:2, :256:2]
    for _ in range(4):
        shift, planes = rng.uniform(-3, 3, 3), np.arange(24)
        offset = shift + np.array([8 - 12 * squeeze, 0, 0])
        moving = ndimage.affine_transform(volume, [1 + squeeze, 1, 1], offset, (24, 128, 128), mode="mirror")
        noisy = (np.float32(each + rng.normal(0, 0.5, each.shape)) for each in (volume[8:32], moving))
        if (result := congeal.register(*noisy, axes="ZYX", transform="translation")).error_px:
            along_z = (result.shift_z or 0) - shift[0] - squeeze * (planes - 12)
            yield (
                result.error_px,
                float(np.sqrt(np.square(result.transform.shift - shift[:0:-1]).sum() + np.mean(along_z**2))),
            )


def rigid_motions(rng: np.random.Generator, count: int, most_angle: float) -> list[congeal.Transform]:
    poses = zip(rng.uniform(-most_angle, most_angle, count), rng.uniform(-8, 8, (count, 2)), strict=True)
    return [congeal.Transform.similarity(angle, shift=shift, center=(_SIDE / 2, _SIDE / 2)) for angle, shift in poses]


def copies(photo: Array, rng: np.random.Generator) -> Pairs:
    part, points = (
        congeal.Part(view(photo, _PIXELS, 0.03, rng)[48:-48, 48:-48]),
        _POINTS[(np.abs(_POINTS - 96) < 48).all(1)],
    )
    for motion in rigid_motions(rng, 6, 180):
        for copy in congeal.find(part, view(photo, motion.apply(_PIXELS), 0.1, rng))[:1]:
            misses = copy.transform.apply(motion.inverse().apply(points)) + 48 - points
            yield copy.error_px or 0, float(np.sqrt(np.square(misses).sum(1).mean()))


def exact_poses(photo: Array, rng: np.random.Generator) -> Pairs:
    """The common pose is that of the fit, so the truth is the mean of where the images put each place."""
    motions = rigid_motions(rng, 16, 20)
    images = [view(photo, motion.apply(_PIXELS), 0.1, rng) for motion in motions]
    aligner, points = (
        congeal.fit(images, transform="rigid", features="gradients"),
        _POINTS[(np.abs(_POINTS - 96) < 64).all(1)],
    )
    results = [
        (result, motion) for result, motion in zip(map(aligner.align, images), motions, strict=True) if result.error_px
    ]
    places = np.array([result.transform.apply(motion.inverse().apply(points)) for result, motion in results])
    for (result, _), own in zip(results, places, strict=True):
        yield result.error_px or 0, float(np.sqrt(np.square(own - places.mean(0)).sum(1).mean()))


ROUTES: dict[str, Callable[[Array, np.random.Generator], Pairs]] = {
    "Drifting frames": sequence,
    "Dim frames": partial(sequence, noise=3),
    "Frames that change": partial(sequence, renewed=0.3),
    "Frames that change and turn, by a shift": partial(sequence, renewed=0.3, turn=0.2),
    "Deforming frames": partial(sequence, waves=3),
    "Deforming frames that change": partial(sequence, waves=3, renewed=0.15),
    "Volumes": volumes,
    "Squeezed volumes": partial(volumes, squeeze=0.06),
    "Copies of a part": copies,
    "Exact poses": exact_poses,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="a folder of photos; by default eight of scikit-image's")
    parser.add_argument("--only", default="", help="the routes whose names hold this text")
    arguments = parser.parse_args()
    images = list(photos(arguments.folder))
    print_row(["Route", "Answers", "True px", "Covered", "Ratio"], heading=True)
    for name, route in ROUTES.items():
        found: list[tuple[float, float]] = []
        for seed, image in enumerate(images if arguments.only.lower() in name.lower() else ()):
            with suppress(congeal.CongealError):  # The photo has no edges to find, or no common pose.
                found += route(image, np.random.default_rng(seed))
        if found:
            stated, true = np.array(found).T
            print_row([name, len(found), f"{np.median(true):.3f}", *coverage(stated, true)])


if __name__ == "__main__":
    main()
