"""The report of `congeal register` on a sequence."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, reduce
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from congeal.errors import ImageError
from congeal.geometry.arrays import Pixels
from congeal.geometry.transform import Transform, global_part
from congeal.image.description import ChannelChoice
from congeal.image.lazy import Image
from congeal.image.pyramid import despeckled
from congeal.image.views import Timeline
from congeal.image.volume import Volume
from congeal.io.results.layout import IMAGES, RECORDS, read_records, read_run
from congeal.io.results.records import Record
from congeal.parallel import in_parallel
from congeal.report.answer import aligned_answer, listed, stretches
from congeal.report.drawing import FIGURE_SIDE
from congeal.report.errors import with_errors
from congeal.report.motion import Motion
from congeal.report.page import Card, Report, Section, write_report
from congeal.report.previews import Levels, levels_of, reduced
from congeal.report.scenes import Layer, LazyPicture, Scene
from congeal.report.sections import SHARPER, deformed_grids, least_exact, means
from congeal.report.summary import Summary
from congeal.report.volumes import LazyVolume, Sections, columns_for, three_sections
from congeal.text import counted

_PREVIEW_SIDE = 1024


def write_sequence_report(
    out: Path,
    name: str,
    series: Sequence[Timeline],
    channel: ChannelChoice,
    files: Sequence[Path] | None,
    given: Sequence[tuple[Image, ChannelChoice] | None],
) -> Summary:
    """`files` are the frames, if each is a file. `given` has each position's reference, if that is not a frame."""
    summary, run = Summary.of(read_records(out)), read_run(out) or {}
    canvases, written = run["found"].get("series", [run["found"]]), not run["settings"]["transforms_only"]

    @cache
    def levels(number: int) -> Levels | None:
        """The frames of a position share their levels, so that they do not flicker when played."""
        with suppress(ImageError):
            return levels_of(series[number].projection(channel, canvases[number]["reference_frame"] or 0))
        return None

    def frame(number: int, index: int) -> LazyPicture:
        picture = LazyPicture.of_frame(number, series[number], index, channel, None if files is None else files[index])
        return replace(picture, levels=levels(number))

    sections = Sections()

    def volume(number: int, index: int) -> LazyVolume:
        return LazyVolume((number, index), lambda: Volume(series[number].frame(index), channel))

    def cut_through(record: Record) -> Scene | None:
        canvas, own = canvases[number := record.series or 0], given[record.series or 0]
        still = (
            volume(number, canvas["reference_frame"] or 0) if own is None else LazyVolume(number, lambda: Volume(*own))
        )
        return sections.scene(record, volume(number, record.frame or 0), still, canvas["origin"])

    def scene(record: Record) -> Scene | None:
        if record.tilt is not None:
            return cut_through(record)
        number, reference = record.series or 0, None
        anchor, origin = canvases[number]["reference_frame"], Transform.translation(*canvases[number]["origin"])
        if (own := given[number]) is not None:
            picture = LazyPicture(("reference", number), lambda _: own[0].projection(own[1]))
            reference = Layer(picture, own[0].header.size, origin)
        elif anchor is not None and record.input_size:
            reference = Layer(frame(number, anchor), record.input_size, origin)
        return with_errors(
            Scene.of(record, frame(number, record.frame or 0), out if written else None, reference), record
        )

    summary.reference = _reference_name(run)
    smoothed, anchors = bool(run["settings"].get("smooth")), [each["reference_frame"] for each in canvases]
    motion = Motion(summary, [each.count for each in series], anchors, smoothed=smoothed)
    failed, plots = stretches(summary.problem_places), motion.plots()
    report = Report(
        "register",
        f"{name} on {summary.reference}",
        summary,
        aligned_answer(summary, "frame"),
        _next_step(summary) if written else f"The transforms are in {RECORDS}.",
        scene,
        "A score is the share of a frame that agrees with the reference, times how closely it does.",
        noun="frame",
        notices=[f"The numbers of the frames that were not aligned: {listed(failed)}."]
        if failed and len(series) == 1
        else [],
        columns=columns_for(summary),
        labels={"input": "Before", "aligned": "After"},
        order="records",
        timeline=plots[0] if plots else None,
        preview_side=_PREVIEW_SIDE,
    )
    text = (
        f"{motion.in_words()} Click a plot to open that frame."
        + " Red marks the frames that were not aligned." * bool(failed)
    )
    above = [Section("Shake" if smoothed else "Drift", text, charts=plots[:2], wide=True)]
    above.append(three_sections(report, cut_through))
    if not (smoothed or summary.moves_in_space):  # A pan is blurred before and after.
        above.append(Section("The mean frame", SHARPER, _mean_cards(report), wide=True))
    below = [least_exact(report), Section("More about the motion", charts=plots[2:], wide=True), deformed_grids(report)]
    return write_report(out, replace(report, above=above, below=below))


def _mean_cards(report: Report) -> list[Card]:
    """The frames are averaged as they are, and both means are then shown with the same levels."""
    sample = sorted(report.summary.sample, key=lambda record: (record.series or 0, record.frame or 0))
    scenes = [scene for record in sample if record.series == sample[0].series and (scene := report.scene(record))]

    def read(image: LazyPicture) -> Pixels | None:
        with suppress(ImageError):
            return reduced(image.read(FIGURE_SIDE), FIGURE_SIDE)
        return None

    images = [scene.input.image for scene in scenes if scene.input]
    frames = {image: each for image, each in zip(images, in_parallel(read, images), strict=True) if each is not None}
    frames = _without_hot_pixels(frames)
    if (found := means(scenes, frames)) is None:
        return []
    levels = Levels.of(found.after, eight_bit=images[0].levels == Levels())
    title = f"The mean of {counted(found.averaged, 'frame')}" + f" of series {sample[0].series}" * bool(
        sample[-1].series
    )
    pictures = {"Before": found.before}
    if report.summary.deformations and (rigid := means(list(map(_without_deformation, scenes)), frames)):
        pictures["After the matrices alone"] = rigid.after
    return [
        Card(title, "", {label: levels.applied(each) for label, each in (pictures | {"After": found.after}).items()})
    ]


def _without_hot_pixels(frames: dict[LazyPicture, Pixels]) -> dict[LazyPicture, Pixels]:
    """Replace the specks that the inputs' mean shows. Alignment would draw each as a trail."""
    if len({each.shape for each in frames.values()}) != 1:
        return frames
    mean = reduce(np.add, (each.astype(np.float32) for each in frames.values())) / len(frames)
    hot = np.dstack([despeckled(plane) != plane for plane in cv2.split(mean)])
    if not hot.any():
        return frames
    return {image: np.where(hot, np.atleast_3d(cv2.medianBlur(each, 3)), each) for image, each in frames.items()}


def _without_deformation(scene: Scene) -> Scene:
    return replace(scene, aligned=scene.aligned and scene.aligned._replace(mapping=global_part(scene.aligned.mapping)))


def _next_step(summary: Summary) -> str:
    choice = " --rejected chooses what is written for a frame that was not aligned." * (not summary.all_ok)
    return f"The result is in {IMAGES}/.{choice}"


def _reference_name(run: dict[str, Any]) -> str:
    if (given := run["settings"].get("reference")) is not None:
        return str(given["name"])
    if run["settings"].get("smooth"):
        return "a smoothed path"
    if run["settings"]["transform"] == "nonrigid" and run["settings"].get("reference_frame") is None:
        return "the mean shape of the frames"
    return "a frame of each series" if "series" in run["found"] else f"frame {run['found']['reference_frame']}"
