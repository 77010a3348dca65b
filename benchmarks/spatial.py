"""`congeal register` on a drawn pair of volumes that differ by a rigid motion, beside SimpleITK and elastix.

The motion is small, since the peers start from the headers. Every program reads both files and writes the result.
"""

import argparse
import shutil
import tempfile
from importlib.util import find_spec
from pathlib import Path

import nibabel
import numpy as np
from scipy.spatial.transform import Rotation

from benchmarks.measuring import Matrix, print_row, records_in, run_module

_WAVES, _SHORTEST = 150, 6


def draw(path: Path, side: int, pose: Matrix, seed: int) -> None:
    """Write a noisy sum of waves, plane by plane. A wave is a product of factors along the axes."""
    rng = np.random.default_rng(0)
    waves = rng.normal(size=(_WAVES, 3))
    waves *= (2 * np.pi / np.geomspace(_SHORTEST, side / 2, _WAVES) / np.linalg.norm(waves, axis=1))[:, None]
    phases = np.exp(1j * (waves @ pose[:3, 3] + rng.uniform(0, 7, _WAVES)))
    x, y, z = (np.exp(1j * np.outer(np.arange(side), each)).astype(np.complex64) for each in (waves @ pose[:3, :3]).T)
    header, noise = nibabel.Nifti1Header(), np.random.default_rng(seed)
    header.set_data_shape([side] * 3)
    header.set_data_dtype(np.uint16)
    header.set_sform(np.diag([-1, -1, 1, 1]), "scanner")  # ITK's coordinates are then the voxels'.
    with path.open("wb") as file:
        header.write_to(file)
        for factors in (z * phases).astype(np.complex64):
            plane = 5000 + 100 * ((y * factors) @ x.T).real + 200 * noise.standard_normal((side, side), np.float32)
            file.write(plane.clip(0).astype(np.uint16).tobytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sides", type=int, nargs="+", default=[128, 256, 476, 1024], help="Peers run up to 256")
    print_row(["Side", "Program", "Error, voxels", "Time", "Memory"], heading=True)
    for side in parser.parse_args().sides:
        pose, middle = np.eye(4), np.full(3, (side - 1) / 2)
        pose[:3, :3] = Rotation.from_euler("xyz", (5, -2, 3), degrees=True).as_matrix()
        pose[:3, 3] = middle + np.array([2, -3, 1.5]) - pose[:3, :3] @ middle
        points = np.c_[np.random.default_rng(0).random((500, 3)) * side, np.ones(500)]
        runs = {"congeal": ["congeal", "register", "--transform", "rigid"]}
        peers = {"SimpleITK": "SimpleITK", "elastix": "itk"} if side <= 256 else {}
        runs |= {name: ["benchmarks.spatial_peers", name] for name, module in peers.items() if find_spec(module)}
        with tempfile.TemporaryDirectory() as scratch:
            paths, out, costs = [Path(scratch) / f"{name}.nii" for name in "ab"], Path(scratch) / "out", []
            for seed, (path, own) in enumerate(zip(paths, (np.eye(4), pose), strict=True)):
                draw(path, side, own, seed)
            for name, (module, *words) in runs.items():
                costs.append(run_module(module, *words, *paths, "-o", out))
                error = np.sqrt(np.square(points @ (records_in(out)[0]["volume_matrix"] - pose).T).sum(1).mean())
                print_row([side, name, f"{error:.3f}", *costs[-1].beside(costs[0])])
                shutil.rmtree(out)


if __name__ == "__main__":
    main()
