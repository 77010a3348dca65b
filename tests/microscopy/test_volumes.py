import csv

import dask.array
import numpy as np
import ome_types
import pytest
import tifffile
import zarr
from drawn import congeal_command, records_of, refusal
from specimens import DRIFTS, gap, nuclei, shifts_in, time_lapse, write_ome

import congeal


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("volumes")
    metadata = {"axes": "TZYX", "spacing": 2.5, "unit": "um", "finterval": 30}
    tifffile.imwrite(folder / "in.tif", time_lapse(), imagej=True, resolution=(2, 2), metadata=metadata)
    assert congeal_command("register", folder / "in.tif", "--z-drift", "-o", folder / "out").exit_code == 0
    return folder / "out"


def test_drift_along_z_is_found_to_a_fraction_of_a_plane_and_removed(run):
    assert shifts_in(records_of(run)) == pytest.approx(DRIFTS, abs=0.03)
    with tifffile.TiffFile(run / "images/in.tif") as file:
        assert (file.series[0].axes, file.imagej_metadata["spacing"]) == ("TZYX", 2.5)
        assert gap(file.asarray(), nuclei()) < 0.02
    with (run / "transforms.csv").open(encoding="utf-8-sig") as table:
        assert [float(row["shift_z"]) for row in csv.DictReader(table)] == pytest.approx(DRIFTS[:, 2], abs=0.03)


@pytest.mark.parametrize(("options", "along_z"), [((), 1), (("--planar",), 0)])
def test_drift_along_z_is_removed_unless_the_planes_are_to_stay(tmp_path, options, along_z):
    path = write_ome(tmp_path / "in.ome.tif", time_lapse(), "TZYX")
    congeal_command("register", path, *options, "-o", tmp_path / "out")
    assert shifts_in(records := records_of(tmp_path / "out")) == pytest.approx(DRIFTS * [1, 1, along_z], abs=0.15)
    assert {"shift_z" in record for record in records} == {bool(along_z)}


def test_pages_that_may_be_channels_are_not_blended(tmp_path):
    (folder := tmp_path / "in").mkdir()
    for number, stack in enumerate(time_lapse()):
        tifffile.imwrite(folder / f"{number}.tif", stack, photometric="minisblack")
    assert [result.shift_z for result in congeal.stabilize(folder)] == [None] * 4


@pytest.mark.parametrize(("planes", "said"), [([4, 5, 6], "too thin"), ([5] * 8, "too little")])
def test_a_stack_whose_depth_cannot_be_measured_is_moved_within_its_planes(planes, said):
    frames = np.random.default_rng(0).poisson(time_lapse(DRIFTS * [1, 1, 0])[:, planes])
    for result in congeal.stabilize(frames, axes="TZYX")[1], congeal.register(*frames[:2], axes="ZYX"):
        assert result.ok and result.shift_z is None and said in result.note


@pytest.mark.parametrize("squeeze", [0, 0.04, 0.12])
def test_a_squeeze_along_z_is_part_of_the_error(squeeze):
    reference, moving = nuclei(shape=(24, 72, 80)), nuclei(shape=(24, 72, 80), spacing=1 + squeeze)
    result, planes = congeal.register(reference, moving, axes="ZYX", transform="rigid"), np.arange(22)
    true = np.sqrt(np.mean(np.square(squeeze * planes - result.shift_z)))
    assert true < result.error_px < 3 * true + 0.05


def test_apply_moves_another_channel_and_points_along_z(run, tmp_path):
    other = write_ome(tmp_path / "in.tif", time_lapse(seed=1), "TZYX")
    assert congeal_command("apply", run, other, "-o", tmp_path / "moved").exit_code == 0
    assert gap(tifffile.imread(tmp_path / "moved/images/in.tif"), nuclei(seed=1)) < 0.02
    (tmp_path / "spots.csv").write_text("frame,x,y,z\n2,10,20,5\n")
    assert congeal_command("apply", run, tmp_path / "spots.csv", "-o", tmp_path / "moved.csv").exit_code == 0
    moved = np.loadtxt(tmp_path / "moved.csv", delimiter=",", skiprows=1, encoding="utf-8-sig")
    assert moved[1:4] == pytest.approx(DRIFTS[2] + [10, 20, 5], abs=0.03)


def test_a_stack_is_laid_on_one_of_another_spacing_and_keeps_its_own(tmp_path):
    reference = write_ome(tmp_path / "a.ome.tif", nuclei(), "ZYX", PhysicalSizeZ=2.0)
    fine = nuclei((2.5, -1, 1.25), shape=(22, 72, 80), spacing=0.5)
    moving = write_ome(tmp_path / "b.ome.tif", fine, "ZYX", PhysicalSizeZ=1.0)
    words = "register", reference, moving, "--z-drift", "--transform", "translation", "-o", tmp_path / "out"
    assert congeal_command(*words).exit_code == 0
    assert shifts_in(records_of(tmp_path / "out"))[0] == pytest.approx([2.5, -1, 2.5], abs=0.08)
    output = tmp_path / "out/images/b.ome.tif"
    assert ome_types.from_tiff(output).images[0].pixels.physical_size_z == 1.0
    assert gap(tifffile.imread(output)[2:], nuclei(shape=(23, 72, 80), spacing=0.5)[2:]) < 0.03


def test_a_thinner_stack_gets_the_references_depth_and_loses_no_plane(tmp_path):
    thin = nuclei()[4:11]
    for moving in thin, write_ome(tmp_path / "thin.ome.tif", thin, "ZYX"):
        result = congeal.register(nuclei(), moving, axes="ZYX", transform="translation", z_drift=True)
        assert result.image.shape == result.warp(thin, axes="ZYX").shape == nuclei().shape
        assert np.abs(result.image[4:11] - thin.astype(float))[:, 4:-4, 4:-4].mean() < 0.03 * thin.std()


def test_planes_in_another_order_are_rejected_although_their_projections_match():
    shuffled = nuclei()[::-1]
    assert congeal.register(nuclei(), shuffled, axes="ZYX", transform="translation", planar=True).ok
    assert congeal.register(nuclei(), shuffled, axes="ZYX", transform="translation").code == "mirrored"
    assert congeal.register(nuclei(), shuffled, axes="ZYX", transform="translation", z_drift=True).code == "no_depth"


def test_axes_that_cannot_be_told_are_asked_for(tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", time_lapse(), photometric="minisblack")
    words = "register", tmp_path / "in.tif", "--z-drift", "-o", tmp_path / "out"
    assert "4 by 12 planes; give their order with --axes, such as TZYX" in refusal(congeal_command(*words))
    assert "do not fit" in refusal(congeal_command(*words, "--axes", "TYX"))
    assert "like TZYX" in refusal(congeal_command(*words, "--axes", "XYZT"))
    assert congeal_command(*words, "--axes", "tzyx").exit_code == 0
    assert shifts_in(records_of(tmp_path / "out")) == pytest.approx(DRIFTS, abs=0.03)


def test_a_flat_movie_has_no_z_to_follow(tmp_path):
    path = write_ome(tmp_path / "in.ome.tif", time_lapse()[:, 5], "TYX")
    assert "at least 3 planes" in refusal(congeal_command("register", path, "--z-drift", "-o", tmp_path / "out"))


@pytest.mark.parametrize("axes", ["TCZYX", "TZCYX"])
def test_stabilize_moves_every_channel_of_an_array_with_named_axes(axes):
    movie = np.stack([time_lapse(), time_lapse(seed=1)], axis=axes.index("C"))
    results = congeal.stabilize(movie, axes=axes, channel=0, z_drift=True)
    assert np.array([[*each.transform.shift, each.shift_z] for each in results]) == pytest.approx(DRIFTS, abs=0.03)
    still = np.array([each.image for each in results])
    assert (still.shape, still.dtype) == (movie.shape, movie.dtype)
    assert gap(still.take(1, axes.index("C")), nuclei(seed=1)) < 0.02


@pytest.mark.parametrize(("axes", "fault"), [("ZYX", "begin with T"), ("TYX", "does not fit"), ("TPYX", "no P")])
def test_stabilize_refuses_axes_that_do_not_fit(axes, fault):
    with pytest.raises(congeal.InputError, match=fault):
        congeal.stabilize(time_lapse(), axes=axes)


class Counted:
    """An array that notes the most frames that were read at once."""

    def __init__(self, array):
        self.array, self.most = array, 0
        self.shape, self.dtype, self.ndim = array.shape, array.dtype, array.ndim

    def __getitem__(self, index):
        part = self.array[index]
        self.most = max(self.most, part.size / self.array[0].size)
        return part


def test_stabilize_reads_dask_and_zarr_arrays_frame_by_frame(tmp_path):
    counted = Counted(time_lapse())
    stored = zarr.create_array(tmp_path / "in.zarr", data=time_lapse(), chunks=(1, 1, 72, 80))
    for lazy in dask.array.from_array(counted, (1, -1, -1, -1), name=False), stored:
        results = congeal.stabilize(lazy, axes="TZYX", z_drift=True)
        assert [each.shift_z for each in results] == pytest.approx(DRIFTS[:, 2], abs=0.03)
        assert gap(results[2].image, nuclei()) < 0.02
        assert results[2].image is not results[2].image
    assert counted.most == 1
