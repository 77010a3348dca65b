"""The report of `congeal apply`."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from congeal.geometry.volume import leaves_planes
from congeal.image.picture import Picture
from congeal.io.formats.table import Reading
from congeal.io.reading import read_picture
from congeal.io.results.layout import IMAGES, read_records
from congeal.io.results.records import Record
from congeal.report.answer import left_out, share_of
from congeal.report.page import Report, Section, write_report
from congeal.report.scenes import Layer, LazyPicture, Scene
from congeal.report.summary import Summary

_GALLERY = 12


def write_applied_report(
    out: Path,
    run: Path,
    name: str,
    image_of: Callable[[Record], LazyPicture],
    output_of: Callable[[Record], LazyPicture],
) -> Summary:
    """For images that were moved as an earlier run's were."""

    def scene(record: Record) -> Scene | None:
        plain = Scene.of(record, image_of(record), out)
        if plain is None or not leaves_planes(record.mapping):
            return plain
        # No motion of its projection shows a tilted volume, so the output itself is read.
        return replace(plain, aligned=Layer(output_of(record), plain.size))

    return _write(out, run, name, scene, "moved", "Moved")


def write_marks_report(out: Path, run: Path, folder: Path, name: str) -> Summary:
    """For a mask that was carried to each of a run's inputs. Those are shown with the mask tinted in."""

    def scene(record: Record) -> Scene | None:
        if not record.ok or record.size is None:
            return None
        photo = Layer(LazyPicture.of_file(folder / record.file), record.size)
        path = out / IMAGES / (record.output or record.file)
        return Scene(record.size, photo, photo, tint=Layer(LazyPicture(path, lambda _: _marked(path)), record.size))

    return _write(out, run, name, scene, "given the mask", "With the mask")


def _marked(path: Path) -> Picture:
    mask = read_picture(path, Reading(labels=True))
    marked = mask.pixels[..., -1:] if mask.alpha else mask.pixels
    return Picture(np.where(marked.any(axis=2, keepdims=True), 255, 0).astype(np.uint8))


def _write(out: Path, run: Path, name: str, scene: Callable[[Record], Scene | None], done: str, label: str) -> Summary:
    summary = Summary.of(read_records(out))
    answer = share_of(summary.counts["ok"], summary.total, "image", each=f"was {done}", all_=f"were {done}")
    report = Report(
        "apply",
        name,
        summary,
        answer + left_out(summary, done),
        f"The results are in {IMAGES}/. They follow the transforms of the run in {run.resolve().name}, "
        "and nothing was measured here.",
        scene,
        "Scores are those of the run whose transforms were applied.",
        states={"ok": label, "rejected": "No transform", "error": "Error"},
        labels={"aligned": label},
    )
    gallery = Section("Before and after", cards=[report.card(record) for record in summary.sample[:_GALLERY]])
    return write_report(out, replace(report, above=[gallery]))
