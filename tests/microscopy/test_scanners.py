"""Tilted volumes through the command: NIfTI and MRC, the output's grid, `apply`, and the export to ITK."""

import gzip

import mrcfile
import nibabel
import numpy as np
import ome_types
import pytest
import SimpleITK as sitk
import tifffile
import zarr
from bent import bent_pair
from drawn import congeal_command, records_of, refusal
from PIL import Image
from solids import SHAPE, inner_gap, miss, motion, solid, to_real, truth, write_nifti
from specimens import time_lapse, write_ome

from congeal.io.formats.table import Reading
from congeal.io.reading import open_images

POSE, OWN_SHAPE, OWN_STEPS = motion((10, -12, 25), (2, -1, 1)), (56, 56, 28), (0.9, 0.9, 1.5)
TRUTH = truth(POSE, OWN_SHAPE, OWN_STEPS)
SCANNER = motion((5, 20, -10), (-30, 12, 40))  # Where the reference lies in the scanner.
FLIP = np.array([[-1, 0, 0, OWN_SHAPE[0] - 1], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1.0]])


def moving(**options):
    return solid(POSE, OWN_SHAPE, OWN_STEPS, **options)


def succeed(*words):
    done = congeal_command(*words)
    assert done.exit_code == 0, done.output


def by_itk(reference, image, transform):
    fixed, own = (sitk.ReadImage(each, sitk.sitkFloat32) for each in (reference, image))
    return sitk.GetArrayFromImage(sitk.Resample(own, fixed, sitk.ReadTransform(transform), sitk.sitkBSpline))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The moving scan is stored from right to left, as its header says."""
    folder = tmp_path_factory.mktemp("scans")
    write_nifti(folder / "a.nii", solid(), SCANNER @ to_real())
    write_nifti(folder / "b.nii.gz", moving()[..., ::-1], SCANNER @ to_real(OWN_SHAPE, OWN_STEPS) @ FLIP)
    succeed(
        "register", folder / "a.nii", folder / "b.nii.gz", "--transform", "rigid", "--valid-masks", "-o", folder / "out"
    )
    return folder / "out"


def test_a_scan_comes_out_on_the_references_grid(run):
    (record,), written = records_of(run), nibabel.load(run / "images/b.nii.gz")
    assert miss(record["volume_matrix"], TRUTH @ FLIP, OWN_SHAPE) < record["error_px"] < 0.1
    assert not {"matrix", "shift_z", "note"} & record.keys()
    np.testing.assert_allclose(written.affine, SCANNER @ to_real(), atol=1e-4)
    voxels = np.asarray(written.dataobj).T
    assert inner_gap(voxels, solid(noise=0)) < 0.08
    np.testing.assert_array_equal(np.asarray(nibabel.load(run / "valid/b.nii.gz").dataobj).T > 0, voxels > 0)
    assert "Three sections" in (run / "report.html").read_text()


def test_labels_go_there_and_back(run, tmp_path):
    labels = write_nifti(tmp_path / "b.nii.gz", (solid(noise=0) > 5000).astype(np.uint8) * 7, np.eye(4))
    succeed("apply", run, labels, "--labels", "--inverse", "-o", tmp_path / "back")
    back = nibabel.load(tmp_path / "back/images/b.nii.gz")
    np.testing.assert_allclose(back.affine, nibabel.load(run.parent / "b.nii.gz").affine, atol=1e-4)
    assert inner_gap(np.asarray(back.dataobj).T, (moving(noise=0) > 5000)[..., ::-1] * 7) < 0.55
    assert set(np.unique(back.dataobj)) == {0, 7}
    assert congeal_command("apply", run, labels, "--labels", "-o", tmp_path / "wrong").exit_code == 3


@pytest.mark.parametrize("inverse", [False, True])
def test_points_move_in_three_dimensions(run, tmp_path, inverse):
    (table := tmp_path / "in.csv").write_text("x,y,z\n20,30,12\n5,6,\n")
    done = congeal_command("apply", run, table, *["--inverse"] * inverse, "-o", tmp_path / "out.csv")
    (*found, error), lost = np.genfromtxt(tmp_path / "out.csv", delimiter=",", skip_header=1)
    true = np.linalg.matrix_power(TRUTH @ FLIP, -1 if inverse else 1) @ [20, 30, 12, 1]
    assert np.linalg.norm(found - true[:3]) < error < 0.2
    assert np.isnan(lost).all() and "no z" in done.output
    table.write_text("x,y\n20,30\n")
    assert "column named z" in refusal(congeal_command("apply", run, table, "-o", tmp_path / "flat.csv"))


def test_itk_resamples_a_scan_as_congeal_does_both_ways(run, tmp_path):
    first, second = run.parent / "a.nii", run.parent / "b.nii.gz"
    succeed("apply", run, "--export", "itk", "-o", tmp_path)
    assert inner_gap(by_itk(first, second, tmp_path / "b.nii.gz.tfm"), solid(noise=0)) < 0.08
    assert "--overwrite" in refusal(congeal_command("apply", run, "--export", "itk", "--inverse", "-o", tmp_path))
    succeed("apply", run, second, "--export", "itk", "--inverse", "--overwrite", "-o", tmp_path)
    assert inner_gap(by_itk(second, first, tmp_path / "b.nii.gz.tfm"), moving(noise=0)[..., ::-1]) < 0.08


@pytest.mark.parametrize(("transform", "suffix"), [("affine", "jpg"), ("homography", "png"), ("nonrigid", "tif")])
def test_itk_resamples_a_picture_as_congeal_does(tmp_path, transform, suffix):
    paths = [tmp_path / f"{name}.{suffix}" for name in "ab"]
    for path, pixels in zip(paths, bent_pair(), strict=False):
        Image.fromarray(pixels).convert("L").save(path, dpi=(300, 300), quality=98)
    succeed("register", *paths, "--transform", transform, "--format", "png", "-o", tmp_path / "out")
    succeed("apply", tmp_path / "out", "--export", "itk", "-o", tmp_path / "itk")
    ours = np.array(Image.open(next((tmp_path / "out/images").glob("*.png"))))
    assert inner_gap(by_itk(*paths, tmp_path / f"itk/b.{suffix}.tfm"), ours) < 0.05


def test_itk_gets_each_time_points_shift(tmp_path):
    path = write_nifti(tmp_path / "in.nii", time_lapse(), SCANNER @ np.diag([0.5, 0.5, 2, 1]))
    succeed("register", path, "-o", tmp_path / "out")
    succeed("apply", tmp_path / "out", "--export", "itk", "-o", tmp_path / "itk")
    written, frames = nibabel.load(tmp_path / "out/images/in.nii"), sitk.ReadImage(path, sitk.sitkFloat32)
    np.testing.assert_allclose(written.affine, nibabel.load(path).affine, atol=1e-4)
    still = sitk.Resample(frames[..., 2], sitk.ReadTransform(tmp_path / "itk/in.nii/2.tfm"), sitk.sitkBSpline)
    assert inner_gap(sitk.GetArrayFromImage(still), time_lapse()[0]) < 0.05
    assert inner_gap(np.asarray(written.dataobj).T[2], time_lapse()[0]) < 0.05


def test_an_mrc_keeps_the_references_origin_and_its_order_of_axes(tmp_path):
    with mrcfile.new(tmp_path / "a.mrc", solid().transpose(2, 0, 1).copy()) as file:
        file.voxel_size, file.header.origin = 2.0, (10, -20, 30)
        file.header.mapc, file.header.mapr, file.header.maps = 2, 3, 1
    with mrcfile.new(tmp_path / "b.mrc", moving().astype(np.float32)) as file:
        file.voxel_size = tuple(2 * each for each in OWN_STEPS)
    succeed("register", tmp_path / "a.mrc", tmp_path / "b.mrc", "--transform", "rigid", "-o", tmp_path / "out")
    assert mrcfile.validate(tmp_path / "out/images/b.mrc")
    with mrcfile.open(tmp_path / "out/images/b.mrc") as file:
        assert [*file.voxel_size.item(), *file.header.origin.item()] == pytest.approx([2, 2, 2, 10, -20, 30])
        assert (file.header.mapc, file.header.mapr, file.header.maps) == (2, 3, 1)
        assert inner_gap(file.data.transpose(1, 2, 0), solid(noise=0)) < 0.08


@pytest.fixture(scope="module")
def microscope_run(tmp_path_factory):
    folder, sizes = (
        tmp_path_factory.mktemp("stacks"),
        dict(zip(("PhysicalSizeX", "PhysicalSizeY", "PhysicalSizeZ"), OWN_STEPS, strict=True)),
    )
    write_ome(folder / "a.ome.tif", solid(), "ZYX", **dict.fromkeys(sizes, 1.0))
    write_ome(folder / "b.ome.tif", moving(), "ZYX", **sizes)
    succeed("register", folder / "a.ome.tif", folder / "b.ome.tif", "--merge", "-o", folder / "out")
    return folder / "out"


def test_ome_outputs_take_the_references_voxel_size(microscope_run):
    for name in "images/b.ome.tif", "merged/merged.ome.tif":
        own = ome_types.from_tiff(microscope_run / name).images[0].pixels
        assert (own.physical_size_x, own.physical_size_z, own.size_z) == (1, 1, SHAPE[2])
    assert inner_gap(tifffile.imread(microscope_run / "merged/merged.ome.tif")[1], solid(noise=0)) < 0.08


def test_other_formats_take_the_references_voxel_size(microscope_run, tmp_path):
    metadata = {"axes": "ZYX", "spacing": 1500, "unit": "nm"}
    tifffile.imwrite(
        path := tmp_path / "b.tif", moving(), imagej=True, resolution=(1 / 900, 1 / 900), metadata=metadata
    )
    for format in "same", "zarr", "nifti", "mrc":
        succeed("apply", microscope_run, path, "--format", format, "-o", tmp_path / format)
    with tifffile.TiffFile(tmp_path / "same/images/b.tif") as file:
        own = file.imagej_metadata
        assert (own["unit"], own["spacing"], own["slices"], file.pages[0].resolution) == ("um", 1, SHAPE[2], (1, 1))
    scales = zarr.open_group(tmp_path / "zarr/images/b.tif.ome.zarr").attrs["multiscales"][0]
    assert scales["datasets"][0]["coordinateTransformations"][0]["scale"][-3:] == [1, 1, 1]
    assert sitk.ReadImage(tmp_path / "nifti/images/b.tif.nii.gz").GetSpacing() == pytest.approx([0.001] * 3)
    assert sitk.ReadImage(tmp_path / "mrc/images/b.tif.mrc").GetSpacing() == pytest.approx([1e4] * 3)


def test_scaled_values_come_out_as_they_are_meant(run, tmp_path):
    image = nibabel.Nifti1Image(np.full(OWN_SHAPE, 10, np.uint8), nibabel.load(run.parent / "b.nii.gz").affine)
    image.header.set_slope_inter(4, -1000)
    nibabel.save(image, tmp_path / "b.nii")
    succeed("apply", run, tmp_path / "b.nii", "-o", tmp_path / "out")
    assert nibabel.load(tmp_path / "out/images/b.nii").get_fdata()[24, 26, 20] == pytest.approx(-960)


@pytest.mark.parametrize("name", ["cut.nii", "cut.nii.gz", "text.nii", "cut.mrc", "text.mrc"])
def test_a_damaged_scan_gets_a_record(run, tmp_path, name):
    mrcfile.write(tmp_path / "whole.mrc", solid())
    whole = (tmp_path / "whole.mrc" if name.endswith("mrc") else run.parent / "a.nii").read_bytes()
    whole = gzip.compress(whole) if name.endswith("gz") else whole
    (tmp_path / name).write_bytes(whole[: len(whole) // 2] if name.startswith("cut") else b"not a scan " * 200)
    assert congeal_command("register", run.parent / "a.nii", tmp_path / name, "-o", tmp_path / "out").exit_code == 3
    assert records_of(tmp_path / "out")[0]["status"] == "error"


def test_a_lost_time_point_is_moved_between_its_neighbours(tmp_path):
    poses = [motion((4 * time, 0, 6 * time), (time, 0, 0)) for time in range(3)]
    path = write_nifti(
        tmp_path / "in.nii", np.array([solid(poses[0]), np.full(SHAPE[::-1], 9, np.uint16), solid(poses[2])]), np.eye(4)
    )
    congeal_command("register", path, "--transform", "rigid", "--rejected", "interpolate", "-o", tmp_path / "out")
    assert [each["status"] for each in records_of(tmp_path / "out")] == ["ok", "rejected", "ok"]
    write_nifti(path, np.array([solid(each) for each in poses]), np.eye(4))
    congeal_command("apply", tmp_path / "out", path, "-o", tmp_path / "all")
    for frame in np.asarray(nibabel.load(tmp_path / "all/images/in.nii").dataobj).T:
        assert inner_gap(frame, solid(noise=0)) < 0.12


def reversed_along(axis, path, folder):
    """The same scan, stored the other way along an axis."""
    flips = [[each, -1 if each == axis else 1] for each in range(3)]
    nibabel.save(nibabel.load(path).as_reoriented(flips), copy := folder / path.name)
    return copy


@pytest.mark.parametrize("options", ["--planar", "--z-drift", "--transform nonrigid"])
def test_a_motion_within_planes_is_refused_for_axes_that_are_stored_otherwise(run, tmp_path, options):
    other = reversed_along(2, run.parent / "a.nii", tmp_path)
    congeal_command("register", run.parent / "a.nii", other, *options.split(), "-o", tmp_path / "out")
    assert records_of(tmp_path / "out")[0]["code"] == "other_axes"


def test_frames_that_are_stored_otherwise_come_out_alike(run, tmp_path):
    (folder := tmp_path / "in").mkdir()
    reversed_along(0, run.parent / "a.nii", folder).rename(folder / "1.nii")
    (folder / "0.nii").write_bytes((run.parent / "a.nii").read_bytes())
    succeed("register", folder, "-o", tmp_path / "out")
    assert inner_gap(np.asarray(nibabel.load(tmp_path / "out/images/1.nii").dataobj).T, solid()) < 0.01
    congeal_command("register", folder, "--planar", "-o", tmp_path / "flat")
    assert records_of(tmp_path / "flat")[1]["code"] == "other_axes"


def test_apply_takes_a_file_whose_axes_are_stored_otherwise(run, tmp_path):
    succeed("apply", run, reversed_along(1, run.parent / "b.nii.gz", tmp_path), "-o", tmp_path / "out")
    assert inner_gap(np.asarray(nibabel.load(tmp_path / "out/images/b.nii.gz").dataobj).T, solid(noise=0)) < 0.08


def test_a_crop_that_is_aligned_already_goes_where_its_header_says(run, tmp_path):
    nibabel.save(nibabel.load(run.parent / "a.nii").slicer[4:44, 3:, 6:34], crop := tmp_path / "crop.nii")
    succeed("register", run.parent / "a.nii", crop, "--max-shift", 0, "-o", tmp_path / "out")
    assert records_of(tmp_path / "out")[0]["error_px"] < 0.1
    assert inner_gap(np.asarray(nibabel.load(tmp_path / "out/images/crop.nii").dataobj).T, solid()) < 0.01


def test_a_thin_slab_keeps_its_place_along_z(run, tmp_path):
    nibabel.save(slab := nibabel.load(run.parent / "a.nii").slicer[..., 18:22], path := tmp_path / "slab.nii")
    reference = write_nifti(tmp_path / "a.nii", solid()[17:22], slab.affine @ motion(shift=(0, 0, -1)))
    succeed("register", reference, path, "--transform", "rigid", "-o", tmp_path / "out")
    np.testing.assert_allclose(nibabel.load(tmp_path / "out/images/slab.nii").affine, slab.affine, atol=1e-3)


@pytest.mark.parametrize("stated", [{"PhysicalSizeX": 1, "PhysicalSizeY": 1}, {}])
def test_a_step_that_the_reference_lacks_follows_from_the_inputs(tmp_path, stated):
    steps = {"PhysicalSizeX": 1.08, "PhysicalSizeY": 1.08, "PhysicalSizeZ": 1.08}
    tifffile.imwrite(tmp_path / "a.ome.tif", solid(), metadata={"axes": "ZYX"} | stated)
    write_ome(tmp_path / "b.ome.tif", solid(POSE, spacing=[1.08] * 3), "ZYX", **steps)
    succeed("register", tmp_path / "a.ome.tif", tmp_path / "b.ome.tif", "-o", tmp_path / "out")
    own = ome_types.from_tiff(tmp_path / "out/images/b.ome.tif").images[0].pixels
    assert (own.physical_size_x, own.physical_size_z) == pytest.approx((1, 1), abs=0.003)


def test_a_zarr_with_cubic_chunks_is_decoded_once_for_all_its_planes(tmp_path, monkeypatch):
    zarr.create_array(tmp_path / "in.zarr", data=(voxels := solid()), chunks=(16, 32, 32))
    (image,), keys = open_images(tmp_path / "in.zarr", Reading("ZYX")), []
    read = zarr.storage.LocalStore.get
    monkeypatch.setattr(
        zarr.storage.LocalStore, "get", lambda store, key, *more: keys.append(key) or read(store, key, *more)
    )
    np.testing.assert_array_equal([image.plane(index).pixels[..., 0] for index in image.header.indices()], voxels)
    assert len(keys) == 3 * 2 * 2
