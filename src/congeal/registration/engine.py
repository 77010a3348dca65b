"""Where a user's choice of transform selects the method, for a pair and for a sequence."""

from congeal.geometry.families import Family, TransformChoice
from congeal.hints import Hints
from congeal.image.pyramid import Pyramid
from congeal.parallel import ParallelMap, in_parallel
from congeal.progress import Progress
from congeal.registration.pair.matrix import register_pair
from congeal.registration.pair.nonrigid import register_nonrigid
from congeal.registration.sequence.nonrigid import bend_sequence
from congeal.registration.sequence.solver import Prepared, register_sequence
from congeal.registration.sequence.tracking import Outcome
from congeal.registration.suggestion import with_suggestion, with_suggestions
from congeal.verdict import Verdict


def register_images(
    reference: Pyramid, moving: Pyramid, transform: TransformChoice, stiffness: float | None, hints: Hints
) -> Verdict:
    """The map from the moving image's pixels to the reference's, or why there is none."""
    if transform == "nonrigid":
        return register_nonrigid(reference, moving, stiffness, hints)
    return with_suggestion(register_pair(reference, moving, transform, hints=hints), reference, moving)


def frame_family(transform: TransformChoice) -> Family:
    """Of a sequence's matrices. A bend takes up a frame's small turn and zoom too."""
    return "translation" if transform == "nonrigid" else transform


def register_frames(
    sequence: Prepared,
    transform: TransformChoice,
    stiffness: float | None,
    progress: Progress,
    parallel_map: ParallelMap = in_parallel,
) -> list[Outcome]:
    """The same for each frame of a sequence."""
    if transform == "nonrigid":
        return bend_sequence(sequence, stiffness, progress, parallel_map)
    return with_suggestions(register_sequence(sequence, progress, parallel_map), sequence)
