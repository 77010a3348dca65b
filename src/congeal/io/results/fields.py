"""The files under `fields/`, which hold what a record's map does after its matrix. docs/formats.md describes them."""

from __future__ import annotations

import io
import zipfile
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np

from congeal.errors import ImageError
from congeal.geometry import splines
from congeal.geometry.bend import Bend
from congeal.geometry.deformation import Deformation, bends_of
from congeal.geometry.mapping import Mapping
from congeal.geometry.transform import Transform


def encode_field(mapping: Mapping) -> bytes:
    bends, content = bends_of(mapping), io.BytesIO()
    arrays: dict[str, Any] = {f"controls{number}": bend.controls for number, bend in enumerate(bends)}
    arrays |= {"to_grid": np.array([bend.to_grid.matrix for bend in bends])}
    arrays |= {"inverted": np.array([bend.inverted for bend in bends])}
    np.savez(content, **arrays)
    return content.getvalue()


def decode_field(file: IO[bytes]) -> tuple[Bend, ...]:
    """Raises ValueError, or an error of the zip format, if congeal did not write it."""
    with np.lib.npyio.NpzFile(file) as arrays:
        stored = enumerate(zip(arrays["to_grid"], arrays["inverted"].tolist(), strict=True))
        bends = tuple(Bend(arrays[f"controls{i}"], Transform(matrix), inverted) for i, (matrix, inverted) in stored)
    shapes = [bend.controls.shape for bend in bends]
    if not bends or any(shape[2:] != (2,) or min(shape[:2]) < 4 for shape in shapes):
        raise ValueError("it holds no grid of control points")
    if any(splines.may_fold(bend.controls) for bend in bends):
        raise ValueError("its control points fold the image")
    return bends


class StoredDeformation(Deformation):
    """Reads its file when the bend is first needed, since tables need only the matrix. That may raise ImageError."""

    def __init__(self, motion: Transform, path: Path) -> None:
        super().__init__(motion, ())
        self._path = path

    @cached_property
    def _bends(self) -> tuple[Bend, ...]:
        try:
            with self._path.open("rb") as file:
                return decode_field(file)
        except (OSError, EOFError, ValueError, LookupError, TypeError, RuntimeError, zipfile.BadZipFile) as error:
            fault = "missing" if isinstance(error, FileNotFoundError) else "damaged"
            message = f"the field file {self._path} is {fault}; give that run's command again"
            raise ImageError(message, "no_field") from error
