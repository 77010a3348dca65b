"""A model as one ONNX graph: the thumbnail, the recurrence, the verdict and the warp."""

from __future__ import annotations

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor, nn

from congeal._version import __version__
from congeal.collection.model import Model
from congeal.collection.module import PoseFinder, pixels_matrix
from congeal.errors import InputError, RunError
from congeal.nn.sampling import invert, sample

OUTPUTS = ("aligned", "matrix", "score", "ok")

_TOLERANCE = 0.05  # Pixels by which onnxruntime's poses may differ from PyTorch's.


class Graph(nn.Module):
    """Takes float images (N, C, H, W) of any size and scale, and gives OUTPUTS."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.finder, self.size, self.median_side = PoseFinder(model), model.size, model.median_side

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        pixels = pixels_matrix(images.shape[2], images.shape[3], images)
        poses, scores, good = self.finder(images, self.median_side / (2 * pixels[0, 0]), checked=True)
        shape = self.size[1], self.size[0]
        matrices = pixels_matrix(*shape, images) @ invert(pixels @ poses)
        return sample(images, poses, shape, "zeros"), matrices, scores, good


def require_onnx() -> None:
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise InputError('export needs ONNX; install congeal with the extra "onnx"')


def exported(model: Model, channels: int) -> tuple[bytes, float]:
    """The ONNX file's content, and by how many pixels at most onnxruntime's poses differed from PyTorch's."""
    graph = Graph(model).eval().float()
    free = {axis: torch.export.Dim(name) for axis, name in ((0, "batch"), (2, "height"), (3, "width"))}
    with _quietly():
        program = torch.onnx.export(
            graph,
            (_probe(2, channels, 120, 150),),
            input_names=["images"],
            output_names=OUTPUTS,
            dynamic_shapes=(free,),
            optimize=False,  # The optimiser treats the small constants that guard divisions as zeros.
            verbose=False,
        )
    assert program is not None
    program.model.metadata_props["congeal"] = __version__
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of the machine that exported it.
    content = program.model_proto.SerializeToString()
    return content, _checked(graph, content, channels)


def _checked(graph: Graph, content: bytes, channels: int) -> float:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    session, gaps = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"]), []
    for count, height, width in (1, 200, 200), (3, 48, 70), (5, 310, 170):
        images = _probe(count, channels, height, width)
        theirs, ours = session.run(None, {"images": images.numpy()}), [each.numpy() for each in graph(images)]
        corners = np.array([[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]])
        gaps.append(float(np.abs(np.linalg.inv(theirs[1]) @ ours[1] @ corners - corners).max()))
        if gaps[-1] > _TOLERANCE or not all(np.allclose(theirs[i], ours[i], atol=0.02) for i in (0, 2)):
            raise RunError("the exported graph does not agree with PyTorch; try the versions in constraints.txt")
    return max(gaps)


def _probe(count: int, channels: int, height: int, width: int) -> Tensor:
    """Smooth random images from about 0 to 1."""
    coarse = torch.rand(count, channels, 6, 6, generator=torch.Generator().manual_seed(0))
    return nn.functional.interpolate(coarse, (height, width), mode="bicubic")


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns about its own internals, which a user can do nothing about."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
