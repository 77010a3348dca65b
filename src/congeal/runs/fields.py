"""Keeping the deformations of a run's records: in field files, and before that in its plan."""

from base64 import b64decode, b64encode
from dataclasses import replace
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

from congeal.errors import ImageError
from congeal.geometry.deformation import Deformation
from congeal.geometry.mapping import is_projective
from congeal.geometry.transform import Transform
from congeal.geometry.volume import planar_part, with_z
from congeal.io.results.fields import decode_field, encode_field
from congeal.io.results.images import write_output
from congeal.io.results.journal import Checksum
from congeal.io.results.layout import FIELDS, name_of
from congeal.io.results.records import Record


def with_fields(out: Path, given: list[Record], files: dict[str, Checksum]) -> tuple[list[Record], dict[str, Checksum]]:
    """Write the deformation of each record that has one, and name that file in the record and among the `files`."""
    records, files = [], dict(files)
    for record in given:
        name = None
        if record.mapping is not None and not is_projective(planar := planar_part(record.mapping)):
            name = f"{FIELDS}/{name_of(record, len(given))}.npz"
            try:
                files |= write_output(out, name, partial(Path.write_bytes, data=encode_field(planar)))
            except ImageError as error:
                record, name = Record.failed(record.file, error, record.frame), None
        records.append(record if record.field == name else replace(record, field=name))
    return records, files


def to_plan(record: Record) -> dict[str, Any]:
    """A record of a plan, which holds its deformation itself, since no field file is written before the plan is."""
    if record.mapping is None or is_projective(planar := planar_part(record.mapping)):
        return record.to_json()
    return record.to_json() | {"bend": b64encode(encode_field(planar)).decode()}


def from_plan(data: dict[str, Any], folder: Path) -> Record:
    record = Record.from_json(data, folder)
    if "bend" not in data:
        return record
    planar = Deformation(Transform(data["matrix"]), decode_field(BytesIO(b64decode(data["bend"]))))
    return replace(record, mapping=with_z(planar, record.shift_z))
