"""Sections that the pages of several commands have."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from congeal.geometry.arrays import Colour, Pixels
from congeal.geometry.transform import Transform, fitted_within
from congeal.parallel import in_parallel
from congeal.report.deformations import deformed_grid
from congeal.report.drawing import FIGURE_SIDE, read_previews, warped_layer
from congeal.report.errors import LEGEND
from congeal.report.page import Card, Report, Section
from congeal.report.previews import mean_of, size_of
from congeal.report.scenes import Layer, LazyPicture, Scene
from congeal.report.table import ERROR, SCORE, name_of

SHARPER = "The sharper the mean is afterwards, the better the images agree."


class Means(NamedTuple):
    before: Pixels
    after: Pixels
    averaged: int

    @property
    def colour(self) -> Colour:
        return "rgb" if self.after.shape[2] == 3 else "grey"


def means(scenes: Sequence[Scene], images: Mapping[LazyPicture, Pixels]) -> Means | None:
    """The means of scenes before and after alignment, from reduced copies of their `images`."""
    if not (layers := [each.aligned for each in scenes if each.aligned and each.aligned.image in images]):
        return None
    before = [images[layer.image] for layer in layers]
    size = fitted_within(scenes[0].size, max(size_of(before[0])))

    def moved(layer: Layer) -> tuple[Pixels, Pixels]:
        return warped_layer(
            images[layer.image].astype(np.float32), layer, Transform.resizing(scenes[0].size, size), size, "edge"
        )

    total, counts = np.zeros((*size[::-1], max(each.shape[2] for each in before)), np.float32), np.zeros(size[::-1])
    for pixels, shown in in_parallel(moved, layers):
        total += pixels * shown[..., None]
        counts += shown
    after = total / counts.clip(min=1)[..., None].astype(np.float32)
    return Means(mean_of(before), after[counts.any(1)][:, counts.any(0)], len(layers))


def weakest(report: Report) -> Section:
    cards = [report.card(record, f"Score {SCORE.text(record)}") for record in report.summary.weakest]
    low = " Differences such as stains also lower a score, so it does not decide the result."
    if len(cards) == report.summary.counts["ok"]:
        return Section("What was aligned", "Open a picture to judge it." + low, cards, wide=len(cards) < 3)
    return Section("The weakest matches", "These passed, but with the lowest scores. Open them first." + low, cards)


def least_exact(report: Report) -> Section:
    """The records with the largest errors, or the only ones."""
    records = [each for each in report.summary.least_exact if each.error_px]
    cards = [report.card(record, f"Error {ERROR.text(record)} px · score {SCORE.text(record)}") for record in records]
    marked = any((scene := report.scene(record)) and (scene.tint or scene.shapes) for record in records)
    legend = f" {LEGEND}" * marked
    if len(cards) == report.summary.counts["ok"]:
        return Section("What was aligned", "Open a picture to judge it." + legend, cards, wide=len(cards) < 3)
    order = "a part that does not match, or with " * bool(report.summary.partly_matched)
    return Section("The least exact", f"These passed, with {order}the largest errors. Open them first.{legend}", cards)


def deformed_grids(report: Report) -> Section:
    """A section that shows the deformations of the records that were deformed most."""
    records = report.summary.most_deformed
    images = [(record, scene.input.image) for record in records if (scene := report.scene(record)) and scene.input]
    previews = read_previews((image for _, image in images), FIGURE_SIDE)
    grids = [(record, deformed_grid(record, previews[image])) for record, image in images if image in previews]
    cards = [Card(name_of(record), grid[1], {"The deformed grid": grid[0]}) for record, grid in grids if grid]
    text = "The output's square grid, mapped onto the input. The sizes exclude the global transform."
    text += " These were deformed most." * (len(report.summary.deformations) > len(records))
    return Section("How the images were deformed", text, cards)
