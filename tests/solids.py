"""Volumes in any pose. They are evaluated from formulas, so their truth owes nothing to a resampler."""

import nibabel
import numpy as np
from scipy.spatial.transform import Rotation

SHAPE = 48, 52, 40  # x, y, z


def motion(degrees=(0, 0, 0), shift=(0, 0, 0), stretch=(1, 1, 1)):
    """The 4x4 matrix from a moved volume's real coordinates to the specimen's. Both count from the volume's middle."""
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() * stretch, shift
    return matrix


def to_real(shape=SHAPE, spacing=(1, 1, 1)):
    matrix = np.diag([*spacing, 1.0])
    matrix[:3, 3] = -np.multiply(spacing, np.subtract(shape, 1)) / 2
    return matrix


def points_of(matrix, shape=SHAPE):
    """(Z, Y, X, 3): where a 4x4 matrix takes each voxel."""
    return np.moveaxis(np.indices(shape[::-1])[::-1], 0, 3) @ matrix[:3, :3].T + matrix[:3, 3]


def grains(points, seed=0, lengths=(6, 28)):
    """A random field of variance 1, as a sum of waves."""
    rng = np.random.default_rng(seed)
    directions = rng.normal(size=(90, 3))
    waves = (
        directions / np.linalg.norm(directions, axis=1, keepdims=True) * 2 * np.pi / np.geomspace(*lengths, 90)[:, None]
    )
    return np.sin((points @ waves.T + rng.uniform(0, 7, 90)).astype(np.float32)).sum(-1) / np.sqrt(45)


def solid(pose=None, shape=SHAPE, spacing=(1, 1, 1), seed=0, noise=0.05):
    """A uint16 stack (Z, Y, X) of the specimen under a `motion`."""
    values = grains(points_of((np.eye(4) if pose is None else pose) @ to_real(shape, spacing), shape), seed)
    return (
        5000 + 1000 * (values + np.random.default_rng(int(values[0, 0, 0] ** 2 * 1e4)).normal(0, noise, values.shape))
    ).astype(np.uint16)


def truth(pose, shape=SHAPE, spacing=(1, 1, 1), reference=None):
    """The matrix from the voxels of a moved `solid` to those of the reference."""
    return np.linalg.solve(to_real() if reference is None else reference, pose @ to_real(shape, spacing))


def miss(found, true, shape=SHAPE):
    """The root mean square distance between two matrices, over the middle of the moving volume."""
    apart = points_of(np.array(found) - true, shape)[tuple(slice(n // 6, -(n // 6)) for n in shape[::-1])]
    return np.sqrt(np.square(apart).sum(-1).mean())


def inner_gap(first, second):
    """The root mean square difference in the middle half of two stacks, as a share of the contrast."""
    middle = tuple(slice(n // 4, -(n // 4)) for n in np.shape(second))
    return np.sqrt(np.square(first[middle].astype(float) - second[middle]).mean()) / second.std()


def write_nifti(path, voxels, affine):
    image = nibabel.Nifti1Image(voxels.T, affine)
    image.set_qform(affine, "scanner")
    image.set_sform(affine, "scanner")
    nibabel.save(image, path)
    return path
