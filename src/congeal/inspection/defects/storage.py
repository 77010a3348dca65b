"""An inspection model as the settings and arrays of a model file. docs/formats.md lists them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from congeal.collection.estimator import Packed, prefixed, under
from congeal.collection.storage import pack_model, unpack_model
from congeal.geometry.transform import Transform
from congeal.inspection.defects.features import PatchFeatures
from congeal.inspection.defects.layout import Layout
from congeal.inspection.defects.model import Examples, InspectionModel
from congeal.inspection.defects.view import Viewer


@dataclass(frozen=True)
class PortableInspection:
    """A model that can be sent to another machine, where it is put on the device of the same name."""

    model: InspectionModel

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (pack(self.model), self.model.features.device)


def pack(model: InspectionModel) -> Packed:
    viewer, examples = model.viewer, model.examples
    settings: dict[str, Any] = {
        "size": viewer.size,
        "levels": viewer.levels,
        "backbone_sha256": model.features.weights_sha256,
        "labelled": model.labelled,
        "false_alarms": model.false_alarms,
        "names": examples.names,
        "digests": examples.digests,
        "left_out": model.left_out,
        "detectors": model.detectors,
        "limit_around": model.limit_around,
        "layers": model.features.layers,
    }
    arrays = {
        "scales": model.scales,
        "patches": examples.patches,
        "shades": examples.shades,
        "held_out": examples.held_out,
        "pictures": np.frombuffer(b"".join(examples.pictures), np.uint8),
        "picture_ends": np.cumsum([len(each) for each in examples.pictures], dtype=np.int64),
    }
    if viewer.background is not None:
        arrays["ground"] = viewer.background
    if viewer.ignored is not None:
        settings["mask_width"], arrays["mask"] = viewer.ignored.shape[1], np.packbits(viewer.ignored, axis=1)
    if viewer.pose is not None and viewer.from_canvas is not None:
        settings["pose"], own = pack_model(viewer.pose)
        settings["view_from_canvas"] = viewer.from_canvas.matrix.tolist()
        arrays |= prefixed(own, "pose.")
    if model.layout is not None:
        settings["part"], own = model.layout.packed()
        arrays |= prefixed(own, "part.")
    return Packed({"inspector": settings}, {name: np.ascontiguousarray(array) for name, array in arrays.items()})


def unpack(packed: Packed, device: str) -> InspectionModel:
    settings, arrays = packed.settings["inspector"], packed.arrays
    ignored = pose = from_canvas = None
    if "mask" in arrays:
        ignored = np.unpackbits(arrays["mask"], axis=1, count=settings["mask_width"]).astype(bool)
    if "pose" in settings:
        pose = unpack_model(settings["pose"], under(arrays, "pose."), device)
        from_canvas = Transform(settings["view_from_canvas"])
    pictures = [each.tobytes() for each in np.split(arrays["pictures"], arrays["picture_ends"][:-1])]
    viewer = Viewer(
        tuple(settings["size"]), tuple(settings["levels"]), ignored, pose, from_canvas, arrays.get("ground")
    )
    # Formats 5 and 6 hold no shades, and the features of one layer.
    shades, detectors = (
        arrays.get("shades", np.zeros(0)),
        settings.get("detectors") or ["same_place", "any_place"][: len(arrays["scales"])],
    )
    return InspectionModel(
        viewer,
        PatchFeatures(settings["backbone_sha256"], device, tuple(settings.get("layers", [9]))),
        Examples(settings["names"], settings["digests"], arrays["patches"], shades, arrays["held_out"], pictures),
        detectors,
        arrays["scales"],
        settings["labelled"],
        settings["false_alarms"],
        settings["left_out"],
        settings.get("limit_around"),
        Layout.unpacked(Packed(settings["part"], under(arrays, "part."))) if "part" in settings else None,
    )


def _received(packed: Packed, device: str) -> PortableInspection:
    return PortableInspection(unpack(packed, device))
