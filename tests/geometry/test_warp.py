import cv2
import numpy as np
import pytest
import torch
from drawn import clouds
from PIL import Image
from scipy import ndimage

from congeal import InputError, Transform
from congeal.geometry.warp import warp

TURN = Transform.similarity(25, 1.1, (4.3, -2.6), (30, 20))
FILTERS = ["linear", "cubic", "lanczos"]


@pytest.mark.parametrize("interpolation", FILTERS)
def test_agrees_with_scipy_on_a_non_square_image(interpolation):
    image = clouds(0, (64, 40)).astype(np.float32)
    moved, valid = warp(image[..., None], TURN, (50, 70), interpolation)
    x, y = TURN.inverse().apply(np.indices((70, 50))[::-1].transpose(1, 2, 0)).transpose(2, 0, 1)
    truth = ndimage.map_coordinates(image, [y, x], order=3, mode="nearest")
    assert np.abs(moved[..., 0] - truth)[valid].mean() < 0.4
    assert (valid != ((abs(x - 31.5) < 32) & (abs(y - 19.5) < 20))).sum() <= 2


@pytest.mark.parametrize("dtype", ["u1", "u2", "i1", "i2", "i4", "u4", "i8", "f2", "f4", "f8", "?"])
@pytest.mark.parametrize("channels", [(), (1,), (3,), (7,)])
def test_type_and_channels_are_kept(dtype, channels):
    for interpolation in "nearest", "cubic":
        moved = TURN.warp(np.ones((40, 64, *channels), dtype), (50, 30), interpolation=interpolation)
        assert (moved.dtype, moved.shape) == (np.dtype(dtype), (30, 50, *channels))
        assert np.all(abs(moved[15, 25].astype(float) - 1) < 1e-3)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int8, np.uint32, np.int64])
def test_overshoot_saturates_and_never_wraps(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    edge = np.repeat(np.array([[low] * 8 + [high] * 8], dtype), 8, axis=0)
    row = Transform.translation(0.5, 0).warp(edge, (16, 8), fill="edge")[4].astype(float)
    assert np.all(np.diff(row) >= -1e-6 * high)


@pytest.mark.parametrize("interpolation", FILTERS)
@pytest.mark.parametrize("zooms", [(1 / 8, 1 / 8), (1 / 8, 1)])
def test_shrinking_does_not_alias(interpolation, zooms):
    noise = np.random.default_rng(0).integers(0, 256, (512, 512), np.uint8)
    small = Transform(np.diag([*zooms, 1])).warp(noise, (60, 60), interpolation=interpolation)
    assert small.std() < (15 if zooms[1] < 1 else 25)


@pytest.mark.parametrize("interpolation", FILTERS)
@pytest.mark.parametrize("zoom", [0.4, 1.3])
def test_colour_under_transparency_never_leaks(interpolation, zoom):
    image = np.full((40, 64, 4), (0, 255, 0, 0), np.uint8)
    image[10:30, 20:44] = 200, 0, 50, 255
    moved, valid = warp(image, Transform.similarity(17, zoom), (80, 80), interpolation, alpha=True)
    assert valid.sum() > 50
    assert np.abs(moved[valid][:, :3].astype(int) - (200, 0, 50)).max() <= 1


def test_the_fill_does_not_bleed_into_the_edge():
    moved = TURN.warp(np.full((40, 64), 200, np.uint8), (90, 90), fill=7)
    assert set(np.unique(moved)) == {7, 200}


def test_edge_and_mirror_fills_match_numpy_padding():
    image = clouds(1, (9, 7))
    for fill, mode in ("edge", "edge"), ("mirror", "symmetric"):
        np.testing.assert_array_equal(
            Transform.translation(3, 3).warp(image, (15, 13), fill=fill), np.pad(image, 3, mode)
        )


def test_nan_is_not_valid():
    image = np.ones((20, 20, 1), np.float32)
    image[10, 10] = np.nan
    moved, valid = warp(image, Transform.translation(0.5, 0), (20, 20))
    assert not valid[10, 10]
    assert np.isfinite(moved[valid]).all()


def test_labels_gain_no_new_values():
    labels = np.random.default_rng(0).choice([0, 3, 2**40 + 1, 2**62 + 7], (40, 64))
    moved = Transform.similarity(33, 0.5, (20, 0)).warp(labels, (40, 40), interpolation="nearest")
    assert set(np.unique(moved)) == set(np.unique(labels))


def test_each_kind_of_image_comes_back_as_that_kind():
    rgb = np.dstack([clouds(seed, (64, 40)) for seed in range(3)])
    expected = TURN.warp(rgb, (50, 30))
    np.testing.assert_array_equal(TURN.warp(Image.fromarray(rgb), (50, 30)), expected)
    assert TURN.warp(Image.fromarray(rgb).convert("CMYK"), (50, 30)).mode == "CMYK"
    assert torch.equal(
        TURN.warp(torch.from_numpy(rgb).permute(2, 0, 1), (50, 30)), torch.from_numpy(expected).permute(2, 0, 1)
    )
    assert TURN.warp(torch.rand(40, 64, dtype=torch.bfloat16), (50, 30)).dtype == torch.bfloat16


@pytest.mark.parametrize(
    "arguments", [{"size": (0, 5)}, {"size": (20_000, 20_000)}, {"interpolation": "best"}, {"fill": "wrap"}]
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(InputError):
        TURN.warp(np.ones((4, 4)), **{"size": (5, 5)} | arguments)


@pytest.mark.parametrize("angle", [0, 1e-6, 20])
def test_cubic_interpolation_reads_a_ramp_at_the_exact_place(angle):
    y, x = np.indices((48, 48), np.float32)
    for shift in np.linspace(0, 1, 11):
        transform = Transform.similarity(angle, shift=(shift, -shift), center=(24, 24))
        read = transform.warp(np.dstack([x, y]), (48, 48))[14:34, 14:34]
        np.testing.assert_allclose(read, transform.inverse().apply(np.dstack([x, y]))[14:34, 14:34], atol=0.003)


@pytest.mark.parametrize("shift", [(0.3, -0.6), (4.001, 2.999), (-2.5, 7.2)])
def test_a_pure_shift_uses_the_same_kernel_as_any_other_transform(shift):
    noise = np.random.default_rng(0).random((30, 40, 1), np.float32)
    (shifted, valid), (general, _) = (
        warp(noise, Transform.similarity(angle, shift=shift), (40, 30), fill="edge") for angle in (0, 1e-9)
    )
    np.testing.assert_allclose(shifted[valid], general[valid], atol=1e-4)


class Wave:
    """A mapping that is no matrix: rows slide sideways."""

    matrix = np.eye(3)

    def sampling_grid(self, columns, rows):
        x, y = np.meshgrid(columns.astype(np.float32), rows.astype(np.float32))
        return x - 4.2 * np.sin(y / 30), y


@pytest.mark.parametrize("interpolation", FILTERS)
def test_any_mapping_is_resampled_through_its_sampling_grid(interpolation):
    image, (y, x) = clouds(0, (400, 300)).astype(np.float32), np.indices((300, 400))
    moved, valid = warp(image[..., None], Wave(), (400, 300), interpolation)
    x = x - 4.2 * np.sin(y / 30)
    assert np.abs(moved[..., 0] - ndimage.map_coordinates(image, [y, x], order=3, mode="nearest"))[valid].mean() < 0.3
    assert (valid != (abs(x - 199.5) < 200)).sum() <= 2


def test_cubic_interpolation_through_a_homography_agrees_with_scipy():
    image, tilt = clouds(0, (400, 300)).astype(np.float32), Transform([[1, 0.1, 5], [0, 1.1, -3], [4e-4, -2e-4, 1]])
    moved, valid = warp(image[..., None], tilt, (400, 300))
    x, y = tilt.inverse().apply(np.indices((300, 400))[::-1].transpose(1, 2, 0)).transpose(2, 0, 1)
    assert np.abs(moved[..., 0] - ndimage.map_coordinates(image, [y, x], order=3, mode="nearest"))[valid].mean() < 0.4


@pytest.mark.parametrize("interpolation", ["cubic", "lanczos"])
def test_twelve_bit_data_stays_twelve_bit(interpolation):
    stripes = np.tile(np.repeat(np.array([0, 4095], np.uint16), 4), (16, 4))
    assert Transform.similarity(5).warp(stripes, (32, 16), interpolation=interpolation).max() == 4095


@pytest.mark.parametrize("dtype", [np.uint16, np.float64])
def test_opencv_is_never_given_more_bytes_than_it_can_address(dtype, monkeypatch):
    image, move = np.random.default_rng(0).uniform(0, 999, (20, 30, 3)).astype(dtype), Transform.similarity(9)
    expected, remap, limit = move.warp(image, (30, 20)), cv2.remap, 20 * 30 * 5

    def limited(source, *arguments, **options):
        assert source.nbytes <= limit
        return remap(source, *arguments, **options)

    monkeypatch.setattr("congeal.geometry.warp._OPENCV_BYTES", limit)
    monkeypatch.setattr("congeal.geometry.interpolation._MOST_TO_PAD", 0)
    monkeypatch.setattr(cv2, "remap", limited)
    np.testing.assert_allclose(move.warp(image, (30, 20)), expected, atol=1, strict=True)
