"""Resampling changes no measurement."""

import numpy as np
import pytest
import tifffile
from drawn import clouds, congeal_command
from scipy import ndimage
from specimens import DRIFTS, time_lapse

import congeal
from congeal.geometry.resampling import NoData, resample

HALF = congeal.Transform.translation(2.5, 1.5)


def photons(gain, dtype, shape=(80, 80)):
    return np.pad(np.random.default_rng(0).poisson(0.05, shape) * gain, 20).astype(dtype)


@pytest.mark.parametrize("interpolation", ["linear", "cubic", "lanczos"])
@pytest.mark.parametrize(("gain", "dtype"), [(1, "u1"), (1, "i2"), (60, "u1"), (1000, "u2")])
@pytest.mark.parametrize("motion", [HALF, congeal.Transform.similarity(7, center=(60, 60))])
def test_a_sparse_image_keeps_its_light_and_its_centre(interpolation, gain, dtype, motion):
    moved = motion.warp(image := photons(gain, dtype), (120, 120), interpolation=interpolation)
    assert moved.dtype == dtype and int(moved.sum()) == pytest.approx(int(image.sum()), rel=0.01)
    assert ndimage.center_of_mass(moved)[::-1] == pytest.approx(
        motion.apply(ndimage.center_of_mass(image)[::-1]), abs=0.25
    )


@pytest.mark.parametrize("gain", [1, 1000])
def test_sparse_planes_keep_their_light_when_they_move_along_z(gain):
    reference, moving = time_lapse(DRIFTS[:2])
    result, counts = (
        congeal.register(reference, moving, axes="ZYX", z_drift=True, transform="translation"),
        np.zeros_like(moving),
    )
    counts[3:-3, 10:-10, 10:-10] = np.random.default_rng(0).poisson(0.05, (6, 52, 60)) * gain
    assert int(result.warp(counts, axes="ZYX").sum()) == pytest.approx(int(counts.sum()), rel=0.01)


@pytest.mark.parametrize("nodata", [0, 255, 128])
def test_no_measured_value_becomes_no_data(nodata):
    image = np.where(clouds(0) > 128, 254, 1).astype(np.uint8)[..., None]
    moved, valid = resample(image, HALF, (128, 128), "cubic", nodata, nodata=NoData(nodata))
    assert ((moved[..., 0] != nodata) == valid).all() and valid[3:, 3:].all()


@pytest.mark.parametrize(("hole", "dtype"), [(-9999, "i2"), (np.nan, "f4")])
def test_a_hole_in_one_band_keeps_its_size_and_stays_out_of_the_data(hole, dtype):
    bands = np.full((40, 40, 2), 500, dtype)
    bands[10:20, 10:20, 0] = hole
    moved, _ = resample(
        bands, congeal.Transform.translation(2.3, 1.3), (40, 40), "cubic", "edge", nodata=NoData(hole, by_band=True)
    )
    assert (np.abs(moved - 500) < 0.01).sum(axis=(0, 1)).tolist() == [1500, 1600]


@pytest.mark.parametrize(("options", "fill"), [((), -1000), (("--fill", 0), 0)])
def test_signed_data_is_filled_with_its_background(tmp_path, options, fill):
    scan = (clouds(0, (140, 128)).astype(np.int16) * 4 - 1400).clip(min=-1000)
    tifffile.imwrite(tmp_path / "a.tif", np.array([scan[:, :128], scan[:, 6:134]]), photometric="minisblack")
    congeal_command("register", tmp_path / "a.tif", "--reference-frame", 0, *options, "-o", tmp_path / "out")
    assert set(tifffile.imread(tmp_path / "out/images/a.tif")[1, 2:-2, :5].ravel()) == {fill}
