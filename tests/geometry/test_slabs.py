"""Resampling a tilted volume, against SciPy's interpolation and against formulas."""

import numpy as np
import pytest
from scipy import ndimage
from solids import SHAPE, inner_gap, motion, solid, truth

from congeal.geometry.volume_transform import VolumeTransform, VoxelGrid
from congeal.image import slabs
from congeal.image.lazy import Box
from congeal.image.moved import Moved, Moves, Resampling
from congeal.io.arrays import Given

POSE = motion((20, -15, 70), (3, -2, 4))


def moved(voxels, matrix=None, shape=SHAPE, axes="ZYX", **resampling):
    given = Given.of(voxels, axes)
    source = VoxelGrid((*given.image.header.size, given.image.header.counts.z))
    mapping = VolumeTransform(truth(POSE) if matrix is None else matrix, source, VoxelGrid(shape))
    image = Moved(given.image, Moves([mapping], shape[:2]), Resampling(**resampling))
    array = np.empty((*image.header.counts, *shape[1::-1], image.header.samples), image.header.dtype)
    for index in image.header.indices():
        array[index] = image.read(index, Box(0, 0, *shape[:2]))
    return given.restored(array)


def by_scipy(voxels, order, mode):
    back = np.linalg.inv(truth(POSE))
    return ndimage.affine_transform(voxels, back[2::-1, 2::-1], back[2::-1, 3], order=order, mode=mode)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(slabs, "_BLOCK", 20)
    monkeypatch.setattr(slabs, "_DEEPEST", 7)


@pytest.mark.parametrize(("fill", "mode"), [("edge", "nearest"), ("mirror", "reflect")])
def test_linear_interpolation_is_scipys_also_outside(fill, mode):
    voxels = solid().astype(np.float32)
    np.testing.assert_allclose(moved(voxels, interpolation="linear", fill=fill), by_scipy(voxels, 1, mode), atol=0.5)


@pytest.mark.parametrize("interpolation", ["cubic", "lanczos"])
def test_a_sharp_filter_gives_the_specimen_as_it_is(interpolation):
    result, true = moved(solid(POSE, noise=0), interpolation=interpolation), solid(noise=0)
    assert inner_gap(np.where(ndimage.binary_erosion(result > 0, iterations=2), result, true), true) < 0.02


def test_labels_of_any_type_keep_their_values():
    labels = solid().astype(np.int64) // 500 * 2**40 + 1
    result, true = moved(labels, interpolation="nearest"), by_scipy(labels, 0, "grid-constant")
    assert set(np.unique(result)) <= {0, *np.unique(labels)} and np.mean(result != true) < 0.001


def test_a_temporary_file_gives_the_same_as_memory_for_channels_in_any_order(monkeypatch):
    voxels = np.stack([solid(), solid(seed=1)], axis=1)
    in_memory = moved(voxels, axes="ZCYX")
    monkeypatch.setattr(slabs, "_IN_MEMORY", 0)
    np.testing.assert_array_equal(moved(voxels, axes="ZCYX"), in_memory)
    np.testing.assert_array_equal(moved(voxels[:, 1]), in_memory[:, 1])


def test_single_photons_keep_their_number():
    photons = np.pad(np.random.default_rng(0).poisson(0.05, (16, 20, 20)), [(12, 12), (16, 16), (14, 14)]).astype(
        np.uint16
    )
    assert int(moved(photons).sum()) == pytest.approx(int(photons.sum()), rel=0.08)


def test_shrinking_averages_and_does_not_alias():
    stripes = np.broadcast_to(np.arange(60.0)[:, None, None] % 2, (60, 30, 30))
    assert np.abs(moved(stripes, np.diag([1, 1, 0.25, 1.0]), (30, 30, 15))[2:-2] - 0.5).max() < 0.02
