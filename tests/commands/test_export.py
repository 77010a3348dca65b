import os

import cv2
import numpy as np
import pytest
from drawn import LANDMARKS, clouds, congeal_command, move, parts, refusal

import congeal


@pytest.fixture(scope="module")
def graph(trained_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "parts.onnx"
    assert congeal_command("export", trained_model, "--channels", 1, "-o", path).exit_code == 0
    return path


@pytest.mark.parametrize(("count", "size"), [(1, (128, 128)), (4, (150, 121))])
def test_the_graph_gives_the_contracts_matrix_the_image_and_a_verdict(graph, model, count, size):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    (images, poses), aligner = parts(count, seed=6, size=size), congeal.load(model)
    batch = np.stack([*images, clouds(0, size), np.zeros(size[::-1])])[:, None].astype(np.float32)
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    aligned, matrices, ok = session.run(["aligned", "matrix", "ok"], {"images": batch})
    assert ok.tolist() == [True] * count + [False, False]
    for index, pose in enumerate(poses):
        fast = aligner.align(images[index], fast=True).transform.matrix
        np.testing.assert_allclose(move(matrices[index] @ pose, LANDMARKS), move(fast @ pose, LANDMARKS), atol=0.3)
        assert (
            np.abs(cv2.warpPerspective(batch[index, 0], matrices[index], aligner.size) - aligned[index, 0]).mean() < 0.3
        )


def test_the_graph_holds_no_paths_and_is_not_replaced_unasked(graph, model):
    assert b"site-packages" not in graph.read_bytes()
    assert "--overwrite" in refusal(congeal_command("export", model, "-o", graph))
    assert ".onnx" in refusal(congeal_command("export", model, "--overwrite", "-o", model))
