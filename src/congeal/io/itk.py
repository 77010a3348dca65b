"""Transforms in ITK's text format, which SimpleITK, ANTs and 3D Slicer read.

Such a transform takes a point of the reference to the input. Both are in the coordinates that ITK gives their files.
"""

import math

import numpy as np

from congeal.geometry.arrays import Matrix, Size
from congeal.geometry.mapping import Mapping, is_affine
from congeal.geometry.volume import planar_part, volume_matrix_of, z_part
from congeal.geometry.volume_transform import IN_PLANE, affine, in_space, inverted, moved_points
from congeal.image.lazy import Header
from congeal.image.volume import scanner_pose
from congeal.io.formats.table import MRC, NIFTI, PACKED_NIFTI, TIFFS

_MILLIMETRES = {2: 25.4, 3: 10.0}  # In a unit of resolution.
_LEAST_STEP, _MOST_NODES = 2, 512  # Of a displacement field: the pixels between its nodes, and those along a side.


def itk_grid(header: Header) -> Matrix:
    """The 4x4 matrix from a file's voxels to ITK's coordinates. ITK reads neither OME's calibration nor ImageJ's."""
    metadata = header.metadata
    if metadata.format in (NIFTI.name, PACKED_NIFTI.name):
        signs = (-1, -1, 1) if metadata.placement else (1, 1, 1)  # NIfTI counts to the right and the front.
        return affine(np.diag(signs) / 1000) @ scanner_pose(header, 1000)
    if metadata.format == MRC.name and metadata.placement:
        own = metadata.native
        return affine(np.diag(np.divide(own.cella.item(), [own.mx, own.my, own.mz])), target=own.origin.item())
    dots = metadata.resolution if metadata.format in ("JPEG", *TIFFS) else None
    if dots is None or dots.unit not in _MILLIMETRES:
        return np.eye(4)
    return np.diag([_MILLIMETRES[dots.unit] / dots.x, _MILLIMETRES[dots.unit] / dots.y, 1, 1])


def encode_transform(mapping: Mapping, size: Size, depth: int, of_input: Matrix, of_output: Matrix) -> bytes:
    """A map to a canvas of `size` and `depth`, with the grids of both ends. Any but an affine one becomes a field."""
    count, planar = 3 if depth > 1 else 2, planar_part(mapping)
    if count == 2:
        of_input, of_output = (in_space(each[IN_PLANE]) for each in (of_input, of_output))
    if is_affine(planar):
        forward = in_space(planar.matrix) if (whole := volume_matrix_of(mapping)) is None else whole
        matrix = of_input @ inverted(of_output @ forward)
        return _text(
            "AffineTransform", count, np.r_[matrix[:count, :count].ravel(), matrix[:count, 3]], np.zeros(count)
        )
    # The nodes reach one step past each edge. Along Z, the displacement is linear, so two layers hold it.
    step = max(math.ceil(max(size) / _MOST_NODES), _LEAST_STEP)
    shape = [*(math.ceil(length / step) + 3 for length in size), count - 1]
    to_canvas = affine(np.diag([step, step, depth + 1]), target=(-step, -step, -1 if count == 3 else 0))
    nodes = moved_points(to_canvas, np.indices(shape[::-1])[::-1].reshape(3, -1).T.astype(np.float64))
    x, y = planar.sampling_grid(*(step * (np.arange(length) - 1) for length in shape[:2]))
    sources = np.c_[np.tile(np.c_[x.ravel(), y.ravel()], (shape[2], 1)), nodes[:, 2] - (z_part(mapping) or 0)]
    field, grid = moved_points(of_input, sources) - moved_points(of_output, nodes), of_output @ to_canvas
    spacing = np.linalg.norm(linear := grid[:count, :count], axis=0)
    fixed = np.r_[shape[:count], grid[:count, 3], spacing, (linear / spacing).ravel()]
    return _text("DisplacementFieldTransform", count, np.nan_to_num(field[:, :count]).ravel(), fixed)


def _text(kind: str, count: int, parameters: Matrix, fixed: Matrix) -> bytes:
    numbers = [" ".join(f"{value:z.12g}" for value in each.tolist()) for each in (parameters, fixed)]
    lines = "#Insight Transform File V1.0", "#Transform 0", f"Transform: {kind}_double_{count}_{count}"
    return "\n".join([*lines, f"Parameters: {numbers[0]}", f"FixedParameters: {numbers[1]}", ""]).encode()
