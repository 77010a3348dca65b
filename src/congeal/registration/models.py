"""Transform models. Each knows its parameters, and how they are fitted to a pair, a sequence and a slide's tiles."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar, Protocol, get_args

from congeal.errors import require_choice
from congeal.geometry.arrays import Size
from congeal.geometry.families import Family, TransformChoice
from congeal.geometry.mapping import Mapping
from congeal.hints import Hints, check_stiffness
from congeal.image.pyramid import Pyramid
from congeal.parallel import ParallelMap
from congeal.progress import Progress
from congeal.registration.error.estimate import with_error
from congeal.registration.pair.nonrigid import register_nonrigid
from congeal.registration.pair.retries import register_matrix
from congeal.registration.problem import Pair
from congeal.registration.refine.level import MOST_SPANS
from congeal.registration.refine.shifts import Shifts
from congeal.registration.sequence.nonrigid import deform_sequence
from congeal.registration.sequence.solver import Prepared, register_sequence
from congeal.registration.sequence.tracking import Outcome
from congeal.registration.tiles import TileFit, matrix_through_tiles, spline_through_tiles
from congeal.verdict import Verdict


class TransformModel(Protocol):
    """What the pipeline needs of a kind of transform."""

    deforms: ClassVar[bool]  # Whether it does more than a matrix can.
    tiles: ClassVar[int]  # How many of a square slide's tiles it needs on each level.

    @property
    def family(self) -> Family:
        """The family of the matrices that first match a sequence's frames with each other."""

    @property
    def can_turn(self) -> bool:
        """Whether it can rotate an image."""

    @property
    def can_zoom(self) -> bool:
        """Whether it can change an image's scale."""

    def reduced(self, step: int) -> TransformModel:
        """This model, adapted to images that are reduced `step` times."""

    def fit_pair(self, reference: Pyramid, moving: Pyramid, hints: Hints) -> Verdict:
        """The map from the moving image's pixels to the reference's, or why there is none."""

    def fit_sequence(self, sequence: Prepared, progress: Progress, parallel_map: ParallelMap) -> list[Outcome]:
        """The map of each frame, or why it has none."""

    def fit_tiles(self, mapping: Mapping, shifts: Shifts, size: Size) -> TileFit:
        """A mapping that also follows the shifts that are left at a slide's tiles."""


@dataclass(frozen=True)
class MatrixModel:
    family: Family

    deforms: ClassVar[bool] = False
    tiles: ClassVar[int] = 100

    @property
    def can_turn(self) -> bool:
        return self.family != "translation"

    @property
    def can_zoom(self) -> bool:
        return self.family not in ("translation", "rigid")

    def reduced(self, step: int) -> MatrixModel:
        return self

    def fit_pair(self, reference: Pyramid, moving: Pyramid, hints: Hints) -> Verdict:
        return with_error(register_matrix(Pair(reference, moving, self.family, hints)), reference, moving, self.family)

    def fit_sequence(self, sequence: Prepared, progress: Progress, parallel_map: ParallelMap) -> list[Outcome]:
        return register_sequence(sequence, progress, parallel_map)

    def fit_tiles(self, mapping: Mapping, shifts: Shifts, size: Size) -> TileFit:
        return matrix_through_tiles(self.family, mapping, shifts, size)


@dataclass(frozen=True)
class BSplineModel:
    """A matrix, and then a cubic B-spline. Without a `stiffness` in pixels, cross-validation chooses one."""

    stiffness: float | None

    deforms: ClassVar[bool] = True
    tiles: ClassVar[int] = MOST_SPANS**2
    family: ClassVar[Family] = "translation"  # The B-spline takes up a frame's small rotation and zoom too.
    can_turn: ClassVar[bool] = True
    can_zoom: ClassVar[bool] = True

    def reduced(self, step: int) -> BSplineModel:
        return replace(self, stiffness=self.stiffness and self.stiffness / step)

    def fit_pair(self, reference: Pyramid, moving: Pyramid, hints: Hints) -> Verdict:
        return register_nonrigid(reference, moving, self.stiffness, hints)

    def fit_sequence(self, sequence: Prepared, progress: Progress, parallel_map: ParallelMap) -> list[Outcome]:
        return deform_sequence(sequence, self.stiffness, progress, parallel_map)

    def fit_tiles(self, mapping: Mapping, shifts: Shifts, size: Size) -> TileFit:
        return spline_through_tiles(self.stiffness, mapping, shifts, size)


def model_named(transform: TransformChoice, stiffness: float | None = None) -> TransformModel:
    """The model that a user chose. Raises InputError."""
    require_choice("transform", transform, get_args(TransformChoice))
    check_stiffness(transform, stiffness)
    return BSplineModel(stiffness) if transform == "nonrigid" else MatrixModel(transform)
