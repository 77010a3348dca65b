"""The report of `congeal register` on a reference and moving images."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from congeal.geometry.arrays import Size
from congeal.geometry.transform import Transform
from congeal.io.results.layout import IMAGES, RECORDS, read_records, read_run
from congeal.io.results.records import Record
from congeal.report.answer import aligned_answer
from congeal.report.errors import with_errors
from congeal.report.page import Report, write_report
from congeal.report.scenes import Layer, LazyPicture, Scene
from congeal.report.sections import deformed_grids, least_exact
from congeal.report.summary import Summary
from congeal.report.volumes import LazyVolume, Sections, columns_for, three_sections


def write_pairs_report(
    out: Path,
    name: str,
    image_of: Callable[[Record], LazyPicture],
    references: list[tuple[LazyPicture, Size]],
    volumes_of: Callable[[Record], tuple[LazyVolume, LazyVolume]],
    *,
    written: bool,
) -> Summary:
    """`references` has an entry for each position. `volumes_of` gives a record's input and its reference."""
    summary, found = Summary.of(read_records(out)), (read_run(out) or {})["found"]
    layers = [Layer(*each, Transform.translation(*found["reference"]["origin"])) for each in references]

    sections = Sections()

    def cut_through(record: Record) -> Scene | None:
        return sections.scene(record, *volumes_of(record), found["reference"]["origin"])

    def scene(record: Record) -> Scene | None:
        if record.tilt is not None:
            return cut_through(record)
        reference = layers[(record.series or 0) % len(layers)]
        return with_errors(Scene.of(record, image_of(record), out if written else None, reference), record)

    results = f"The aligned images are in {IMAGES}/." if written else f"The transforms are in {RECORDS}."
    report = Report(
        "register",
        f"{name} on {found['reference']['file']}",
        summary,
        aligned_answer(summary, "image"),
        results + (f" All channels are in {found['merged']}." if "merged" in found else ""),
        scene,
        "A score is the share of the overlap that agrees, times how closely it does.",
        columns=columns_for(summary),
        beside=("reference", "aligned"),
        view="slider",
    )
    above = [three_sections(report, cut_through), *[least_exact(report)] * (not summary.moves_in_space)]
    return write_report(out, replace(report, above=above, below=[deformed_grids(report)]))
