"""From the seams to a verdict for each tile, on the mosaic's canvas."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, replace

import numpy as np

from congeal.errors import AlignmentError, InputError
from congeal.geometry.arrays import Matrix, Size
from congeal.geometry.error_map import ErrorMap
from congeal.geometry.families import Family, project
from congeal.geometry.transform import Transform, corners
from congeal.geometry.warp import check_size
from congeal.hints import NO_HINTS, Hints
from congeal.image.description import ChannelChoice
from congeal.image.mosaic import Piece
from congeal.image.tiles import TileSet
from congeal.parallel import ParallelMap, in_parallel
from congeal.progress import SILENT, Progress
from congeal.registration.mosaic.adjustment import Adjustment, Gap
from congeal.registration.mosaic.layout import overlapping
from congeal.registration.mosaic.matching import Matching
from congeal.registration.mosaic.seams import SAME_PLACE
from congeal.registration.mosaic.survey import surveyed
from congeal.registration.verify import gate
from congeal.registration.verify.reasons import rejection
from congeal.verdict import Verdict

_PRECISE_STAGE = 0.05  # Of a side. A stage with a larger error, such as one moved by hand, gives only a guess.
_FOR_A_GUESS = "nothing, if its edges are empty; otherwise check its place in the report"


@dataclass(frozen=True)
class Stitched:
    """What was found for some tiles. The maps lead to a canvas of `size`."""

    verdicts: list[Verdict]
    sizes: dict[int, Size]  # Of the tiles that could be read.
    size: Size
    gaps: list[Gap]  # Of the seams between placed tiles, widest first.
    distortion: float  # The most that the lens moves a pixel.
    camera_angle: float | None  # In degrees, between the tiles' axes and the stage's.


def stitch(
    tiles: TileSet,
    positions: Matrix | None,
    family: Family,
    channel: ChannelChoice,
    hints: Hints,
    progress: Progress = SILENT,
    parallel_map: ParallelMap = in_parallel,
) -> Stitched:
    """Place tiles in one mosaic. `positions` (N, 2) are hints, in place of those in the files.

    Raises InputError if the tiles cannot form one, and AlignmentError if no two of them match.
    """
    survey = surveyed(tiles, channel, progress, parallel_map)
    matching = Matching(survey, survey.stage if positions is None else positions, family, progress, parallel_map)
    matching.run()
    if not matching.layout.groups:
        raise AlignmentError(_no_seams(matching))
    progress.begin("Adjusting the seams", 1)
    adjustment = Adjustment.of(matching.layout, survey.sizes, survey.size, family)
    matching.fit_stage(adjustment.placements)
    places = matching.places(adjustment.placements)
    _require_one_layer(places, matching)
    gaps = sorted(adjustment.gaps(), key=lambda each: -each.pixels)
    judged = _verdicts(matching, adjustment, places, gaps)
    verdicts = [survey.faults.get(i) or gate.final(judged[i], survey.sizes[i], hints) for i in range(len(tiles))]
    from_middle, size = _canvas(verdicts, survey.sizes)
    placed = [each for each in gaps if each.ends[0] in places]
    points = np.stack(np.meshgrid(*(np.linspace(0, n - 1, 9) for n in survey.size)), axis=2).reshape(-1, 2)
    distortion = float(np.linalg.norm(adjustment.lens.corrected(points) - points, axis=1).max())
    return Stitched(
        [each.then(from_middle) for each in verdicts], survey.sizes, size, placed, distortion, _angle(matching)
    )


def _verdicts(
    matching: Matching, adjustment: Adjustment, places: dict[int, Matrix], gaps: list[Gap]
) -> dict[int, Verdict]:
    layout, errors, lens = matching.layout, adjustment.errors(), adjustment.lens.mapping()
    scores, contradictions = defaultdict(list), Counter(end for seam in layout.dropped for end in seam.ends)
    for seam in layout.seams:
        for end in seam.ends:
            scores[end].append(seam.link.motion.score)
    main, widest = set(layout.groups[0]), defaultdict[int, float](float)
    for gap in gaps:
        widest.update({end: max(widest[end], gap.pixels) for end in gap.ends})
    verdicts, stage_error = {}, math.inf if matching.stage is None else matching.stage.error
    for index, size in matching.survey.sizes.items():
        guess, score = Transform(places[index]) if index in places else None, float(np.mean(scores.get(index, 0)))
        if guess is not None and index in scores and (index in main or stage_error < _PRECISE_STAGE * max(size)):
            claim = gate.Claim(
                guess @ lens,
                size,
                score,
                contradicted=contradictions[index] >= len(scores[index]),
                uncertainty=widest[index] / max(size),
                errors=ErrorMap.uniform(math.hypot(errors[index], 0 if index in main else stage_error)),
            )
            fault = gate.fault_of(claim, NO_HINTS)
            verdict = rejection(fault, score, guess, of_tile=True) if fault else gate.judge(claim, NO_HINTS)
            verdicts[index] = verdict if index in main else verdict.noting("group_by_stage", source=_source(matching))
            continue
        causes = {
            "detached": index in scores,
            "inconsistent": index in contradictions,
            "ambiguous": index in matching.ambiguous,
        }
        verdicts[index] = rejection(
            next((code for code in causes if causes[code]), "no_match"), score, guess, of_tile=True
        )
        if guess is not None:
            own = verdicts[index] if index in scores else replace(verdicts[index], remedy=_FOR_A_GUESS)
            verdicts[index] = own.noting("by_stage", source=_source(matching))
    return verdicts


def _source(matching: Matching) -> str:
    return "the stage positions" if matching.stage and matching.stage.is_given else "the grid of the tiles' names"


def _canvas(verdicts: list[Verdict], sizes: dict[int, Size]) -> tuple[Transform, Size]:
    """The smallest canvas that holds the tiles, a whole number of pixels away from the middle one."""
    outlines = []
    for index, verdict in enumerate(verdicts):
        if (mapping := verdict.transform or verdict.best_guess) is not None:
            outlines.append(Piece(index, sizes[index], mapping).outline)
    low, high = np.concatenate(outlines).min(0).round(), np.concatenate(outlines).max(0).round()
    width, height = (high - low + 1).astype(int).tolist()
    check_size((width, height), tiled=True)
    return Transform.translation(*(0 - low)), (width, height)


def _require_one_layer(places: dict[int, Matrix], matching: Matching) -> None:
    """Refuse tiles that lie on each other, since blending them would mix their channels or planes."""
    sizes, names = matching.survey.sizes, matching.survey.tiles.names
    twins = [
        pair
        for pair, backward, _ in overlapping(places, sizes)
        if np.abs(project(backward, own := corners(sizes[pair[0]])) - own).max() < SAME_PLACE * max(sizes[pair[0]])
    ]
    if 2 * len({index for pair in twins for index in pair}) > len(places):
        raise InputError(
            f"most tiles lie at the same place as another, as {names[twins[0][0]]} and {names[twins[0][1]]} do; "
            "if they are channels, planes or time points, stitch one of those, and give the others to congeal apply"
        )


def _no_seams(matching: Matching) -> str:
    if matching.ambiguous:
        return "the tiles show a repeating pattern, so they fit together in several ways; choose a --channel without it"
    freer = "; if they are rotated, or are hand-held photos, give --transform homography"
    return (
        "no two of the tiles match: they must overlap by about 5% of their side and 20 pixels, and show structure there"
        + freer * (matching.family != "homography")
    )


def _angle(matching: Matching) -> float | None:
    """The median direction of the seams that run along a grid, relative to the nearest axis."""
    if matching.stage is None:
        return None
    steps = np.array([seam.link.motion.transform.shift for seam in matching.layout.seams])
    return float(np.median((np.degrees(np.arctan2(steps[:, 1], steps[:, 0])) + 45) % 90 - 45))
