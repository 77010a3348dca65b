"""The record of one image: a line of `transforms.jsonl`, and a row of `transforms.csv`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from congeal.errors import ImageError
from congeal.geometry.arrays import Size
from congeal.geometry.error_map import ErrorMap
from congeal.geometry.fields import PixelSizes
from congeal.geometry.mapping import Mapping
from congeal.geometry.place import NearMiss, Point, miss_from_json, miss_to_json, position_of, turn_of
from congeal.geometry.transform import Transform, centre
from congeal.geometry.volume import VolumeMap, leaves_planes, volume_matrix_of, z_part
from congeal.geometry.volume_transform import VolumeTransform, VoxelGrid
from congeal.image.outlines import unmatched_regions
from congeal.image.region import Region
from congeal.io.results.fields import StoredDeformation
from congeal.notes import Note
from congeal.verdict import Status

CSV_COLUMNS = (
    "file", "frame", "status", "score", "angle", "zoom", "shift_x", "shift_y", "mirrored", "group", "code", "reason",
    "remedy", "note", "instance", "verdict", "anomaly", "series", "shift_z", "error_px",
    "position_x", "position_y", "turn", "real_x", "real_y", "copies", "scene_verdict", "tilt",
)  # fmt: skip
_TUPLES = "input_size", "size", "pixel_sizes", "real_position"
_MAPPINGS = {"mapping": "matrix", "best_guess": "best_guess"}  # The fields, and their keys in a file.
_VOLUME_KEYS = {"mapping": "volume_matrix", "best_guess": "volume_guess"}


@dataclass(frozen=True)
class Record:
    """What became of one image. docs/formats.md describes each field."""

    file: str
    status: Status
    frame: int | None = None
    score: float | None = None
    input_size: Size | None = None
    size: Size | None = None
    mapping: Mapping | None = None  # Stored as `matrix`, with `field` and `shift_z` for whatever else it does.
    symmetry: float | None = None
    group: int | None = None
    mirrored: bool | None = None
    before: str | None = None
    visit: int | None = None
    compared: float | None = None
    regions: tuple[Region, ...] | None = None
    output: str | None = None
    code: str | None = None
    reason: str | None = None
    remedy: str | None = None
    best_guess: Mapping | None = None
    note: str | None = None
    instance: int | None = None
    anomaly: float | None = None
    verdict: str | None = None
    nearest: str | None = None
    field: str | None = None
    series: int | None = None
    input_depth: int | None = None
    depth: int | None = None
    errors: ErrorMap | None = None  # Stored as `error_px`, `error_map` and `unmatched`.
    pixel_sizes: PixelSizes | None = None
    real_position: Point | None = None
    copies: int | None = None
    scene_verdict: str | None = None
    near_misses: tuple[NearMiss, ...] | None = None

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def shift_z(self) -> float | None:
        return z_part(self.mapping)

    @property
    def tilt(self) -> float | None:
        return self.mapping.tilt if isinstance(self.mapping, VolumeTransform) else None

    @property
    def position(self) -> Point | None:
        if self.instance is None or self.mapping is None or self.size is None:
            return None
        return position_of(self.mapping, self.size)

    @property
    def turn(self) -> float | None:
        return None if self.instance is None or self.mapping is None else turn_of(self.mapping)

    @property
    def error_px(self) -> float | None:
        return None if self.errors is None else float(f"{self.errors.rms:.3g}")

    @cached_property
    def unmatched(self) -> tuple[Region, ...]:
        return () if self.errors is None or self.size is None else unmatched_regions(self.errors, self.size)

    @classmethod
    def failed(cls, file: str, error: ImageError, frame: int | None = None) -> Record:
        return cls(file, "error", frame, code=error.code, reason=str(error))

    @classmethod
    def from_json(cls, data: dict[str, Any], folder: Path) -> Record:
        """A record of the output `folder`. Keys that a later release added are ignored."""
        known: dict[str, Any] = {name: value for name, value in data.items() if name in cls.__match_args__}
        known |= {name: tuple(known[name]) for name in _TUPLES if name in known}
        known |= {name: Transform(data[key]) for name, key in _MAPPINGS.items() if key in data}
        if "field" in known:
            known["mapping"] = StoredDeformation(known["mapping"], folder / known["field"])
        if "shift_z" in data:
            known["mapping"] = VolumeMap(known["mapping"], data["shift_z"])
        if "grid" in data:
            grids = VoxelGrid.from_json(data["input_grid"]), VoxelGrid.from_json(data["grid"])
            matrices = {
                name: np.array(data[key], float).reshape(4, 4) for name, key in _VOLUME_KEYS.items() if key in data
            }
            known |= {name: VolumeTransform(matrix, *grids) for name, matrix in matrices.items()}
        if "regions" in known:
            known["regions"] = tuple(map(Region.from_json, known["regions"]))
        if "near_misses" in known:
            known["near_misses"] = tuple(map(miss_from_json, known["near_misses"]))
        if "error_map" in data:
            known["errors"] = ErrorMap.from_json(data["error_px"], data["error_map"])
        return cls(**known)

    def to_json(self) -> dict[str, Any]:
        values = ((name, getattr(self, name)) for name in self.__match_args__ if name != "errors")
        data = {_MAPPINGS.get(name, name): value for name, value in values if value is not None}
        if self.shift_z is not None:
            data["shift_z"] = self.shift_z
        if self.regions is not None:
            data["regions"] = [region.to_json() for region in self.regions]
        if self.position is not None:
            data |= {"position": self.position, "turn": self.turn}
        if self.near_misses is not None:
            data["near_misses"] = list(map(miss_to_json, self.near_misses))
        if self.errors is not None:
            data["error_px"] = self.error_px
            data |= {"unmatched": [region.to_json() for region in self.unmatched]} if self.unmatched else {}
            data["error_map"] = self.errors.to_json()
        for name, key in _MAPPINGS.items():
            if (mapping := getattr(self, name)) is not None:
                data[key] = mapping.matrix.tolist()
                data |= {} if (whole := volume_matrix_of(mapping)) is None else {_VOLUME_KEYS[name]: whole.tolist()}
            if isinstance(mapping, VolumeTransform):
                data |= {"input_grid": mapping.source.to_json(), "grid": mapping.target.to_json()}
            if leaves_planes(mapping):
                data = {own: value for own, value in data.items() if own not in (key, "shift_z")}
        return data

    def noting(self, code: str, **values: Any) -> Record:
        """The record with one more note."""
        return self.with_notes([Note(code, values)])

    def with_notes(self, notes: Sequence[Note]) -> Record:
        return replace(self, note="; ".join(filter(None, [self.note, *map(str, notes)]))) if notes else self

    def motion(self) -> tuple[float, float, float, float] | None:
        """Angle, zoom, and how far right and down of the output's centre the input's centre lands."""
        if self.mapping is None or self.input_size is None or self.size is None:
            return None
        if leaves_planes(self.mapping):
            x, y, _ = self.mapping.apply(self.mapping.source.middle) - [*centre(self.size), 0]
            return self.mapping.spin, self.mapping.zoom, x, y
        # From the input's centre, so that a homography's angle and zoom are those of the middle of the image.
        matrix = self.mapping.matrix.copy()
        matrix[:, 2] = matrix @ [(self.input_size[0] - 1) / 2, (self.input_size[1] - 1) / 2, 1]
        from_centre = Transform(matrix)
        (x, y), (width, height) = from_centre.shift, self.size
        return from_centre.angle, from_centre.zoom, x - (width - 1) / 2, y - (height - 1) / 2

    def to_row(self) -> list[object]:
        motion = [f"{value:z.6f}" for value in self.motion() or ()] or [""] * 4
        return [
            as_cell(self.file),
            self.frame,
            self.status,
            self.score,
            *motion,
            self.mirrored and "yes",
            self.group,
            self.code,
            *(as_cell(text or "") for text in (self.reason, self.remedy, self.note)),
            self.instance,
            self.verdict,
            self.anomaly,
            self.series,
            self.shift_z,
            self.error_px,
            *([f"{value:z.4f}" for value in (*self.position, self.turn)] if self.position else [""] * 3),
            *([f"{value:z.9g}" for value in self.real_position or ()] or [""] * 2),
            self.copies,
            self.scene_verdict,
            "" if self.tilt is None else f"{self.tilt:.4f}",
        ]


def as_cell(text: str) -> str:
    """Text that a spreadsheet shows, and does not run as a formula."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
