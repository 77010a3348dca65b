import pickle

import numpy as np
import pytest
from skimage.transform import ProjectiveTransform, SimilarityTransform

from congeal import InputError, Transform


def random_transform(rng, spread):
    return Transform(
        np.eye(3) + spread * rng.uniform(-1, 1, (3, 3)) * [[0.4, 0.4, 50], [0.4, 0.4, 50], [1e-3, 1e-3, 0]]
    )


@pytest.mark.parametrize("spread", [1, 1e-9])
def test_group_laws(spread):
    rng = np.random.default_rng(0)
    for _ in range(50):
        a, b, c = (random_transform(rng, spread) for _ in range(3))
        points = rng.uniform(0, 100, (5, 2))
        np.testing.assert_allclose((a @ b) @ c, a @ (b @ c), atol=1e-9)
        np.testing.assert_allclose(a @ a.inverse(), np.eye(3), atol=1e-9)
        np.testing.assert_allclose((a @ b).apply(points), a.apply(b.apply(points)), atol=1e-9)
        np.testing.assert_allclose(a.apply(points), ProjectiveTransform(a.matrix)(points), atol=1e-9)


def test_angle_zoom_and_shift_read_as_scikit_image_builds_them():
    transform = Transform(SimilarityTransform(scale=1.5, rotation=np.radians(-120), translation=(3, 4)).params)
    assert (transform.angle, transform.zoom, transform.shift) == (pytest.approx(-120), 1.5, (3, 4))


def test_a_positive_angle_turns_clockwise_on_screen():
    right_of_centre, below_centre = (15, 10), (10, 15)
    np.testing.assert_allclose(Transform.similarity(90, center=(10, 10)).apply(right_of_centre), below_centre)


def test_resizing_maps_edge_to_edge():
    edges = Transform.resizing((4, 6), (8, 3)).apply([[-0.5, -0.5], [3.5, 5.5]])
    np.testing.assert_allclose(edges, [[-0.5, -0.5], [7.5, 2.5]])


def test_it_is_a_value():
    source = np.eye(3)
    transform = Transform(source)
    source[0, 2] = 5
    assert transform == Transform.identity() == pickle.loads(pickle.dumps(transform))
    assert len({transform, Transform(2 * np.eye(3))}) == 1
    with pytest.raises(ValueError, match="read-only"):
        transform.matrix[0, 0] = 2


@pytest.mark.parametrize("matrix", [np.zeros((3, 3)), np.full((3, 3), np.nan), np.eye(4), [[1, 2, 0], [2, 4, 0]]])
def test_unsound_matrices_are_refused(matrix):
    with pytest.raises(InputError):
        Transform(matrix)
