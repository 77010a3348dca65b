import numpy as np
import pytest
import threadpoolctl
from bent import POINTS, SIZE, bent_copies, bent_pair, bent_view, breathing, disagreement, error, ripple
from drawn import clouds
from drawn_collections import trucks_in_clutter
from scenes import about_centre, cracked, eight_bit, faint, marked, scene, view
from scipy import ndimage
from skimage import data

import congeal

MIDDLE = np.mgrid[35:95:8, 35:95:8].reshape(2, -1).T.astype(float)


def bend(reference, moving, **options):
    return congeal.register(reference, moving, transform="nonrigid", **options)


@pytest.mark.parametrize("tone", [lambda x: x, lambda x: 200 * (x / 255) ** 1.5, lambda x: 255 - x])
def test_a_bent_pair_is_followed_from_any_angle_and_in_other_contrast(tone):
    reference, moving, truth = bent_pair(matrix=about_centre(160, 1.05, (4, -3), SIZE))
    result = bend(reference, tone(moving))
    assert isinstance(result.transform, congeal.Deformation) and error(result.transform, truth) < 0.15
    assert abs(result.transform.angle - 160) < 5


def test_the_image_and_the_arrays_follow_the_map():
    reference, moving, truth = bent_pair()
    result, (x, y) = bend(reference, moving), POINTS.astype(int).T
    assert np.abs(result.image[y, x].astype(int) - reference[y, x]).mean() < 2
    origins = POINTS + result.displacement[y, x]
    np.testing.assert_allclose(truth(origins), POINTS, atol=0.2)
    areas = np.linalg.det(np.stack([truth(origins + step) - truth(origins - step) for step in np.eye(2) / 2], 1))
    np.testing.assert_allclose(result.jacobian[y, x], 1 / areas, atol=0.02)


@pytest.mark.parametrize("tilt", [0, 6e-4])
def test_a_pair_that_is_not_bent_is_as_exact_as_with_a_matrix(tilt):
    matrix = about_centre(20, 0.95, (3, 2), SIZE) @ [[1, 0, 0], [0, 1, 0], [tilt, 0, 1]]
    reference, moving, truth = bent_pair(0, 1, matrix)
    assert (
        error(bend(reference, moving).transform, truth)
        < error(congeal.register(reference, moving).transform, truth) + 0.01
    )


def test_the_edge_of_a_crop_does_not_bend_a_plain_area():
    photo, points = data.camera(), np.mgrid[10:450:20, 10:450:20].reshape(2, -1).T
    assert error(bend(photo, photo[30:, 50:]).transform, lambda each: each + np.array([50, 30]), points) < 0.01


def test_a_bend_of_a_tenth_of_a_pixel_is_measured_on_speckle():
    speckle = scene(2, finest=5, coarsest=12)
    moving, truth = bent_view(speckle, ripple(0.1), noise=2)
    assert error(bend(view(speckle, size=SIZE, noise=2, seed=1), moving).transform, truth) < 0.015


def test_around_a_tear_the_rest_stays_right():
    reference, moving, truth = bent_pair(seed=2)
    moving[20:75, 20:85], moving[100:, 140:] = 255, clouds(5, (60, 60))
    result, whole = bend(reference, moving), (POINTS[:, 0] > 95) & (POINTS[:, 1] < 90)
    assert error(result.transform, truth, POINTS[whole]) < 0.1 and error(result.transform, truth) < 0.5
    assert np.isnan(result.error_at([175, 135])) and np.isfinite(result.error_at(POINTS[whole])).all()
    assert 0.6 < result.jacobian.min() < result.jacobian.max() < 1.6


@pytest.mark.parametrize("seed", range(3))
def test_unrelated_pictures_are_rejected(seed):
    result = bend(view(scene(seed), size=SIZE), view(scene(seed + 10), size=SIZE))
    assert (result.ok, result.code) == (False, "no_match")


def test_a_repeating_pattern_is_rejected_unless_the_motion_is_limited():
    def grating(points):
        return 128 + 60 * np.sin(points / 4).prod(1) + 30 * np.cos(points / 4).sum(1)

    reference, (moving, truth) = view(grating, size=SIZE, noise=1), bent_view(grating, ripple(1.5), seed=1)
    assert not bend(reference, moving).ok
    assert error(bend(reference, moving, max_shift=5, max_angle=5).transform, truth) < 0.1


def test_the_cameras_marks_are_not_followed():
    light = faint(scene(1))
    moving, truth = bent_view(light, ripple(1.5), about_centre(shift=(9, -7), size=SIZE), noise=0.2)
    result = bend(*(marked(image, "caption") for image in (view(light, size=SIZE), moving)))
    assert error(result.transform, truth) < 0.3


@pytest.mark.parametrize("height", [1, 6])
def test_a_part_that_is_not_bent_is_not_taken_for_the_cameras_marks(height):
    def bulge(points):
        return points + height * np.exp(-(np.square((points - (130, 80)) / 45).sum(1, keepdims=True) ** 1.5))

    moving, truth = bent_view(light := scene(6), bulge)
    result = bend(view(light, size=SIZE), moving)
    assert error(result.transform, truth) < 0.1 and result.note is None


def test_a_pair_that_is_said_to_be_aligned_keeps_the_identity_and_is_still_bent():
    reference, moving, truth = bent_pair()
    moving[:60, :70] = 255
    result = bend(reference, moving, max_shift=0)
    np.testing.assert_array_equal(result.transform.matrix, np.eye(3))
    assert error(result.transform, truth, POINTS[POINTS[:, 0] > 90]) < 0.1


def test_unrelated_specimens_behind_one_field_stop_are_rejected():
    assert not bend(*(marked(view(faint(scene(seed)), size=SIZE), "stop") for seed in (0, 1))).ok


def test_a_stiffness_smooths_away_shorter_bends_only():
    reference, moving, truth = bent_pair(1.0)
    assert error(bend(reference, moving, stiffness=50).transform, truth) < 0.05
    assert error(bend(reference, moving, stiffness=2000).transform, truth) > 0.4


@pytest.mark.parametrize(
    "options", [{"stiffness": 50}, *({"transform": "nonrigid", "stiffness": s} for s in (0, np.nan, "a"))]
)
def test_a_wrong_stiffness_is_refused(options):
    for call in congeal.register, congeal.compare, lambda *images, **named: congeal.fit(images, **named):
        with pytest.raises(congeal.InputError, match="stiffness"):
            call(clouds(0), clouds(0), **options)


@pytest.mark.parametrize(("amplitude", "suggested"), [(0, False), (1.2, True)])
def test_a_matrix_that_leaves_a_bend_suggests_nonrigid(amplitude, suggested):
    notes = [congeal.register(*bent_pair(amplitude)[:2]).note]
    notes.append("".join(each.note or "" for each in congeal.stabilize(breathing(6, amplitude)[0])))
    assert ["nonrigid" in (note or "") for note in notes] == [suggested] * 2


@pytest.mark.parametrize("flashes", [False, True])
def test_frames_are_bent_into_their_unbent_shape_and_flashes_are_no_motion(flashes):
    frames, truths = breathing(flashes=flashes)
    results = congeal.stabilize(frames, transform="nonrigid")
    left = np.array([each.transform.apply(POINTS) - truth(POINTS) for each, truth in zip(results, truths, strict=True)])
    assert np.linalg.norm(left - left.mean(0), axis=2).mean() < (0.12 if flashes else 0.08)
    assert left.std((0, 1)).max() < 0.15  # The first frame is the most bent one.


def test_a_chosen_reference_frame_keeps_its_shape():
    frames, truths = breathing(6)
    mappings = [each.transform for each in congeal.stabilize(frames, transform="nonrigid", reference_frame=0)]
    np.testing.assert_allclose(mappings[0].apply(POINTS), POINTS, atol=1e-6)
    assert disagreement(mappings, truths, POINTS) < 0.1


def test_blank_and_foreign_frames_are_rejected_and_the_rest_is_kept():
    frames, truths = breathing(8)
    frames[3], frames[5] = np.zeros_like(frames[0]), view(scene(9), size=SIZE)
    results = congeal.stabilize(frames, transform="nonrigid")
    kept = [index for index, each in enumerate(results) if each.ok]
    assert kept == [0, 1, 2, 4, 6, 7]
    assert disagreement([results[i].transform for i in kept], [truths[i] for i in kept], POINTS) < 0.1


def test_compare_follows_a_bend_and_keeps_the_fault():
    light = scene(5)
    before = eight_bit(view(light, size=SIZE))
    clean, faulty = (eight_bit(bent_view(each, ripple(4))[0]) for each in (light, cracked(light, 70)))
    assert congeal.compare(before, clean, transform="nonrigid").regions == []
    (region,) = congeal.compare(before, faulty, transform="nonrigid").regions
    np.testing.assert_allclose(region.box, (60, 68, 130, 85), atol=8)


def test_a_collection_is_bent_into_one_shape_also_by_its_saved_model(tmp_path):
    congeal.fit(bent_copies(8)[0], transform="nonrigid", features="gradients").save(tmp_path / "model")
    aligner, (images, truths) = congeal.load(tmp_path / "model"), bent_copies(3, seed=1)
    assert disagreement([aligner.align(image, size=96).transform for image in images], truths, MIDDLE) < 0.2
    with pytest.raises(congeal.InputError, match="deforms each image"):
        aligner.module()


def test_a_collections_reference_keeps_its_shape():
    images, _ = bent_copies(6)
    aligner = congeal.fit(images, transform="nonrigid", features="gradients", reference=images[2])
    assert error(aligner.align(images[2]).transform, lambda points: points, MIDDLE) < 0.15


@pytest.mark.usefixtures("dinov2")
def test_an_atlas_of_dinov2_undoes_most_of_a_bend(samples):
    aligner, (photo,) = congeal.load(samples / "model-6-tokens.safetensors"), trucks_in_clutter(1, 11)[0]
    truth, pixels = ripple(0.03 * len(photo), length=len(photo)), np.indices(photo.shape[:2])[::-1].reshape(2, -1).T
    bent = [ndimage.map_coordinates(plane, truth(pixels).T[::-1], mode="mirror") for plane in np.moveaxis(photo, 2, 0)]
    first, second = (aligner.align(each).transform for each in (photo, np.stack(bent, 1).reshape(photo.shape)))
    points = first.inverse().apply(np.multiply(aligner.size, 0.4 + 0.2 * np.random.default_rng(0).random((60, 2))))
    matrices = [congeal.Transform(each.matrix) for each in (first, second)]
    gaps = [disagreement(each, [lambda p: p, truth], points) for each in ([first, second], matrices)]
    assert gaps[0] < 0.7 * gaps[1]


def test_the_callers_number_of_blas_threads_is_restored():
    with threadpoolctl.threadpool_limits(2, "blas"):
        bend(*bent_pair()[:2])
        assert {each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"} == {2}
