"""Scenes drawn as small pictures, which are embedded in the page so that its summary can be emailed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from congeal.errors import ImageError
from congeal.geometry.arrays import Mask, Pixels, Size
from congeal.geometry.transform import Transform, fitted_within
from congeal.geometry.warp import Fill, warp
from congeal.image.lazy import Box
from congeal.parallel import in_parallel
from congeal.report.previews import Preview, in_colour, preview, size_of
from congeal.report.scenes import FAINTEST_TINT, FULL_TINT, Layer, LazyPicture, Role, Scene, Shape

CARD_SIDE, FIGURE_SIDE = 320, 640

_MARK, _MINOR = (255, 45, 85), (0, 140, 255)
_OPACITY = 0.55  # Of a full tint.


@dataclass(frozen=True)
class Drawing:
    """Some layers of a scene, or of a `box` of its canvas."""

    scene: Scene | None
    roles: Sequence[Role]
    side: int = CARD_SIDE
    box: Box | None = None

    @property
    def detail(self) -> int:
        """The longer side at which its images are needed."""
        zoom = 1 if self.scene is None or self.box is None else max(self.scene.size) / max(self.box.size)
        return round(self.side * max(zoom, 2))

    def layers(self) -> dict[Role, Layer]:
        return {role: layer for role in self.roles if self.scene and (layer := getattr(self.scene, role))}


def drawn(drawings: Sequence[Drawing]) -> list[dict[Role, Preview]]:
    """Render the drawings, skipping layers that cannot be read. Drawings of one scene read each image once."""
    by_scene: dict[int, list[Drawing]] = {}
    for each in drawings:
        by_scene.setdefault(id(each.scene), []).append(each)
    pictures = {key: found for group in in_parallel(_drawn_together, by_scene.values()) for key, found in group.items()}
    return [pictures[id(each)] for each in drawings]


def read_previews(images: Iterable[LazyPicture], side: int) -> dict[LazyPicture, Preview]:
    """Previews of the images that can be read."""
    unique = dict.fromkeys(images)
    found = zip(unique, in_parallel(lambda image: read_preview(image, side), unique), strict=True)
    return {image: small for image, small in found if small is not None}


def read_preview(image: LazyPicture, side: int) -> Preview | None:
    try:
        return preview(image.read(side), side, image.levels)
    except ImageError:
        return None


def warped_layer(pixels: Pixels, layer: Layer, view: Transform, size: Size, fill: Fill = 0) -> tuple[Pixels, Mask]:
    """Warp a reduced copy of a layer's image to a `view` of the canvas. Also returns its coverage mask."""
    return warp(pixels, view @ layer.mapping @ Transform.resizing(size_of(pixels), layer.size), size, "cubic", fill)


def _drawn_together(drawings: list[Drawing]) -> dict[int, dict[Role, Preview]]:
    tint = None if drawings[0].scene is None else drawings[0].scene.tint
    images = {layer.image for each in drawings for layer in (*each.layers().values(), tint) if layer}
    previews = {image: read_preview(image, max(each.detail for each in drawings)) for image in images}
    found = {image: small for image, small in previews.items() if small is not None}
    return {
        id(each): {role: _drawn(each, role, found) for role, layer in each.layers().items() if layer.image in found}
        for each in drawings
    }


def _drawn(drawing: Drawing, role: Role, previews: dict[LazyPicture, Preview]) -> Preview:
    scene, layer = drawing.scene, drawing.layers()[role]
    assert scene is not None
    box = Box(0, 0, *layer.size) if role == "input" else drawing.box or Box(0, 0, *scene.size)
    size = fitted_within(box.size, drawing.side)
    view = Transform.resizing(box.size, size) @ Transform.translation(-box.left, -box.top)
    image = in_colour(warped_layer(previews[layer.image], layer, view, size)[0])
    if role == "aligned" and scene.tint and scene.tint.image in previews:
        heat = warped_layer(previews[scene.tint.image], scene.tint, view, size)[0].astype(np.float32)
        opacity = _OPACITY * ((heat - FAINTEST_TINT) / (FULL_TINT - FAINTEST_TINT)).clip(0, 1)
        image = (image + (np.array(_MARK) - image) * opacity).astype(np.uint8)
    for shape in scene.shapes if role == ("input" if scene.shapes_on_input else "aligned") else ():
        _outline(image, shape, view)
    return image


def _outline(image: Preview, shape: Shape, view: Transform) -> None:
    corners = view.apply(shape.outline).clip(-1e4, 1e4).round().astype(np.int32)
    weight = max(round(max(size_of(image)) / 400), 1)
    cv2.polylines(image, [corners], True, colour := _MINOR if shape.minor else _MARK, weight, cv2.LINE_AA)
    x, y = corners[corners[:, 0].argmax()].tolist()
    cv2.putText(
        image, shape.label, (x + 3, y + 4), cv2.FONT_HERSHEY_SIMPLEX, 0.2 + weight / 4, colour, weight, cv2.LINE_AA
    )
