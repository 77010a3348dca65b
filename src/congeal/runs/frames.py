"""Where a sequence's rejected frames are drawn, for `register` and `apply` alike. No frame is left out."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from congeal.geometry.mapping import Mapping
from congeal.geometry.transform import Transform, centre
from congeal.geometry.volume import with_z
from congeal.geometry.volume_transform import VolumeTransform
from congeal.image.moved import Moves
from congeal.image.placement import Placement
from congeal.io.results.records import Record
from congeal.runs.register import Rejected

_NOTES = {"copy": "copied", "blank": "left_blank", "interpolate": "interpolated", "best-guess": "guessed"}


def noted(records: Sequence[Record], rejected: Rejected) -> list[Record]:
    """The records, with what was done about each rejected frame."""

    def code(record: Record) -> str:
        return _NOTES["copy" if rejected == "best-guess" and record.best_guess is None else rejected]

    return [each.noting(code(each), what="frame") if each.status == "rejected" else each for each in records]


def mappings(records: Sequence[Record], rejected: Rejected, unmoved: Transform) -> list[Mapping | None]:
    """The mapping that each frame is drawn with, in order of time; None for a blank one."""
    good = [index for index, record in enumerate(records) if record.ok]

    def stand_in(index: int) -> Mapping | None:
        if rejected == "blank":
            return None
        if rejected == "best-guess":
            return records[index].best_guess or unmoved
        if rejected == "copy" or not good:
            return unmoved
        after = int(np.searchsorted(good, index))
        first, last = good[max(after - 1, 0)], good[min(after, len(good) - 1)]
        return _between(records[first], records[last], 0 if first == last else (index - first) / (last - first))

    return [record.mapping or stand_in(index) for index, record in enumerate(records)]


def _between(first: Record, last: Record, share: float) -> Mapping:
    """Interpolate between two frames' global motions, rotating about the frame's centre."""
    assert first.mapping and last.mapping and first.input_size
    if isinstance(first.mapping, VolumeTransform) and isinstance(last.mapping, VolumeTransform):
        from scipy.linalg import fractional_matrix_power

        step = fractional_matrix_power(last.mapping.volume_matrix @ first.mapping.inverse().volume_matrix, share)
        return replace(first.mapping, volume_matrix=step.real @ first.mapping.volume_matrix)
    start, end = Transform(first.mapping.matrix), Transform(last.mapping.matrix)
    middle, angle = centre(first.input_size), (end.angle - start.angle + 180) % 360 - 180
    unrotated = end @ Transform.similarity(-angle, center=middle)
    blend = Transform((1 - share) * start.matrix + share * unrotated.matrix)
    shift_z = (1 - share) * (first.shift_z or 0) + share * (last.shift_z or 0)
    return with_z(blend @ Transform.similarity(share * angle, center=middle), shift_z or None)


def canvases(found: dict[str, Any]) -> list[dict[str, Any]]:
    """What a sequence's run found for each series: its `reference_frame`, `origin`, `size` and any `placement`."""
    return found.get("series", [found])


def moves_of(records: Sequence[Record], rejected: Rejected, found: dict[str, Any]) -> list[Moves]:
    """For each series of a sequence, from all its records in order."""
    by_series = (list(own) for _, own in groupby(records, lambda record: record.series))
    return [
        Moves(
            mappings(own, rejected, Transform.translation(*canvas["origin"])),
            tuple(canvas["size"]),
            placement=Placement.from_json(canvas.get("placement")),
            errors=[record.errors for record in own],
        )
        for own, canvas in zip(by_series, canvases(found), strict=True)
    ]


def moves_for(file: Sequence[Record], moves: Sequence[Moves]) -> list[Moves]:
    """The part of a sequence's `moves` that belongs to the records of one file."""
    parts = []
    for series, own in groupby(file, lambda record: record.series):
        whole, frames = moves[series or 0], [each.frame or 0 for each in own]
        mappings, errors = [whole.mappings[each] for each in frames], [whole.errors[each] for each in frames]
        parts.append(whole._replace(mappings=mappings, errors=errors))
    return parts
