"""Z stacks and stained tissue with known motion. They are formulas, so their truth owes nothing to a warp."""

import numpy as np
import tifffile
from drawn import similarity
from scenes import scene, view

DRIFTS = np.array([[0, 0, 0], [1.5, -0.75, 0.4], [3.25, 1.0, 1.3], [2.0, 2.5, -0.8]])  # x, y, z


def nuclei(shift=(0, 0, 0), seed=0, shape=(12, 72, 80), spacing=1.0):
    """A uint16 stack (Z, Y, X). Adding `shift` (x, y, z) to its coordinates lays it on the unmoved one."""
    rng = np.random.default_rng(seed)
    centres, heights = rng.uniform(-4, (84, 76, 16), (220, 3)), rng.uniform(500, 1500, 220)
    z, y, x = (np.arange(length)[:, None] for length in shape)
    along = (
        np.exp(-((steps + moved - centre) ** 2) / (2 * sigma**2))
        for steps, moved, centre, sigma in zip((x, y, z * spacing), shift, centres.T, (2, 2, 1.5), strict=True)
    )
    return (100 + np.einsum("xn,yn,zn,n->zyx", *along, heights, optimize=True)).round().astype(np.uint16)


def time_lapse(drifts=DRIFTS, seed=0):
    """(T, Z, Y, X)"""
    return np.array([nuclei(each, seed) for each in drifts])


def stain(seed, shift=(0, 0), size=(160, 128)):
    return (view(scene(seed), similarity(shift=shift), size) * 40).astype(np.uint16)


def write_ome(path, pixels, axes, channels=None, **metadata):
    metadata = {"axes": axes, "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5} | metadata
    metadata |= {"Channel": {"Name": channels}} if channels else {}
    tifffile.imwrite(path, pixels, ome=True, photometric="minisblack", metadata=metadata)
    return path


def write_positions(path, positions, axes):
    with tifffile.TiffWriter(path, ome=True) as file:
        for number, pixels in enumerate(positions):
            file.write(np.array(pixels), photometric="minisblack", metadata={"axes": axes, "Name": f"Well {number}"})
    return path


def shifts_in(records):
    """(x, y, z) of each record."""
    return np.array([[each["matrix"][0][2], each["matrix"][1][2], each.get("shift_z", 0)] for each in records])


def gap(first, second, margin=5):
    """The mean difference inside the edges, as a share of the contrast. A Z stack loses two planes at each end."""
    inside = (*[slice(2, -2)] * (np.ndim(second) == 3), *[slice(margin, -margin)] * 2)
    first, second = np.asarray(first, float)[(..., *inside)], np.asarray(second, float)[inside]
    return np.abs(first - second).mean() / second.std()
