"""The report of `congeal register` on a sequence."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from congeal.errors import ImageError
from congeal.geometry.arrays import Pixels
from congeal.geometry.transform import Transform
from congeal.image.picture import Picture
from congeal.io.results.layout import IMAGES, read_records, read_run
from congeal.io.results.records import Record
from congeal.io.sequences.frames import FrameSource, file_of
from congeal.parallel import in_parallel
from congeal.report.answer import aligned_answer, listed, stretches
from congeal.report.charts import Plot, plot
from congeal.report.drawing import FIGURE_SIDE
from congeal.report.page import Card, Report, Section, write_report
from congeal.report.previews import Levels, levels_of, reduced
from congeal.report.scenes import Image, Layer, Scene
from congeal.report.sections import SHARPER, bends, means
from congeal.report.summary import Summary
from congeal.report.table import SCORE, SHIFT_Z
from congeal.text import counted

_PREVIEW_SIDE = 1024
# Each with the least range that its axis shows, so that noise does not look like motion.
_OTHER_PLOTS = (
    ("Shift applied along Z, planes", "shift_z", 1),
    ("Angle applied, degrees", "angle", 0.5),
    ("Zoom applied", "zoom", 0.01),
    ("Score", "score", 0.1),
)


def frame_image(frames: FrameSource, index: int, series: int | None, levels: Levels | None = None) -> Image:
    file, alone = file_of(frames, index), len(frames.files) == len(frames)
    return Image((file.name, series, index), lambda _: frames.read(index), file.path if alone else None, levels)


def write_sequence_report(out: Path, name: str, series: Sequence[FrameSource], given: Picture | None) -> Summary:
    """`given` is the reference, if that is no frame."""
    summary, run = Summary.of(read_records(out)), read_run(out) or {}
    canvases = run["found"].get("series", [run["found"]])
    # A series' frames share their levels, so that they do not flicker when played.
    levels = [_levels(frames, canvas["reference_frame"] or 0) for frames, canvas in zip(series, canvases, strict=True)]

    def scene(record: Record) -> Scene | None:
        number, reference = record.series or 0, None
        anchor, origin = canvases[number]["reference_frame"], Transform.translation(*canvases[number]["origin"])
        if given is not None:
            reference = Layer(Image.of_picture("reference", given), given.size, origin)
        elif anchor is not None and record.input_size:
            reference = Layer(frame_image(series[number], anchor, number, levels[number]), record.input_size, origin)
        return Scene.of(record, frame_image(series[number], record.frame or 0, number, levels[number]), out, reference)

    failed, plots = stretches(summary.problem_places), _plots(summary, series)
    report = Report(
        "register",
        f"{name} on {_laid_on(run)}",
        summary,
        aligned_answer(summary, "frame"),
        _next_step(summary),
        scene,
        "A score is the share of a frame that agrees with the reference, times how closely it does.",
        noun="frame",
        notices=[f"Frames that were not aligned: {listed(failed)}."] if failed and len(series) == 1 else [],
        columns=[SCORE, SHIFT_Z] if summary.moves_along_z else [SCORE],
        labels={"input": "Before", "aligned": "After"},
        order="records",
        timeline=plots[0] if plots else None,
        preview_side=_PREVIEW_SIDE,
    )
    text = "Click a plot to open that frame." + " Red marks the frames that were not aligned." * bool(failed)
    above = [Section("Drift", text, charts=plots[:2], wide=True)]
    if not run["settings"].get("smooth"):  # A pan is blurred before and after.
        above.append(Section("The mean frame", SHARPER, _mean_cards(report), wide=True))
    below = [Section("More about the motion", charts=plots[2:], wide=True), bends(report)]
    return write_report(out, replace(report, above=above, below=below))


def _levels(frames: FrameSource, index: int) -> Levels | None:
    with suppress(ImageError):
        return levels_of(frames.read(index))
    return None


def _plots(summary: Summary, series: Sequence[FrameSource]) -> list[Plot]:
    if not summary.counts["ok"]:
        return []
    plots = [("Shift applied, pixels", {"right": summary.line("shift_x"), "down": summary.line("shift_y")}, 2.0)]
    plots += [
        (title, {"": summary.line(key)}, least)
        for title, key, least in _OTHER_PLOTS
        if np.ptp(summary.values(key)) > 1e-9
    ]
    ends = "frame 0", f"frame {len(series[-1]) - 1}"
    if len(series) > 1:
        ends = f"series 0, {ends[0]}", f"series {len(series) - 1}, {ends[1]}"
    failed, starts = stretches(summary.problem_places), set(accumulate(map(len, series)))
    return [plot(title, lines, ends, failed, least, starts) for title, lines, least in plots]


def _mean_cards(report: Report) -> list[Card]:
    """The frames are averaged as they are, and both means are then shown with the same levels."""
    sample = sorted(report.summary.sample, key=lambda record: (record.series or 0, record.frame or 0))
    scenes = [scene for record in sample if record.series == sample[0].series and (scene := report.scene(record))]

    def read(image: Image) -> Pixels | None:
        with suppress(ImageError):
            return reduced(image.read(FIGURE_SIDE), FIGURE_SIDE).astype(np.float32)
        return None

    images = [scene.input.image for scene in scenes if scene.input]
    frames = {image: each for image, each in zip(images, in_parallel(read, images), strict=True) if each is not None}
    if (found := means(scenes, frames)) is None:
        return []
    levels = Levels.of(found.after, eight_bit=images[0].levels == Levels())
    title = f"The mean of {counted(found.averaged, 'frame')}" + f" of series {sample[0].series}" * bool(
        sample[-1].series
    )
    return [Card(title, "", {"Before": levels.applied(found.before), "After": levels.applied(found.after)})]


def _next_step(summary: Summary) -> str:
    choice = " --rejected chooses what is written for a frame that was not aligned." * (not summary.all_ok)
    return f"The result is in {IMAGES}/.{choice}"


def _laid_on(run: dict[str, Any]) -> str:
    if (given := run["settings"]["reference"]) is not None:
        return str(given["name"])
    if run["settings"].get("smooth"):
        return "a smoothed path"
    return "a frame of each series" if "series" in run["found"] else f"frame {run['found']['reference_frame']}"
