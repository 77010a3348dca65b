"""How much each pixel's difference exceeds the noise that this pair has where nothing changed."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from congeal.geometry.arrays import Mask
from congeal.geometry.interpolation import remap
from congeal.image.filters import Plane, broad_mean, enlarged, local_mean, sampled
from congeal.image.picture import Picture, to_grey
from congeal.inspection.light import defocus, relit
from congeal.inspection.noise import quantile_by_texture
from congeal.inspection.parallax import parallax
from congeal.inspection.texture import hue_change, texture_change, with_hue

_SMOOTHING = 0.8  # More takes out more noise, and fades hairline cracks.
_SLACK = np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]], np.uint8)  # An edge may be misaligned by a pixel.
_AROUND = np.ones((5, 5), np.uint8)
_LIGHT = 1 / 30  # Of the longer side. A faint, smooth change much wider than this is treated as lighting.
_FAINTEST = 0.02  # Of the picture's spread: the least that is ever counted as one unit of noise.
_EXCESS_SIGMA = 24


@dataclass(frozen=True)
class Evidence:
    """The evidence for change, as planes in BEFORE's pixels."""

    residual: Plane  # The difference that a shift of a pixel cannot explain, in units of the local noise.
    difference: Plane  # The whole difference, in units of the picture's spread. It gives a change its outline.
    noise: float  # The median of the usual difference in brightness, in the same units.
    texture: Plane  # The strength of the lines that only one picture has, over its usual value.


class _OneWay(NamedTuple):
    residual: Plane
    difference: Plane
    noise: float
    expected: Plane


def change_evidence(before: Picture, after: Picture, compared: Mask, suspect: Mask, *, deformed: bool) -> Evidence:
    """The evidence for change in brightness, colour or texture. `after` is registered, non-rigidly if `deformed`.

    Focus, light and noise are measured outside the `suspect` areas, or a large change would raise its own threshold.
    """
    weight = compared.astype(np.float32)
    steady = (compared & ~suspect).astype(np.float32) if suspect.any() else weight
    residual, difference = np.zeros((2, *compared.shape), np.float32)
    hues = []
    for index, (ours, theirs, least) in enumerate(_planes(before, after, steady)):
        if not index:
            grid = None if deformed else parallax(ours, theirs, steady)
            blurs = defocus(ours, theirs, steady)
        # Colour is stored coarser than brightness by most cameras and by JPEG.
        ours, theirs = (
            local_mean(plane, weight, float(np.hypot(_SMOOTHING * (2 if index else 1), sigma)))
            for plane, sigma in zip((ours, theirs if grid is None else remap(theirs, grid)), blurs, strict=True)
        )
        # Match the lighting in both directions: detail lost to glare or shadow differs in only one of them.
        one_way, other_way = (_one_way(*planes, weight, steady, least) for planes in ((ours, theirs), (theirs, ours)))
        np.maximum(residual, np.minimum(one_way.residual, other_way.residual), out=residual)
        np.maximum(difference, np.minimum(one_way.difference, other_way.difference), out=difference)
        if not index:
            noise = min(one_way.noise, other_way.noise)
            texture = texture_change(one_way.expected, theirs, weight, steady, least / 4)
        else:
            hues.append(hue_change(theirs - one_way.expected, weight, steady, least / 4))
        del one_way, other_way
    return Evidence(residual, difference, noise, with_hue(texture, hues[0] + hues[1]) if hues else texture)


def _planes(before: Picture, after: Picture, weight: Plane) -> Iterator[tuple[Plane, Plane, float]]:
    """Pairs of planes, each with its noise floor: brightness, then two colour differences if both have colour."""
    lights = before.light(), after.light()
    spreads = [float(sampled(to_grey(light))[sampled(weight) > 0].std()) + 1e-12 for light in lights]

    def scaled(which: int, mix: tuple[float, float, float] | None) -> Plane:
        light = lights[which].astype(np.float32) if mix else to_grey(lights[which]).astype(np.float32)
        return (cv2.transform(light, np.array([mix])) if mix else light) / np.float32(spreads[which])

    yield scaled(0, None), scaled(1, None), _FAINTEST
    if all(light.shape[2] == 3 and np.ptp(sampled(light), axis=2).any() for light in lights):
        for mix in (0.5, -0.5, 0.0), (0.25, 0.25, -0.5):
            yield scaled(0, mix), scaled(1, mix), 1.5 * _FAINTEST


def _one_way(source: Plane, target: Plane, weight: Plane, steady: Plane, least: float) -> _OneWay:
    expected = relit(source, target, steady, max(16, _LIGHT * max(source.shape)))
    difference = cv2.absdiff(target, expected)
    usual = _expected_difference(difference, np.minimum(_texture(expected), _texture(target)), steady, least)
    noise = float(np.median(sampled(usual)[sampled(steady) > 0]))
    usual /= np.maximum(weight, np.float32(1e-9))
    beyond = np.maximum(_outside(target, expected), _outside(expected, target))
    return _OneWay(beyond / usual, difference * weight, noise, expected)


def _texture(plane: Plane) -> Plane:
    return cv2.morphologyEx(plane, cv2.MORPH_GRADIENT, _AROUND)


def _outside(plane: Plane, other: Plane) -> Plane:
    """By how much each pixel lies outside the range of the other plane's pixels next to it."""
    return np.maximum(np.maximum(plane - cv2.dilate(other, _SLACK), cv2.erode(other, _SLACK) - plane), 0)


def _expected_difference(difference: Plane, texture: Plane, weight: Plane, least: float) -> Plane:
    """The expected difference without change. It is larger at shared edges, and in areas such as moving foliage."""
    spread = quantile_by_texture(difference, texture, sampled(weight) > 0, 0.8) / np.float32(1.28)
    usual = np.sqrt(spread * spread + np.float32(least * least))
    capped = np.minimum(difference / usual, 3) * weight
    local_excess = broad_mean(capped, _EXCESS_SIGMA) / (broad_mean(weight, _EXCESS_SIGMA) + 1e-6) / 0.8
    return usual * enlarged(np.maximum(local_excess, 1), usual)
