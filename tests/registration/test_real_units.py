"""A rigid motion is rigid in the specimen, whatever the shape of the pixels."""

import numpy as np
import pytest
import tifffile
from drawn import similarity
from scenes import about_centre, miss, scene, view
from scipy import ndimage
from specimens import write_ome

import congeal

TURN = about_centre(20, shift=(4, -3))


def scanned(path, poses, width, height, stated=None):
    """The same field of 240 by 200 micrometres, in pixels of that width and height."""
    size, (x, y) = (round(240 / width), round(200 / height)), stated or (width, height)
    frames = np.array([view(scene(finest=12), pose @ np.diag([width, height, 1]), size) for pose in poses])
    return write_ome(path, frames, "TYX", PhysicalSizeX=x, PhysicalSizeY=y)


@pytest.mark.parametrize("transform", ["rigid", "similarity", "affine"])
@pytest.mark.parametrize(("ours", "theirs"), [((1, 2), (1, 2)), ((1, 1), (2, 1)), ((1.5, 1.5), (1, 1))])
def test_a_pair_is_turned_in_the_specimen(tmp_path, transform, ours, theirs):
    files = scanned(tmp_path / "a.tif", [np.eye(3)], *ours), scanned(tmp_path / "b.tif", [TURN], *theirs)
    result = congeal.register(*files, transform=transform)
    assert miss(np.diag([*ours, 1]) @ result.transform.matrix @ np.linalg.inv(np.diag([*theirs, 1])), TURN) < 0.1
    assert result.note is None


def test_a_sequence_is_turned_in_the_specimen(tmp_path):
    poses, pixel = [about_centre(4 * k, shift=(k, 0)) for k in range(4)], np.diag([1, 2, 1])
    results = congeal.stabilize(scanned(tmp_path / "a.tif", poses, 1, 2), transform="rigid", reference_frame=0)
    for result, pose in zip(results, poses, strict=True):
        assert miss(pixel @ result.transform.matrix @ np.linalg.inv(pixel), pose) < 0.1
        assert result.image.shape == (100, 240)


def test_a_shift_is_one_in_micrometres(tmp_path):
    files = (
        scanned(tmp_path / "a.tif", [np.eye(3)], 1, 1),
        scanned(tmp_path / "b.tif", [similarity(shift=(5, 2))], 2, 2),
    )
    result = congeal.register(*files, transform="translation")
    assert miss(result.transform.matrix @ np.diag([0.5, 0.5, 1]), similarity(shift=(5, 2))) < 0.1


def test_pixel_sizes_that_the_images_contradict_are_ignored_with_a_note(tmp_path):
    files = scanned(tmp_path / "a.tif", [np.eye(3)], 1, 1), scanned(tmp_path / "b.tif", [TURN], 1, 1, stated=(1.6, 1.6))
    result = congeal.register(*files, transform="rigid")
    assert miss(result.transform.matrix, TURN) < 0.1 and "sizes were ignored" in result.note


@pytest.mark.parametrize(("shift", "spacing"), [(7.3, 1), (-31.6, 1), (4.5, 2), (9.2, 0.5)])
def test_thick_stacks_are_shifted_along_z(tmp_path, shift, spacing):
    tissue = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(260, 56, 56)), (2.5, 2, 2))
    tissue += ndimage.gaussian_filter(np.random.default_rng(1).normal(size=(56, 56)), 2) / 4
    for name, start, step in ("a", 50, 1), ("b", 50 + shift, spacing):
        planes = ndimage.affine_transform(tissue, [step, 1, 1], (start, 0, 0), (round(150 / step), 56, 56))
        tifffile.imwrite(
            tmp_path / f"{name}.tif",
            planes.astype("f4"),
            imagej=True,
            metadata={"axes": "ZYX", "unit": "um", "spacing": step},
        )
    result = congeal.register(tmp_path / "a.tif", tmp_path / "b.tif", transform="translation", z_drift=True)
    assert result.shift_z * spacing == pytest.approx(shift, abs=0.05)
