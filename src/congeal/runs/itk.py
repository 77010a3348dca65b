"""`congeal apply --export itk`: a file for each of a run's transforms."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from congeal.errors import ImageError, InputError
from congeal.geometry.volume_transform import VolumeTransform, affine
from congeal.image.lazy import Header
from congeal.image.volume import grid_of
from congeal.io.atomic import write_whole
from congeal.io.formats.table import Reading
from congeal.io.itk import encode_transform, itk_grid
from congeal.io.listing import is_folder
from congeal.io.reading import open_images, timelines_of
from congeal.io.results.layout import name_of
from congeal.io.results.records import Record
from congeal.runs.earlier import EarlierRun, reversed_record


@dataclass(frozen=True)
class Exported:
    written: int
    left_out: dict[str, str]  # Why, by name.


def reference_grid(header: Header) -> dict[str, Any]:
    """What a run stores of its reference for a later export, since it does not store where that file is."""
    return {"reference_grid": {"to_itk": itk_grid(header).tolist(), "step_z": header.description.calibration.z}}


def export_to_itk(run: Path, inputs: Path | None, out: Path, *, inverse: bool, overwrite: bool) -> Exported:
    """`inputs` is where the run's inputs are now, if they have moved. Their headers give ITK's coordinates."""
    earlier, contents, left_out = EarlierRun(run, copies=True), {}, {}
    for records in earlier.files.values():
        path = (
            earlier.path_of(records[0]) if inputs is None else inputs / records[0].file if is_folder(inputs) else inputs
        )
        if inputs is not None and path == inputs and len(earlier.files) > 1:
            raise InputError(f"the run has {len(earlier.files)} files, so INPUT must be their folder, or be left out")
        headers = _headers(earlier, path) if any(each.ok for each in records) else []
        for record in records:
            if record.ok:
                header = headers[(record.series or 0) % len(headers)]
                contents[out / f"{name_of(record, len(records))}.tfm"] = _encoded(
                    earlier, record, header, inverse=inverse
                )
            else:
                left_out[name_of(record, len(records))] = str(record.reason)
    try:
        if not overwrite and (
            taken := next((at for at, own in contents.items() if at.exists() and at.read_bytes() != own), None)
        ):
            raise InputError(f"{taken} exists; choose another output, or add --overwrite")
        for target, content in contents.items():
            write_whole(target, content)
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}; choose another output") from error
    return Exported(len(contents), left_out)


def _headers(earlier: EarlierRun, path: Path) -> list[Header]:
    """For each stage position, that of what one transform moves."""
    try:
        images = open_images(path, Reading.guessing(earlier.unnamed_axis, earlier.settings.get("axes"), strict=False))
        return [
            each.header for each in ([own.frame(0) for own in timelines_of(images)] if earlier.is_stack else images)
        ]
    except ImageError as error:
        raise InputError(f"{path}: {error}; the export needs its header, so give where it is now as INPUT") from error


def _encoded(earlier: EarlierRun, record: Record, header: Header, *, inverse: bool) -> bytes:
    if header.size != record.input_size:
        raise InputError(f"{record.file} is not of the size that the run found; give the run's own input")
    own = itk_grid(header)
    stored = earlier.reference_grid or {"to_itk": own, "step_z": None}
    steps = header.description.calibration.z, stored["step_z"]
    # A stack whose planes move alike keeps its own step, and its own place unless it is shifted along Z.
    ratio = steps[0] / steps[1] if not isinstance(record.mapping, VolumeTransform) and steps[0] and steps[1] else 1
    canvas = np.array(stored["to_itk"]) @ affine(np.diag([1, 1, ratio]), (*earlier.origin(record.series), 0))
    if record.shift_z is None and grid_of(header).pose is not None:
        canvas = canvas @ affine(np.eye(3), target=(0, 0, np.linalg.solve(canvas, own[:, 3])[2]))
    record, grids = (reversed_record(record), (canvas, own)) if inverse else (record, (own, canvas))
    assert record.mapping is not None and record.size is not None
    return encode_transform(record.mapping, record.size, record.depth or header.counts.z, *grids)
