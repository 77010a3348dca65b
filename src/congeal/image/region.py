"""A changed region, as results, records and `regions.csv` give it."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any


@dataclass(frozen=True)
class Region:
    """One change, in the earlier picture's pixels. The `real_` fields are None unless a pixel size was given."""

    box: tuple[int, int, int, int]
    """(x0, y0, x1, y1), with x1 and y1 excluded."""
    area: int
    """The count of changed pixels."""
    length: float
    """In pixels: along a crack, or across a spot at its widest."""
    score: float
    """How far the change stands out from the pair's noise: 0.5 is just reported, and 1 is beyond doubt."""
    outline: tuple[tuple[int, int], ...]
    """The corners (x, y) of a polygon around it."""
    id: int = 0
    """From 1, and the same at every visit. Pieces that have joined at any visit share one."""
    growth: int = 0
    """The area of its `id` minus that at the last visit that could be compared. At first it is the whole area."""
    real_area: float | None = None
    """`area` in the square of the pixel size's unit."""
    real_length: float | None = None
    """`length` in the pixel size's unit."""
    real_growth: float | None = None
    """`growth` in the square of that unit."""

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Region:
        """Read a region from a record of `transforms.jsonl`.

        Args:
            data: One entry of a record's `regions`. Unknown keys are ignored.

        Returns:
            The region.

        Examples:
            >>> data = {"box": [0, 0, 2, 2], "area": 4, "length": 2.0, "score": 0.9, "outline": [[0, 0], [1, 1]]}
            >>> congeal.Region.from_json(data).box
            (0, 0, 2, 2)
        """
        known = {field.name: data[field.name] for field in fields(cls) if field.name in data}
        known |= {"box": tuple(data["box"]), "outline": tuple(map(tuple, data["outline"]))}
        return cls(**known)

    def to_json(self) -> dict[str, Any]:
        """Give the region as a record holds it.

        Returns:
            The fields that are not None, ready for `json.dumps`.

        Examples:
            >>> congeal.Region((0, 0, 2, 2), 4, 2.0, 0.9, ()).to_json()["area"]
            4
        """
        return {name: value for name, value in vars(self).items() if value is not None}
