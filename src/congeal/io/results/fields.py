"""The files under `fields/`, which hold what a record's map does after its matrix. docs/formats.md describes them."""

from __future__ import annotations

import io
import zipfile
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np

from congeal.errors import ImageError
from congeal.geometry.deformation import Deformation, splines_of
from congeal.geometry.mapping import Mapping
from congeal.geometry.spline_map import SplineMap
from congeal.geometry.splines import may_fold
from congeal.geometry.transform import Transform


def encode_field(mapping: Mapping) -> bytes:
    splines, content = splines_of(mapping), io.BytesIO()
    arrays: dict[str, Any] = {f"controls{number}": spline.controls for number, spline in enumerate(splines)}
    arrays |= {"to_grid": np.array([spline.to_grid.matrix for spline in splines])}
    arrays |= {"inverted": np.array([spline.inverted for spline in splines])}
    np.savez(content, **arrays)
    return content.getvalue()


def decode_field(file: IO[bytes]) -> tuple[SplineMap, ...]:
    """Raises ValueError, or an error of the zip format, if congeal did not write it."""
    with np.lib.npyio.NpzFile(file) as arrays:
        stored = enumerate(zip(arrays["to_grid"], arrays["inverted"].tolist(), strict=True))
        splines = tuple(
            SplineMap(arrays[f"controls{i}"], Transform(matrix), inverted) for i, (matrix, inverted) in stored
        )
    shapes = [spline.controls.shape for spline in splines]
    if not splines or any(shape[2:] != (2,) or min(shape[:2]) < 4 for shape in shapes):
        raise ValueError("it holds no grid of control points")
    if any(may_fold(spline.controls) for spline in splines):
        raise ValueError("its control points fold the image")
    return splines


class StoredDeformation(Deformation):
    """Reads its file when the spline is first needed, since tables need only the matrix. That may raise ImageError."""

    def __init__(self, motion: Transform, path: Path) -> None:
        super().__init__(motion, ())
        self._path = path

    @cached_property
    def _splines(self) -> tuple[SplineMap, ...]:
        try:
            with self._path.open("rb") as file:
                return decode_field(file)
        except (OSError, EOFError, ValueError, LookupError, TypeError, RuntimeError, zipfile.BadZipFile) as error:
            fault = "missing" if isinstance(error, FileNotFoundError) else "damaged"
            message = f"the field file {self._path} is {fault}; give that run's command again"
            raise ImageError(message, "no_field") from error
