"""The user's limit on the motion from one frame to the next."""

from dataclasses import replace

import numpy as np

from congeal.geometry.arrays import Size
from congeal.geometry.mapping import Mapping
from congeal.geometry.transform import centre, global_part
from congeal.geometry.volume_transform import VolumeTransform
from congeal.hints import TOLERANCE
from congeal.registration.sequence.tracking import Outcome
from congeal.verdict import Verdict


def step_between(first: Mapping, second: Mapping, size: Size) -> float:
    """How far apart two maps put the centre of a frame."""
    if isinstance(first, VolumeTransform) and isinstance(second, VolumeTransform):
        return float(np.linalg.norm(first.apply(first.source.middle) - second.apply(first.source.middle)))
    return float(np.linalg.norm(np.subtract(*(global_part(each).apply(centre(size)) for each in (first, second)))))


def within_steps(outcomes: list[Outcome], anchor: int | None, most: float | None) -> list[Outcome]:
    """Reject the frames that lie further from the last accepted one than steps of `most` pixels can lead."""
    if most is None:
        return outcomes
    outcomes, start = list(outcomes), anchor or 0
    for order in range(start, len(outcomes)), range(start, -1, -1):
        last = None
        for index in order:
            if (mapping := (own := outcomes[index]).verdict.transform) is None:
                continue
            if last is None or step_between(last[1], mapping, own.size) <= most * abs(index - last[0]) + TOLERANCE:
                last = index, mapping
            else:
                reason, remedy = "it fits only with a larger step than was allowed", "raise --max-step, or leave it out"
                verdict = Verdict.rejected("out_of_range", reason, remedy, own.verdict.score, mapping)
                outcomes[index] = replace(own, verdict=verdict)
    return outcomes
