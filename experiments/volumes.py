"""Volumes under known motions: how many are placed, how exactly, and whether the stated error holds.

FOLDER holds NIfTI files and TIFF stacks. Each is cut to a cube of at most 128 voxels, and moved by SciPy's splines.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import nibabel
import numpy as np
import tifffile
from scipy import ndimage
from scipy.spatial.transform import Rotation

import congeal
from benchmarks.measuring import Matrix, print_row
from congeal.parallel import in_parallel

SIDE = 128
Case = tuple[str, np.ndarray, np.ndarray, str, Matrix | None]  # The condition, both stacks, the transform, the truth.


def read(path: Path) -> np.ndarray:
    voxels = tifffile.imread(path) if path.suffix == ".tif" else np.asarray(nibabel.load(path).dataobj).T
    voxels = voxels[tuple(slice(max((n - SIDE) // 2, 0), (n + SIDE) // 2) for n in voxels.shape)].astype(np.float32)
    return (voxels - voxels.min()) / voxels.std()


def moved(voxels: np.ndarray, linear: Matrix, shift: Matrix) -> tuple[np.ndarray, Matrix]:
    """A copy that is moved about its middle, and the matrix from its voxels to the original's."""
    middle, back = (np.array(voxels.shape[::-1]) - 1) / 2, np.eye(4)
    back[:3] = np.c_[linear, middle + shift - linear @ middle]
    return ndimage.affine_transform(voxels, back[2::-1, 2::-1], back[2::-1, 3]), back


def cases(voxels: np.ndarray, rng: np.random.Generator) -> Iterator[Case]:
    def noisy(values: np.ndarray, sigma: float = 0.1) -> np.ndarray:
        return values + sigma * rng.standard_normal(values.shape, np.float32)

    def tilted(stretch: float = 0, tilt: float = 21) -> tuple[np.ndarray, Matrix]:
        turn = Rotation.from_euler("xyz", rng.uniform(-1, 1, 3) * (tilt, tilt, 180), degrees=True).as_matrix()
        return moved(voxels, turn * (1 + rng.uniform(-stretch, stretch, 3)), rng.uniform(-5, 5, 3))

    copy, true = tilted()
    yield "Tilted by up to 30°", noisy(voxels), noisy(copy), "rigid", true
    yield "The same, with noise as strong as the signal", noisy(voxels, 1), noisy(copy, 1), "rigid", true
    yield "The same, with its contrast folded", noisy(voxels), noisy(np.abs(copy - voxels.mean())), "rigid", true
    yield "Mirrored", noisy(voxels), noisy(copy[..., ::-1]), "rigid", None
    copy, true = moved(voxels, Rotation.random(random_state=rng).as_matrix(), rng.uniform(-5, 5, 3))
    yield "Any orientation", noisy(voxels), noisy(copy), "rigid", true
    copy, true = tilted(0.08)
    yield "Stretched by up to 8%", noisy(voxels), noisy(copy), "affine", true
    copy, true = tilted(0.02)
    yield "Stretched by up to 2%, but registered as rigid", noisy(voxels), noisy(copy), "rigid", true
    yield "Two halves of one volume", *np.array_split(noisy(voxels), 2, axis=1), "affine", None


def outcome(case: Case) -> tuple[str, bool, float, float]:
    """The condition, whether it is ok, and the true and the stated error. The true one is infinite if none is right."""
    name, reference, moving, transform, true = case
    if not (result := congeal.register(reference, moving, axes="ZYX", transform=transform)).ok or true is None:
        return name, result.ok, np.inf, np.nan
    points = np.c_[np.random.default_rng(0).random((2000, 3)) * moving.shape[::-1], np.ones(2000)]
    points = points[(np.abs(points @ true[:3].T / reference.shape[::-1] - 0.5) < 0.5).all(1)]
    return (
        name,
        True,
        float(np.sqrt(np.square(points @ (result.volume_matrix - true).T).sum(1).mean())),
        result.error_px,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments, rows = parser.parse_args(), defaultdict(list)
    rng = np.random.default_rng(arguments.seed)
    every = (case for path in sorted(arguments.folder.iterdir()) for case in cases(read(path), rng))
    for name, *figures in in_parallel(outcome, every):
        rows[name].append(figures)
    print_row(["Condition", "`ok`", "Of those, over 2 voxels off", "True error", "Covered", "Ratio"], heading=True)
    for name, figures in rows.items():
        ok, true, stated = np.transpose(figures)
        right, cells = np.isfinite(true), [name, f"{ok.sum():.0f} of {len(ok)}", int((true[ok > 0] > 2).sum())]
        if not right.any():
            print_row([*cells, "", "", ""])
            continue
        true, stated = true[right], stated[right]
        print_row(
            [*cells, f"{np.median(true):.3f}", f"{np.mean(true < stated):.0%}", f"{np.median(stated / true):.1f}"]
        )


if __name__ == "__main__":
    main()
