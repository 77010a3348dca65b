import itertools

import numpy as np
import pytest
import torch
from skimage.transform import AffineTransform

from congeal import InputError
from congeal.nn import AffineMatrix, RateEncoder, RecurrentAligner, rate_loss
from congeal.nn.sampling import distance, invert, sample

VALUES = {"R": [0.4], "S": [1.2, 0.7], "T": [0.1, -0.3], "K": [0.2, -0.1]}
FACTORS = {
    "R": AffineTransform(rotation=0.4).params,
    "S": AffineTransform(scale=(1.2, 0.7)).params,
    "T": AffineTransform(translation=(0.1, -0.3)).params,
    "K": np.array([[1, 0.2, 0], [-0.1, 1, 0], [0, 0, 1]]),
}
ORDERS = ["".join(order) for count in range(1, 5) for order in itertools.permutations("RSTK", count)]


def test_every_order_of_every_subset_is_the_product_of_its_factors():
    for order in ORDERS:
        parameters = torch.tensor([[v for letter in "RSTK" if letter in order for v in VALUES[letter]]])
        expected = np.linalg.multi_dot([np.eye(3), *(FACTORS[letter] for letter in order)])
        np.testing.assert_allclose(AffineMatrix(order)(parameters)[0], expected, atol=1e-6)


@pytest.mark.parametrize("order", ["", "RR", "RSX"])
def test_a_bad_order_is_refused(order):
    with pytest.raises(InputError):
        AffineMatrix(order)


def test_draws_fill_the_papers_ranges():
    shifts = AffineMatrix("T").draw(2000, torch.Generator().manual_seed(0))[:, :2, 2]
    assert 0.19 < shifts.max() <= 0.2
    assert -0.2 <= shifts.min() < -0.19


def test_the_encoder_for_1024_pixels_is_table_4():
    encoder, shapes = RateEncoder(1024), []
    for layer in encoder.body:
        if isinstance(layer, torch.nn.Conv2d):
            layer.register_forward_hook(lambda _, __, output: shapes.append(tuple(output.shape[1:3])))
    assert encoder.encode(torch.zeros(1, 3, 1024, 1024)).shape == (1, 5)
    assert shapes == [(16, 512), (32, 256), (64, 128), (128, 64), (256, 32), (512, 16), (512, 8), (512, 4)]


@pytest.mark.parametrize("size", [(8, 8), (28, 28), (33, 150)])
@pytest.mark.parametrize("direction", [False, True])
def test_an_encoder_of_any_size_starts_at_identity(size, direction):
    poses = RateEncoder(size, 1, direction=direction)(torch.rand(2, 1, *size))
    torch.testing.assert_close(poses, torch.eye(3).expand(2, 3, 3))


def coordinate_images(poses, height=24, width=40):
    """Images whose two channels hold each pixel's coordinates in the base."""
    y, x = torch.meshgrid(torch.arange(height) - (height - 1) / 2, torch.arange(width) - (width - 1) / 2, indexing="ij")
    points = torch.stack([x / (width / 2), y / (width / 2), torch.ones_like(x)])
    return torch.einsum("nij,jhw->nihw", torch.linalg.inv(poses), points)[:, :2]


def oracle(images):
    """Reads the pose from the middle of a coordinate image, which no border reaches."""
    middle = (..., slice(9, 15), slice(17, 23))
    pixels = coordinate_images(torch.eye(3)[None])[middle].flatten(2).mT
    seen = torch.nn.functional.pad(images[middle].flatten(2).mT, (0, 1), value=1)
    return torch.linalg.lstsq(seen, torch.nn.functional.pad(pixels, (0, 1), value=1).expand_as(seen)).solution.mT


def test_an_oracle_has_no_loss_on_images_that_are_not_upright():
    generator = torch.Generator().manual_seed(0)
    poses, transforms = (AffineMatrix("RSTK").draw(8, generator, angle=0.8, shift=0.1) for _ in range(2))
    assert rate_loss(oracle, coordinate_images(poses), transforms) < 1e-8
    assert rate_loss(lambda images: invert(oracle(images)), coordinate_images(poses), transforms) > 0.1


def test_recurrence_composes_steps_that_do_not_commute():
    poses = AffineMatrix().draw(8, torch.Generator().manual_seed(1), angle=0.8, zoom=0.2)

    def timid(images):
        return (oracle(images) + torch.eye(3)) / 2

    aligner = RecurrentAligner(timid, rounds=16)
    torch.testing.assert_close(aligner.poses(coordinate_images(poses)), poses, atol=1e-3, rtol=0)


def test_recurrence_resamples_once():
    half_pixel = torch.tensor([[[1, 0, 1 / 16], [0, 1, 0], [0, 0, 1]]])
    images = torch.rand(1, 1, 16, 16)
    aligned = RecurrentAligner(lambda _: half_pixel, rounds=2)(images)
    torch.testing.assert_close(aligned[..., :-1], images[..., 1:])


def test_gradients_are_right():
    generator = torch.Generator().manual_seed(0)
    images = torch.rand(1, 1, 5, 7, dtype=torch.float64, generator=generator, requires_grad=True)
    parameters = torch.tensor([[0.31, 1.1, 0.93, 0.05, -0.07, 0.1, 0.02]], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x, p: sample(x, invert(AffineMatrix("RSTK")(p))), (images, parameters))


def test_the_distance_between_poses_has_a_gradient_where_they_are_equal():
    pose = torch.eye(3, requires_grad=True)
    distance(pose, torch.eye(3)).backward()
    assert not pose.grad.any()
