"""What a job needs of napari's layers. It is taken in the viewer's thread, and used in another."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import dask.array
import numpy as np
from napari.layers import Image, Labels, Layer, Points
from scipy import ndimage

from congeal import InputError

LayerData = tuple[Any, dict[str, Any], str]
"""As napari adds a layer: its data, its options and its kind."""

_MOST_PIXELS = 300e6
_LETTERS = {"time": "T", "channel": "C", "frame": "T"} | {letter.lower(): letter for letter in "TZCYX"}
_IMAGE_LOOK = ("colormap", "contrast_limits", "gamma", "blending", "rgb")
_POINTS_LOOK = ("size", "face_color", "border_color", "symbol", "features")


def guessed_axes(layer: Layer, labels: tuple[str, ...], usual: dict[int, str]) -> str:
    """From the layer's axis labels, or else from the viewer's `labels`, or else the `usual` ones for their number."""
    for names in layer.axis_labels, labels[-layer.ndim :]:
        letters = "".join(_LETTERS.get(str(name).lower(), "") for name in names[:-2]) + "YX"
        if len(set(letters)) == layer.ndim:
            return letters
    return usual.get(layer.ndim, "")


@dataclass(frozen=True)
class Raster:
    """An image or labels layer. Its `axes` leave out RGB's samples, as its scale does."""

    name: str
    kind: str
    data: Any
    axes: str
    look: dict[str, Any]
    place: dict[str, Any]

    @classmethod
    def of(cls, layer: Image | Labels, axes: str) -> Raster:
        data = layer.data[0] if layer.multiscale else layer.data
        if not axes.endswith("YX"):
            raise InputError(f"the axes must end in YX, as in ZYX, and they are {axes!r}")
        if len(axes) != layer.ndim:
            raise InputError(
                f"{layer.name} has {layer.ndim} axes, and {axes} are {len(axes)}; the layers need the same"
            )
        if math.prod(data.shape[layer.ndim - 2 : layer.ndim]) > _MOST_PIXELS:
            raise InputError(f"{layer.name} is too large to be held in memory; use the command congeal register")
        kind, look = ("image", _IMAGE_LOOK) if isinstance(layer, Image) else ("labels", ("colormap", "opacity"))
        data = data if isinstance(data, np.ndarray) else dask.array.asarray(data)
        return cls(layer.name, kind, data, axes, {name: getattr(layer, name) for name in look}, _place_of(layer))

    @property
    def all_axes(self) -> str:
        return self.axes + "S" * bool(self.look.get("rgb"))

    @property
    def interpolation(self) -> Any:
        return "nearest" if self.kind == "labels" else "cubic"

    @property
    def voxel_size(self) -> tuple[float, ...] | None:
        """Along x, y and z. None for a flat layer."""
        scale = self.along(self.place["scale"])
        return tuple(abs(float(scale[axis])) for axis in "XYZ") if "Z" in scale else None

    def along(self, values: Any) -> dict[str, Any]:
        """One value for each axis, by its letter."""
        return dict(zip(self.axes, values, strict=False))

    def in_units_of(self, other: Raster) -> Raster:
        """This layer with its scale in the units of `other`. An axis whose unit cannot be converted keeps its scale."""
        theirs, scale = other.along(other.place["units"]), np.array(self.place["scale"], float)
        for place, (axis, unit) in enumerate(self.along(self.place["units"]).items()):
            if axis in theirs and unit.is_compatible_with(theirs[axis]):
                scale[place] *= (1 * unit).to(theirs[axis]).magnitude
        return replace(self, place=self.place | {"scale": scale})

    def resampled(self, steps: dict[str, float]) -> Raster:
        """This layer, resampled to those steps between its pixels. The first pixel stays in its place.

        Along an axis whose step changes its sign, the layer is reversed first.
        """
        scale = np.array([steps.get(axis, own) for axis, own in self.along(self.place["scale"]).items()])
        if (reversed_axes := scale * self.place["scale"] < 0).any():
            flipped = self.place | {"scale": np.where(reversed_axes, -1, 1) * self.place["scale"]}
            return replace(
                self, data=np.flip(self.data, tuple(np.flatnonzero(reversed_axes).tolist())), place=flipped
            ).resampled(steps)
        ratios = np.r_[scale / self.place["scale"], [1] * self.all_axes.count("S")]
        if np.abs((ratios - 1) * self.data.shape).max() < 0.1:
            return self
        shape = np.floor((np.array(self.data.shape) - 1) / ratios + 1e-6).astype(int) + 1
        order = int(self.kind == "image")
        data = ndimage.affine_transform(np.asarray(self.data), ratios, 0, tuple(shape), order=order, mode="nearest")
        return replace(self, data=data, place=self.place | {"scale": scale})

    def square_steps(self) -> dict[str, float]:
        """Steps of one length along Y and X, with their own signs, and its own step along Z."""
        own = self.along(self.place["scale"])
        finest = min(abs(own["Y"]), abs(own["X"]))
        return {axis: math.copysign(finest, own[axis]) if axis in "YX" else own[axis] for axis in own if axis in "ZYX"}

    def points_on(self, resampled: Raster, points: Any) -> Any:
        """Points in this layer's pixels, in those of its `resampled` copy."""
        ratios, last = (
            np.divide(self.place["scale"], resampled.place["scale"]),
            np.array(self.data.shape[: len(self.axes)]) - 1,
        )
        return np.where(ratios < 0, last - points, points) * np.abs(ratios)

    def as_layer(self, data: Any, like: Raster) -> LayerData:
        """Moved data, in the place of the layer `like`."""
        place = like.place
        if like.axes != self.axes:
            kept = [like.axes.index(axis) for axis in self.axes]
            place = {name: [place[name][each] for each in kept] for name in ("scale", "translate", "units")}
        return data, self.look | place | {"name": f"{self.name} aligned"}, self.kind


@dataclass(frozen=True)
class Spots:
    """A points layer, in the pixels of the image that it lies on."""

    name: str
    points: Any
    look: dict[str, Any]

    @classmethod
    def of(cls, layer: Points, image: Image) -> Spots:
        if layer.ndim != image.ndim:
            raise InputError(f"the points of {layer.name} have {layer.ndim} axes, and {image.name} has {image.ndim}")
        points = np.array([image.world_to_data(layer.data_to_world(each)) for each in layer.data])
        look = {name: getattr(layer, name) for name in _POINTS_LOOK if len(layer.data)}
        if look:
            look["size"] = look["size"] * abs(layer.scale[-1] / image.scale[-1])
        return cls(layer.name, points.reshape(-1, image.ndim), look)

    def as_layer(self, points: Any, like: Raster) -> LayerData:
        return points, self.look | like.place | {"name": f"{self.name} aligned"}, "points"


def carried(layer: Layer, image: Image, axes: str) -> Raster | Spots:
    """A layer that is to follow `image`, which has those axes. It may lack the channels."""
    if isinstance(layer, Points):
        return Spots.of(layer, image)
    whole, own = Raster.of(image, axes), Raster.of(layer, axes if layer.ndim >= len(axes) else axes.replace("C", ""))
    lengths = whole.along(whole.data.shape)
    if np.any(layer.translate) and not np.allclose(
        layer.translate, [whole.along(image.translate)[axis] for axis in own.axes]
    ):
        own = _on_grid_of(own, layer, whole, image)
    if any(length != lengths[axis] for axis, length in own.along(own.data.shape).items() if axis != "C"):
        raise InputError(f"{layer.name} has another size than {image.name}, so it cannot follow it")
    shared = {name: [whole.along(whole.place[name])[axis] for axis in own.axes] for name in ("scale", "units")}
    return replace(own, place=own.place | shared)


def _on_grid_of(own: Raster, layer: Layer, whole: Raster, image: Image) -> Raster:
    """A layer that has a place of its own, such as a crop, on the pixels of the image that it lies on."""
    kept = [whole.axes.index(axis) for axis in own.axes]
    start, *ends = (
        np.array(layer.world_to_data(np.array(image.data_to_world(each))[kept]))
        for each in [np.zeros(image.ndim), *np.eye(image.ndim)[kept]]
    )
    matrix, shape = np.eye(own.data.ndim), [*(whole.data.shape[axis] for axis in kept), *own.data.shape[layer.ndim :]]
    matrix[: layer.ndim, : layer.ndim] = (np.array(ends) - start).T
    offset, order = np.pad(start, (0, own.data.ndim - layer.ndim)), int(own.kind == "image")
    data = ndimage.affine_transform(
        np.asarray(own.data), matrix, offset, tuple(shape), order=order, mode="grid-constant"
    )
    return replace(own, data=data)


def _place_of(layer: Layer) -> dict[str, Any]:
    place = {name: getattr(layer, name) for name in ("scale", "translate", "rotate", "shear", "axis_labels", "units")}
    return place | {"affine": layer.affine.affine_matrix}
