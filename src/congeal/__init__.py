"""Line images up without labels. The names here and in `congeal.nn` are public; all else is private."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from congeal._version import __version__
from congeal.errors import AlignmentError, CongealError, InputError

if _TYPE_CHECKING:
    from congeal.api.aligner import Aligner, fit, load
    from congeal.api.alignment import Alignment
    from congeal.api.comparison import Comparison, compare
    from congeal.api.finding import Copies, Copy, Part, find
    from congeal.api.inspector import Inspection, Inspections, Inspector
    from congeal.api.mosaics import Mosaic, stitch
    from congeal.api.pairs import register
    from congeal.api.sequences import stabilize
    from congeal.geometry.deformation import Deformation
    from congeal.geometry.fields import Strain
    from congeal.geometry.place import NearMiss
    from congeal.geometry.transform import Transform
    from congeal.geometry.volume_transform import VolumeTransform
    from congeal.image.region import Region

# Imported on first use, so that nobody waits for PyTorch who does not need it.
_HOMES = {
    "Aligner": "api.aligner",
    "Alignment": "api.alignment",
    "Comparison": "api.comparison",
    "Copies": "api.finding",
    "Copy": "api.finding",
    "Deformation": "geometry.deformation",
    "Inspection": "api.inspector",
    "Inspections": "api.inspector",
    "Inspector": "api.inspector",
    "Mosaic": "api.mosaics",
    "NearMiss": "geometry.place",
    "Part": "api.finding",
    "Region": "image.region",
    "Strain": "geometry.fields",
    "Transform": "geometry.transform",
    "VolumeTransform": "geometry.volume_transform",
    "compare": "api.comparison",
    "find": "api.finding",
    "fit": "api.aligner",
    "load": "api.aligner",
    "register": "api.pairs",
    "stabilize": "api.sequences",
    "stitch": "api.mosaics",
}

__all__ = [
    "Aligner", "Alignment", "AlignmentError", "Comparison", "CongealError", "Copies", "Copy", "Deformation",
    "InputError", "Inspection", "Inspections", "Inspector", "Mosaic", "NearMiss", "Part", "Region", "Strain",
    "Transform", "VolumeTransform", "__version__", "compare", "find", "fit", "load", "register", "stabilize", "stitch",
]  # fmt: skip


def __getattr__(name: str) -> object:
    if name == "nn":
        return _import_module("congeal.nn")
    if name not in _HOMES:
        raise AttributeError(f"module 'congeal' has no attribute {name!r}")
    return getattr(_import_module(f"congeal.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
