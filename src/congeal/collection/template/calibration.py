"""From a congealed sample to an estimator: its templates and its thresholds."""

from dataclasses import replace

import numpy as np

from congeal.collection.features.gradients import GRADIENTS
from congeal.collection.features.thumbnails import Thumbnails
from congeal.collection.template.congealing import OUTLIER, Congealed, refine_jointly
from congeal.collection.template.estimator import TemplateEstimator, Thresholds
from congeal.collection.template.examples import Examples
from congeal.collection.template.matching import average, match_with_others
from congeal.collection.template.symmetry import decoys, symmetry_step
from congeal.collection.template.variants import FEWEST_MEMBERS, Variants
from congeal.collection.template.view import FeatureView, Template
from congeal.geometry.arrays import Mask, Matrix
from congeal.geometry.units import distance

_TIED = 0.02  # A median margin under this means that other poses fit as well: the subject may be symmetric.
_QUICK_SHARE = 0.75  # Of the median quick score. A higher value rejects more rough poses, and more good ones.
_OUTLINE_SCORE = 0.85
STIFF_SCORE = 0.95  # Views of one rigid subject match better than this.
_DEFORMABLE_SIDE = 20  # Pixels. At this size an animal's head overlaps the template's even in another posture.
_OUTLINE_GAP = 0.008  # Units. If detail moves the median pose further from the outline's, the outline decides.


def calibrate(found: Congealed, thumbnails: Thumbnails, *, deformable: bool) -> tuple[TemplateEstimator, Matrix]:
    """An estimator, and the poses that it would give the sample. `deformable` is for subjects such as animals."""
    kept, symmetry = accepted(found), symmetry_of(found)
    poses, weights = found.poses, kept.astype(float)
    view = FeatureView(GRADIENTS, GRADIENTS.coarse_side, found.fine.view.reach)
    deforms = deformable and np.median(found.scores) < STIFF_SCORE
    rough = replace(view, side=_DEFORMABLE_SIDE) if deforms else view
    outlined, maps, _ = refine_jointly(rough, thumbnails, poses, weights, iterations=2 * GRADIENTS.iterations)
    outline = None
    shared = np.median(match_with_others(maps, weights)[kept]) > _OUTLINE_SCORE
    if shared and np.median(distance(outlined, poses)[kept]) > _OUTLINE_GAP * view.reach:
        poses, outline = outlined, Template(rough, average(rough.extract(thumbnails, outlined), weights))

    maps = view.extract(thumbnails, poses)
    quick = Template(view, average(maps, weights))
    scores = found.scores[kept]
    wrong = scores * (1 - found.margins[kept]) if symmetry is None else scores * 0
    thresholds = Thresholds(
        least_score=found.least_score,
        least_margin=_least_margin(found),
        trusted_score=max(float(np.quantile(scores, 0.1)), float(np.quantile(wrong, 0.95))),
        least_quick_score=_QUICK_SHARE * float(np.median(match_with_others(maps, weights)[kept])),
    )
    # Variants would accept wrong subjects if the features are gradients, or if a similar kind is known.
    varied = (
        found.fine.view.features is not GRADIENTS and found.outlier_share == OUTLIER and kept.sum() >= FEWEST_MEMBERS
    )
    variants = Variants.of(found.coarse_maps[kept], found.fine_maps[kept]) if varied else None
    wrong_poses = decoys(quick.maps) if symmetry is None else quick.maps[:0]
    examples = Examples.of(thumbnails[kept].each, poses[kept])
    templates = found.coarse, found.fine, outline, quick
    return TemplateEstimator(*templates, wrong_poses, thresholds, symmetry, variants, examples=examples), poses


def symmetry_of(found: Congealed) -> float | None:
    """The degrees between poses that fit equally: 0 if every angle does, and None if only one does."""
    tied = found.members.any() and np.median(found.margins[found.members]) < _TIED
    return symmetry_step(found.fine) if tied else None


def _least_margin(found: Congealed) -> float:
    if not found.members.any() or symmetry_of(found) is not None:
        return 0.0
    return float((0.2 * np.median(found.margins[found.members])).clip(0.005, 0.03))


def accepted(found: Congealed) -> Mask:
    """Which images (N,) are of the collection's kind, and fit it in one way only."""
    return found.members & (found.margins >= _least_margin(found))
