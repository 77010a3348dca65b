"""Is the stated error true, and is it tight?

Photos are moved by known motions, and spoiled by noise, blur or a small overlap. The table gives the share of the true
errors that are under the stated ones, and the median of their ratios. The truth is resampled by SciPy.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage import data

import congeal
from benchmarks.measuring import print_row
from congeal.parallel import in_parallel

Array = NDArray[np.float64]
Motion = Callable[[Array], Array]
"""From points (..., 2) of the moving image to those of the reference."""

_SIDE, _PHOTO_SIDE = 256, 512
_PIXELS = np.indices((_SIDE, _SIDE))[::-1].transpose(1, 2, 0).astype(float)
_POINTS = _PIXELS[8::16, 8::16].reshape(-1, 2)
_BUNDLED = "astronaut", "camera", "chelsea", "coffee", "gravel", "immunohistochemistry", "moon", "rocket"


class Condition(NamedTuple):
    kind: str
    name: str
    transform: Any = "affine"
    noise: float = 0.03  # Of the photo's standard deviation.
    blur: float = 0.0
    shift: float = 20.0
    waves: float = 0.0  # The deformation's root mean square along each axis.


CONDITIONS = [
    *(Condition("noise", f"noise {noise}", noise=noise) for noise in (0.03, 0.3, 1.0)),
    *(Condition("blur", f"blur {blur} px", blur=blur, noise=0.1) for blur in (1.5, 4)),
    *(Condition("overlap", f"shift {shift} px", shift=shift, noise=0.1) for shift in (100, 160)),
    *(Condition("transform", each, each, noise=0.1) for each in ("translation", "rigid", "homography")),
    *(Condition("too stiff", f"affine, deformed by {waves} px", waves=waves) for waves in (0.1, 0.5, 2)),
    *(Condition("nonrigid", f"nonrigid, noise {noise}", "nonrigid", noise, waves=3) for noise in (0.03, 0.3)),
]


class Result(NamedTuple):
    stated: float
    true: float
    points: Array  # (2, N): the stated and the true error of each.
    strain: Array  # The same for the strain along x.


def photos(folder: Path | None) -> Iterator[Array]:
    """Grey, with a standard deviation of 1, and reduced or enlarged to a common shorter side."""
    paths = sorted(folder.iterdir()) if folder else ()
    loaded = (cv2.imread(str(path), cv2.IMREAD_GRAYSCALE | cv2.IMREAD_ANYDEPTH) for path in paths)
    for image in loaded if folder else (getattr(data, name)() for name in _BUNDLED):
        if image is not None:
            grey, zoom = np.atleast_3d(image).mean(2), _PHOTO_SIDE / min(image.shape[:2])
            grey = cv2.resize(
                grey, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC
            )
            yield grey / grey.std()


def motion_for(condition: Condition, rng: np.random.Generator) -> Motion:
    turned, zoomed = condition.transform != "translation", condition.transform not in ("translation", "rigid")
    factor = np.exp(zoomed * rng.uniform(-0.1, 0.1) + 1j * turned * rng.uniform(-0.5, 0.5))
    middle = _SIDE / 2 * (1 + 1j)
    shift = condition.shift * np.exp(1j * rng.uniform(0, 2 * np.pi)) * rng.uniform(0.8, 1)
    frequencies = 2 * np.pi * np.exp(1j * rng.uniform(0, 2 * np.pi, 6)) / rng.uniform(120, 360, 6)
    phases, heights = rng.uniform(0, 2 * np.pi, 6), rng.normal(size=(6, 2)) @ [1, 1j] / np.abs(frequencies)
    heights *= 2 * condition.waves / np.linalg.norm(heights)

    def motion(points: Array) -> Array:
        places = points @ [1, 1j]
        places = places + np.sin((places[..., None] * frequencies.conj()).real + phases) @ heights
        places = (places - middle) * factor + middle + shift
        return np.stack([places.real, places.imag], axis=-1)

    return motion


def trial(photo: Array, condition: Condition, seed: int) -> Result | None:
    """None if the pair is rejected."""
    rng = np.random.default_rng(seed)
    motion, corner = motion_for(condition, rng), np.array(photo.shape[::-1]) // 2 - _SIDE // 2 + rng.uniform(-9, 9, 2)

    def view(points: Array, blur: float, noise: float) -> Array:
        places = np.moveaxis(points + corner, 2, 0)[::-1]
        image = ndimage.map_coordinates(ndimage.gaussian_filter(photo, blur), places, mode="mirror")
        return (image + rng.normal(0, noise, image.shape)).astype(np.float32)

    reference, moving = view(_PIXELS, 0, condition.noise / 2), view(motion(_PIXELS), condition.blur, condition.noise)
    if not (result := congeal.register(reference, moving, transform=condition.transform)).ok:
        return None
    points = _POINTS[(np.abs(motion(_POINTS) - (_SIDE - 1) / 2) < _SIDE / 2).all(1)]
    errors = np.array(
        [result.error_at(points), np.linalg.norm(result.transform.apply(points) - motion(points), axis=1)]
    )
    slopes = np.stack([motion(points + step) - motion(points - step) for step in np.eye(2) / 2], axis=2)
    true_strain = (np.square(np.linalg.inv(slopes)[..., 0]).sum(1) - 1) / 2
    (x, y), strain = motion(points).round().astype(int).T, result.strain
    strains = np.array([strain.error[y, x], np.abs(strain.xx[y, x] - true_strain)])
    errors, strains = (each[:, np.isfinite(each[0])] for each in (errors, strains))
    return Result(result.error_px or 0, float(np.sqrt(np.square(errors[1]).mean())), errors, strains)


def coverage(stated: Array, true: Array) -> list[str]:
    """The ratio is left out if the truth is met exactly, as the strain of a shift is."""
    ratio = np.median(stated / np.maximum(true, 1e-12))
    return [f"{np.mean(true <= stated):.0%}", f"{ratio:.1f}" if ratio < 1e4 else ""]


def print_results(name: str, results: list[Result], tried: int) -> None:
    stated, true, points, strain = (
        zip(*results, strict=True) if results else ([np.nan], [np.nan], *2 * [[np.zeros((2, 1))]])
    )
    cells = *coverage(np.array(stated), np.array(true)), *coverage(*np.hstack(points)), *coverage(*np.hstack(strain))
    print_row([name, f"{len(results)} of {tried}", f"{np.median(true):.3f}", *cells])


def draw(results: dict[Condition, list[Result]], path: Path) -> None:
    from matplotlib.figure import Figure

    axes = (figure := Figure((6, 5), layout="constrained")).subplots()
    for kind in dict.fromkeys(each.kind for each in results):
        own = [result for condition in results if condition.kind == kind for result in results[condition]]
        axes.loglog([each.true for each in own], [each.stated for each in own], ".", label=kind, alpha=0.7)
    ends = np.array([1e-3, 10])
    axes.loglog(ends, ends, "k", linewidth=1, label="stated = true")
    axes.loglog(ends, 4 * ends, "k:", linewidth=1, label="stated = 4 times true")
    axes.set(xlabel="True error, px", ylabel="Stated error_px", xlim=ends, ylim=(ends[0], 2 * ends[1]))
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="a folder of photos; by default eight of scikit-image's")
    parser.add_argument("--repeats", type=int, default=4, help="motions for each photo and condition")
    parser.add_argument("--only", help="one kind of condition, such as blur")
    parser.add_argument("--plot", type=Path, help="draw the stated against the true errors into this file")
    arguments = parser.parse_args()
    images, results = list(photos(arguments.folder)) * arguments.repeats, {}
    headings = (f"{what}{measure}" for what in ("Image", "Point", "Strain") for measure in (" covered", " ratio"))
    print_row(["Condition", "`ok`", "True px", *headings], heading=True)
    for number, condition in enumerate(CONDITIONS):
        if arguments.only in (None, condition.kind):
            jobs = [(image, condition, 1000 * number + seed) for seed, image in enumerate(images)]
            results[condition] = list(filter(None, in_parallel(lambda job: trial(*job), jobs)))
            print_results(condition.name, results[condition], len(images))
    print_results("All", [each for own in results.values() for each in own], len(images) * len(results))
    if arguments.plot:
        draw(results, arguments.plot)


if __name__ == "__main__":
    main()
