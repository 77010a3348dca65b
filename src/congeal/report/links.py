"""Where the viewer finds its pictures: the run's own files if a browser can show them, or else previews."""

from __future__ import annotations

import math
import os
import shutil
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote_from_bytes

import numpy as np

from congeal.errors import ImageError
from congeal.geometry.arrays import Matrix, Size
from congeal.geometry.mapping import Mapping, is_projective
from congeal.geometry.transform import Transform, fitted_within, global_part
from congeal.io.results.layout import PREVIEWS
from congeal.parallel import in_parallel
from congeal.report.drawing import read_preview, warped_layer
from congeal.report.previews import Levels, as_jpeg, levels_of, size_of
from congeal.report.scenes import Layer, LazyPicture, Scene

_BROWSER_SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".avif"})
_PIXELS = 10**8  # That the previews of a run share, unless that would make them too small to judge.
_LEAST_SIDE = 512


class _Wanted(NamedTuple):
    """A preview of an image, or of a deformed layer on a canvas."""

    image: LazyPicture
    deformed: tuple[Layer, Size] | None = None


class Links:
    """Names each picture at once, and writes the previews afterwards."""

    def __init__(self, out: Path, previewed: int, most_side: int) -> None:
        self._out, self._side = out, min(max(math.isqrt(_PIXELS // max(previewed, 1)), _LEAST_SIDE), most_side)
        self._numbers: dict[object, int] = {}
        self._wanted: list[_Wanted] = []
        self._as_they_are: dict[str, bool] = {}

    def scene(self, scene: Scene, *, previewed: bool) -> dict[str, Any]:
        """For the script. Places are shares of the canvas's width and height, so that any copy of an image fits."""
        described: dict[str, Any] = {"size": scene.size, "inputSize": scene.input and scene.input.size}
        for role in "input", "aligned", "reference", "tint":
            if (layer := getattr(scene, role)) is not None:
                described[role] = self._layer(layer, layer.size if role == "input" else scene.size, previewed)
        if scene.shapes:
            size = scene.input.size if scene.input and scene.shapes_on_input else scene.size
            described["shapesOn"] = "input" if scene.shapes_on_input else "canvas"
            described["shapes"] = [
                {"outline": ((each.outline + 0.5) / size).round(5).tolist(), "label": each.label, "text": each.text}
                | ({"minor": True} if each.minor else {})
                for each in scene.shapes
            ]
        if (scene.shapes or scene.tint) and scene.aligned and not scene.shapes_on_input:
            described["toInput"] = _in_shares(
                global_part(scene.aligned.mapping).inverse(), scene.size, scene.aligned.size
            )
        return described

    def write_previews(self) -> None:
        shutil.rmtree(folder := self._out / PREVIEWS, ignore_errors=True)
        if self._wanted:
            folder.mkdir(parents=True)
        for number, content in enumerate(in_parallel(self._preview, self._wanted)):
            if content is not None:
                (folder / f"{number}.jpg").write_bytes(content)

    def _layer(self, layer: Layer, canvas: Size, previewed: bool) -> dict[str, Any]:
        """It has no `url` if there is no picture of it."""
        if url := self._file(layer.image, layer.written):
            return {"url": url}
        if not is_projective(layer.mapping):
            return {"url": self._previewed(len(self._wanted), _Wanted(layer.image, (layer, canvas)), previewed)}
        url = self._file(layer.image, layer.image.path) or self._previewed(layer.image, _Wanted(layer.image), previewed)
        if url is None or (layer.size == canvas and layer.mapping is Layer._field_defaults["mapping"]):
            return {"url": url}
        return {"url": url, "matrix": _in_shares(layer.mapping, layer.size, canvas)}

    def _previewed(self, key: object, wanted: _Wanted, previewed: bool) -> str | None:
        if previewed and key not in self._numbers:
            self._numbers[key] = len(self._wanted)
            self._wanted.append(wanted)
        return f"{PREVIEWS}/{self._numbers[key]}.jpg" if key in self._numbers else None

    def _file(self, image: LazyPicture, path: Path | None) -> str | None:
        """The address of an image's file or output, if a browser shows it well. The first of a suffix tells for all."""
        if path is None or image.path is None or path.suffix.lower() not in _BROWSER_SUFFIXES:
            return None
        if (suffix := image.path.suffix) not in self._as_they_are:
            with suppress(ImageError):
                picture = image.read(_LEAST_SIDE)
                plain = (image.levels or levels_of(picture)) == Levels()
                self._as_they_are[suffix] = plain and picture.pixels.dtype == np.uint8
        return _folder_url(path.parent, self._out) + _quoted(path.name) if self._as_they_are.get(suffix) else None

    def _preview(self, wanted: _Wanted) -> bytes | None:
        if (image := read_preview(wanted.image, self._side)) is None:
            return None
        if wanted.deformed is not None:
            layer, canvas = wanted.deformed
            size = fitted_within(canvas, max(size_of(image)))
            try:
                image = warped_layer(image, layer, Transform.resizing(canvas, size), size)[0]
            except ImageError:  # Its field is gone.
                return None
        return as_jpeg(image)


def _in_shares(mapping: Mapping, source: Size, target: Size) -> list[float]:
    """A mapping's matrix, for places that are shares of the two images' sizes."""
    matrix = _from_shares(target, inverse=True) @ mapping.matrix @ _from_shares(source)
    return (matrix / (matrix[2] @ [0.5, 0.5, 1])).round(7).ravel().tolist()


@lru_cache(256)
def _from_shares(size: Size, *, inverse: bool = False) -> Matrix:
    matrix = np.array([[size[0], 0, -0.5], [0, size[1], -0.5], [0, 0, 1]])
    return np.linalg.inv(matrix) if inverse else matrix


@lru_cache(256)
def _folder_url(folder: Path, out: Path) -> str:
    try:
        return _quoted(Path(os.path.relpath(folder.resolve(), out.resolve())).as_posix()) + "/"
    except ValueError:  # It is on another of Windows's drives.
        return folder.resolve().as_uri() + "/"


def _quoted(name: str) -> str:
    return quote_from_bytes(os.fsencode(name))
