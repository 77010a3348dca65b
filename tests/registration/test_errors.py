"""The stated error holds, is not loose, and names the places that do not match."""

import base64
import csv
import zlib

import numpy as np
import pytest
import tifffile
from bent import POINTS, SIZE, bent_pair, bent_view, ripple
from drawn import clouds, congeal_command, move, records_of, refusal, save_all, similarity
from drawn_collections import plates
from PIL import Image
from scenes import about_centre, eight_bit, scene, view
from specimens import write_ome

import congeal

EVERYWHERE = np.mgrid[4:200:8, 4:160:8].reshape(2, -1).T.astype(float)


def rms(found, truth):
    return np.sqrt(np.square(found - truth).sum(1).mean())


def assert_true_and_tight(stated, true, share=0.85, ratio=5):
    assert np.mean(np.less(true, stated)) >= share and np.median(np.divide(stated, true)) < ratio


@pytest.mark.parametrize("noise", [2, 20])
@pytest.mark.parametrize("transform", ["translation", "rigid", "homography"])
def test_the_error_of_a_matrix_follows_the_noise(transform, noise):
    stated, true = [], []
    for seed in range(8):
        truth = about_centre(7 * (transform != "translation"), 1, (3 + seed / 7, -2.3), SIZE)
        images = (view(scene(seed), each, SIZE, noise, seed + 50 * k) for k, each in enumerate([None, truth]))
        result = congeal.register(*images, transform=transform)
        stated.append(result.error_px)
        true.append(rms(result.transform.apply(EVERYWHERE), move(truth, EVERYWHERE)))
    assert_true_and_tight(stated, true)


@pytest.mark.parametrize("amplitude", [0.2, 2])
def test_the_error_includes_what_a_matrix_cannot_follow(amplitude):
    reference, moving, truth = bent_pair(amplitude, 0, np.eye(3))
    result = congeal.register(reference, moving, transform="affine")
    true = rms(result.transform.apply(EVERYWHERE), truth(EVERYWHERE))
    assert true < result.error_px < 3 * true and ("nonrigid" in (result.note or "")) == (amplitude > 1)


def test_the_error_is_larger_where_nothing_could_be_measured():
    reference, moving, truth = bent_pair(3, 1, np.eye(3))
    moving[40:120, 60:140] = moving.mean()
    result, hole = congeal.register(reference, moving, transform="nonrigid"), (abs(POINTS - [100, 80]) < 25).all(1)
    stated, true = result.error_at(POINTS), np.linalg.norm(result.transform.apply(POINTS) - truth(POINTS), axis=1)
    assert_true_and_tight(stated[~np.isnan(stated)], true[~np.isnan(stated)])
    assert np.nanmedian(stated[hole]) > 2 * np.nanmedian(stated[~hole])
    assert result.error_map[80, 100] == pytest.approx(
        result.error_at(result.transform.inverse().apply([100, 80])), 0.02
    )
    assert np.isnan(result.strain.xx[80, 100]) and not result.valid[80, 100] and result.valid[30, 30]


def pieces(*places):
    """Round pieces of tissue on empty glass."""
    slide, (y, x) = np.full((260, 380), 235.0), np.indices((100, 100)) - 49.5
    for number, (left, top) in enumerate(places):
        inside = np.hypot(x, y) < (48, 48, 36)[number]
        slide[top : top + 100, left : left + 100][inside] = 0.8 * clouds(number, (100, 100), 2)[inside]
    return eight_bit(slide + np.random.default_rng(places[0][0]).normal(0, 2, slide.shape))


@pytest.mark.parametrize("transform", ["rigid", "nonrigid"])
def test_a_piece_that_lies_elsewhere_is_named_and_its_points_are_left_empty(tmp_path, monkeypatch, transform):
    monkeypatch.chdir(tmp_path)
    save_all(tmp_path / "in", [pieces((10, 20), (130, 30), (260, 20)), pieces((14, 17), (134, 27), (250, 150))])
    said = congeal_command("register", "in/0.png", "in/1.png", "--transform", transform, "--valid-masks", "-o", "out")
    (record,), valid = records_of(tmp_path / "out"), np.array(Image.open("out/valid/1.png.png")) > 0
    middles = sorted(np.reshape(each["box"], (2, 2)).mean(0).tolist() for each in record["unmatched"])
    np.testing.assert_allclose(middles, [[296, 203], [310, 70]], atol=20)
    assert valid[70, 60] and not valid[203, 296] and "does not match" in said.output
    for options, rows in ((), "64,67\n300,200\n"), (("--inverse", "--overwrite"), "60,70\n310,70\n"):
        (tmp_path / "points.csv").write_text("x,y\n" + rows)
        assert congeal_command("apply", "out", "points.csv", "-o", "moved.csv", *options).exit_code == 3
        placed, lost = csv.DictReader((tmp_path / "moved.csv").read_text().splitlines())
        assert 0 < float(placed["error_px"]) < 0.5 and set(lost.values()) == {""}


def test_a_record_holds_its_error_map_as_the_manual_says(tmp_path):
    paths = sorted(save_all(tmp_path / "in", [eight_bit(each) for each in bent_pair()[:2]]).iterdir())
    congeal_command("register", *paths, "--transform", "nonrigid", "-o", tmp_path / "out")
    stored, expected = records_of(tmp_path / "out")[0]["error_map"], congeal.register(*paths, transform="nonrigid")
    planes = np.frombuffer(zlib.decompress(base64.b64decode(stored["planes"])), np.uint8).reshape(3, *stored["shape"])
    x, y = move(np.linalg.inv(stored["to_grid"]), [[9, 7]])[0].round().astype(int)
    assert 2 ** ((int(planes[0, 7, 9]) - 128) / 8) == pytest.approx(expected.error_map[y, x], rel=0.05)


def test_points_on_what_moves_by_itself_still_lose_a_sequences_drift():
    frames = [view(scene(1), similarity(shift=(step, 0)), SIZE, 2, step) for step in range(6)]
    frames[4][50:110, 60:130] = clouds(3, (70, 60), 2)
    result = congeal.stabilize(frames)[4]
    assert len(result.unmatched) == 1 and result.error_at([95, 80]) < 0.1 and result.reference_frame == 0


def test_a_limit_on_the_error_rejects_on_every_route():
    light, shift = scene(2), similarity(shift=(2.3, 1.1))
    first, second = view(light, None, SIZE, 8), view(light, shift, SIZE, 8, 1)
    aligner = congeal.fit(plates(7)[0], transform="rigid")
    for call in (
        lambda **limit: congeal.register(first, second, **limit),
        lambda **limit: congeal.stabilize([first, second, first], **limit)[1],
        lambda **limit: congeal.stabilize([first, second, first], smooth=1, frame_rate=9, **limit)[1],
        lambda **limit: congeal.compare(first, second, **limit),
        lambda **limit: aligner.align(plates(1, 7)[0][0], **limit),
    ):
        error = call().error_px
        assert 0 < error < 0.5 and call(max_error=1.1 * error).ok and call(max_error=0.9 * error).code == "imprecise"
    (copy,) = congeal.find(first[40:120, 50:150], second)
    assert rms(copy.transform.apply(POINTS), move(shift, POINTS) - [50, 40]) < copy.error_px < 0.5
    assert congeal.find(first[40:120, 50:150], second, max_error=0.9 * copy.error_px) == []
    assert aligner.align(plates(1, 7)[0][0], fast=True, max_error=100).code == "imprecise"


def test_strain_is_in_real_units_and_a_rotation_has_none(tmp_path):
    gradient = about_centre(20, 1, (0, 0), SIZE)[:2, :2] @ [[1.03, 0.01], [0, 0.98]]
    true, tall = (gradient.T @ gradient - np.eye(2)) / 2, np.diag([1, 1.5, 1])
    backward = np.eye(3)
    backward[:2] = np.c_[np.linalg.inv(gradient), [100, 120] - np.linalg.inv(gradient) @ [100, 120]]
    paths = [
        write_ome(tmp_path / f"{number}.ome.tif", view(scene(5), each @ tall, SIZE, 1), "YX", PhysicalSizeY=0.75)
        for number, each in enumerate([np.eye(3), backward])
    ]
    congeal_command("register", *paths, "--transform", "affine", "-o", tmp_path / "out")
    congeal_command("apply", tmp_path / "out", paths[1], "--strain", "-o", tmp_path / "dense")
    written = tifffile.imread(tmp_path / "dense/strain/1.ome.tif.tif")
    for *components, error in written, congeal.register(*paths, transform="affine").strain:
        misses = np.abs(np.array(components)[:, 80, 100] - true[[0, 1, 0], [0, 1, 1]])
        assert misses.max() < error[80, 100] < 0.002 and np.isnan(error[0, 0])


def test_the_strain_of_a_deformation_lies_within_its_error():
    moving, truth = bent_view(scene(2), ripple(2), noise=2)
    strain = congeal.register(view(scene(2), size=SIZE, noise=2, seed=1), moving, transform="nonrigid").strain
    back = np.linalg.inv(np.stack([truth(POINTS + step) - truth(POINTS - step) for step in np.eye(2) / 2], 2))
    x, y = truth(POINTS).round().astype(int).T
    misses = np.abs(strain.xy[y, x] - np.vecdot(back[..., 0], back[..., 1]) / 2)
    assert_true_and_tight(strain.error[y, x], misses, ratio=12)
    assert strain.error[y, x].mean() < np.abs(strain.xy[y, x]).mean()


def test_errors_add_up_over_two_runs_and_a_users_own_column_is_not_overwritten(tmp_path):
    paths = sorted(save_all(tmp_path / "in", [clouds(0, (140, 128))[:, left:][:, :128] for left in (0, 5)]).iterdir())
    congeal_command("register", *paths, "-o", run := tmp_path / "out")
    (table := tmp_path / "points.csv").write_text("x;y;error_px\n20,5;30;1,5\n")
    congeal_command("apply", run, table, "-o", tmp_path / "moved.csv")
    assert (tmp_path / "moved.csv").read_text().splitlines()[1].endswith(";1,5")
    table.write_text("x,y,error_px\n20,30,large\n")
    assert "rename that column" in refusal(congeal_command("apply", run, table, "-o", tmp_path / "again.csv"))


@pytest.mark.parametrize("shift", [8, 30, 60])
def test_images_that_are_wrongly_said_to_be_aligned_get_no_small_error(shift):
    images = (view(scene(), each, SIZE, 2) for each in (None, similarity(shift=(shift, 0))))
    assert congeal.register(*images, transform="translation", max_shift=0).error_px > shift


def test_the_error_grows_outside_the_overlap():
    truth = similarity(shift=(120, 0))
    result = congeal.register(view(scene(), None, SIZE, 10, 1), view(scene(), truth, SIZE, 10, 2))
    outside = EVERYWHERE[EVERYWHERE[:, 0] > 150]
    true = np.linalg.norm(result.transform.apply(outside) - move(truth, outside), axis=1)
    assert np.mean(true < result.error_at(outside)) > 0.9 and result.error_map[80, 0] > 4 * result.error_px


def test_the_reference_frame_has_no_strain():
    frames = [view(scene(), similarity(shift=(step, 0)), SIZE, 2, step) for step in range(3)]
    assert not congeal.stabilize(frames, reference_frame=0)[0].strain.xx.any()
