"""Where an image's pixels lie on a map, on a microscope's stage or in a scanner."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from congeal.geometry.arrays import Matrix, Size
from congeal.geometry.mapping import Mapping, is_affine
from congeal.geometry.transform import Transform, centre
from congeal.geometry.volume import planar_part, z_part
from congeal.geometry.volume_transform import affine, in_space, inverted, pose_matrix, pose_numbers

_CODE_KEYS, _USER_DEFINED = (3072, 2048), 32767  # GeoTIFF's keys for a projected system and for a geographic one.


@dataclass(frozen=True)
class MapSystem:
    """A coordinate reference system, as its file stored it. congeal passes it on, and does not interpret it."""

    keys: tuple[int, ...] = ()  # GeoTIFF's key directory, and the values that it points to.
    doubles: tuple[float, ...] = ()
    text: str = ""
    wkt: str = ""  # From a sidecar file.

    @property
    def name(self) -> str:
        """The system as a text that GDAL understands, or else an empty one."""
        code = next(filter(None, map(self.key, _CODE_KEYS)), _USER_DEFINED)
        return self.wkt or (f"EPSG:{code}" if code != _USER_DEFINED else "")

    def key(self, key: int) -> int | None:
        """After its header, the directory has four numbers for each key. The last is the value."""
        return dict(zip(self.keys[4::4], self.keys[7::4], strict=False)).get(key)


@dataclass(frozen=True)
class Placement:
    """An affine map from the centres of the pixels to map coordinates, or to micrometres on a stage."""

    numbers: tuple[float, ...]  # The first two rows of its matrix.
    system: MapSystem | None = None  # None for a stage.
    z: float | None = None  # The stage's position at the first plane.
    pose: tuple[float, ...] | None = None  # Of a scanner's volume, as in `VoxelGrid`.

    @classmethod
    def in_scanner(cls, pose: tuple[float, ...]) -> Placement:
        """A volume's pose in space. It has no position on a stage, which has no rotation."""
        return cls((1.0, 0.0, 0.0, 0.0, 1.0, 0.0), pose=pose)

    @classmethod
    def of(cls, matrix: Matrix, system: MapSystem | None = None, z: float | None = None) -> Placement:
        return cls(tuple(matrix[:2].ravel().tolist()), system, z)

    @classmethod
    def on_stage(
        cls, x: float | None, y: float | None, z: float | None, spacing: tuple[float | None, float | None]
    ) -> Placement | None:
        """From the position of the first pixel. None unless that and the pixel size are known."""
        if x is None or y is None or not spacing[0] or not np.isfinite([x, y]).all():
            return None
        return cls((spacing[0], 0.0, x, 0.0, spacing[1] or spacing[0], y), None, z)

    @classmethod
    def from_json(cls, data: dict[str, Any] | None) -> Placement | None:
        if data is None:
            return None
        if (own := data["system"]) is None:
            return cls(tuple(data["numbers"]), None, data["z"], data.get("pose") and tuple(data["pose"]))
        return cls(
            tuple(data["numbers"]), MapSystem(tuple(own["keys"]), tuple(own["doubles"]), own["text"], own["wkt"])
        )

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def matrix(self) -> Matrix:
        return np.array([*self.numbers, 0, 0, 1]).reshape(3, 3)

    @property
    def is_on_stage(self) -> bool:
        return self.system is None and self.pose is None

    @property
    def origin(self) -> tuple[float, float]:
        """Where the first pixel lies."""
        return self.numbers[2], self.numbers[5]

    def moved(self, mapping: Mapping, size: Size) -> Placement | None:
        """The placement of the image once it is moved onto a canvas of `size`. None if it cannot be expressed.

        A map needs the whole motion to be affine. A stage has no rotation, so the centre keeps its position.
        """
        if self.pose is not None:
            backward = inverted(in_space(mapping.matrix, z_part(mapping) or 0))
            return self._regridded(backward) if is_affine(planar_part(mapping)) else self
        if self.system is not None:
            backward = inverted(mapping.matrix)
            return Placement.of(self.matrix @ backward, self.system) if is_affine(mapping) else None
        back, middle = Transform(mapping.matrix).inverse(), np.array(centre(size))
        upright = Transform.similarity(zoom=back.zoom, center=middle, shift=back.apply(middle) - middle)
        return replace(self, numbers=Placement.of(self.matrix @ upright.matrix).numbers)

    def planes_to(self, other: Placement | None) -> float:
        """How many of this volume's planes lie before another's first. 0 unless both have a pose."""
        if self.pose is None or other is None or other.pose is None:
            return 0.0
        return float(np.linalg.solve(pose_matrix(self.pose), pose_matrix(other.pose)[:, 3])[2])

    def raised(self, planes: float) -> Placement:
        """The placement of a volume that begins so many planes further on."""
        return self if self.pose is None else self._regridded(affine(np.eye(3), target=(0, 0, planes)))

    def shifted(self, x: float, y: float) -> Placement:
        """The placement of a canvas on which this image's first pixel lies at (x, y)."""
        if self.pose is not None:
            return self._regridded(affine(np.eye(3), (x, y, 0)))
        return Placement.of(self.matrix @ Transform.translation(-x, -y).matrix, self.system, self.z)

    def _regridded(self, old_from_new: Matrix) -> Placement:
        """The pose of another grid, given the 4x4 matrix from its voxels to this one's."""
        assert self.pose is not None
        return self.in_scanner(pose_numbers(pose_matrix(self.pose) @ old_from_new))
