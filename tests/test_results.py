"""A result does not depend on what its caller does afterwards, and can be sent to another process."""

import logging
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from drawn import clouds, parts
from PIL import Image
from processes import posix_only, running

import congeal

FRAMES = np.array([clouds(0, (120, 96))[:, 3 * k : 3 * k + 96] for k in range(4)])


def test_a_buffer_that_is_reused_for_every_frame():
    def camera():
        buffer = np.empty_like(FRAMES[0])
        for frame in FRAMES:
            buffer[:] = frame
            yield buffer

    results = congeal.stabilize(camera())
    assert [result.transform.shift[0] for result in results] == pytest.approx([0, 3, 6, 9], abs=0.05)
    np.testing.assert_allclose(results[1].image[:, 5:], FRAMES[0][:, 5:], atol=2)


@pytest.mark.parametrize("kind", [np.array, torch.tensor])
def test_editing_an_input_afterwards_does_not_change_the_result(kind):
    frames = kind(FRAMES)
    results = [
        congeal.register(frames[0], frames[1], transform="translation"),
        congeal.compare(frames[0], frames[1], transform="translation").alignment,
        congeal.stabilize(frames)[1],
        congeal.stabilize(list(frames))[1],
    ]
    frames[:] = 0
    for result in results:
        np.testing.assert_allclose(result.image[:, 5:], FRAMES[0][:, 5:], atol=2)


def test_an_aligned_image_is_of_the_input_as_it_was(model):
    aligner, (image,) = congeal.load(model), parts(1, seed=5)[0]
    expected, result = aligner.align(image).image, aligner.align(image)
    image[:] = 0
    np.testing.assert_array_equal(result.image, expected)


@pytest.mark.parametrize("kind", [np.array, torch.tensor, Image.fromarray])
def test_results_can_be_pickled(kind):
    frames = list(map(kind, FRAMES))
    results = congeal.register(*frames[:2]), congeal.stabilize(frames)[1], congeal.compare(*frames[:2])
    pair, frame, comparison = pickle.loads(pickle.dumps(results))
    assert comparison.regions == [] and not pair.transform.matrix.flags.writeable
    for result in pair, frame, comparison.alignment:
        assert type(result.image) is type(frames[0])
        np.testing.assert_allclose(np.asarray(result.image)[2:-2, 5:], FRAMES[0][2:-2, 5:], atol=2)


def test_a_frame_of_a_memory_map_is_pickled_alone(tmp_path):
    np.save(tmp_path / "frames.npy", FRAMES)
    content = pickle.dumps(congeal.stabilize(np.load(tmp_path / "frames.npy", mmap_mode="r"))[1])
    assert len(content) < 2 * FRAMES[0].nbytes
    np.testing.assert_allclose(pickle.loads(content).image[:, 5:], FRAMES[0][:, 5:], atol=2)


@posix_only
def test_a_forked_pool_works_after_a_first_call(model):
    script = """
import multiprocessing, sys, congeal, numpy as np
from drawn import parts
aligner, images = congeal.load(sys.argv[1]), parts(4, seed=5)[0]
first = [aligner.align(image).transform for image in images]
congeal.register(*images[:2])
with multiprocessing.get_context("fork").Pool(2) as pool:
    results = pool.map(aligner.align, images)
    pool.starmap(congeal.register, [images[:2], images[2:]])
np.testing.assert_allclose([result.transform for result in results], first, atol=0.01)
"""
    with running("-c", script, model, OMP_NUM_THREADS="2", PYTHONPATH=str(Path(__file__).parent)) as process:
        assert process.wait(120) == 0, process.stderr.read()


def test_the_notice_about_pages_is_given_once(tmp_path, caplog):
    first, *others = map(Image.fromarray, FRAMES)
    first.save(path := tmp_path / "pages.tif", save_all=True, append_images=others)
    with caplog.at_level(logging.WARNING):
        assert all(congeal.compare(path, path).alignment.image.shape == np.shape(FRAMES) for _ in range(2))
    assert caplog.text.count("Only the first") == 1
