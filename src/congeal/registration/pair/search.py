"""The candidates for one pair, and the choice among them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import combinations, starmap

from congeal.geometry.arrays import Matrix, Size
from congeal.geometry.transform import Transform, centre
from congeal.image.pyramid import is_featureless
from congeal.notes import OtherMotion
from congeal.registration.descriptions import LEARNED
from congeal.registration.pair.blobs import by_blobs
from congeal.registration.pair.candidates import Candidate, evaluate, finished
from congeal.registration.pair.sensors import by_edges, fits_edges_better
from congeal.registration.problem import Pair
from congeal.registration.propose import sources as proposals
from congeal.registration.propose.sources import Proposal, Source
from congeal.registration.refine.matrix import Fit, gap, start
from congeal.registration.verify.gate import judge
from congeal.registration.verify.reasons import rejection
from congeal.registration.verify.rivals import preference, share_within
from congeal.verdict import Verdict

_DECISIVE = 0.55  # If a transform explains this share of the smaller image, no other can be better.
_WHOLE = 0.9  # If this share of the overlap agrees, there is no second motion.
_LARGE = 0.4  # One that explains this much is enough if it is clear, or if two proposals end in it.
_FLAWLESS = 0.95  # No wrong repeat of a real pattern scores this.
_RIVAL = 0.6  # A transform with less than this share of the best merit fits a small part at most.
_ONE_SENSOR = 0.8  # The correlation that the best cells of two images from one sensor reach.
_AGAINST = "ambiguous", "camera_marks"
_SURROUNDED = 0.8  # A background lies around this share of what moves in front of it.
_ACROSS_SENSORS: dict[Source, Callable[[Pair, Iterable[Matrix]], Candidate | None]] = {
    proposals.by_orientations: by_edges,
    proposals.by_network: partial(by_edges, description=LEARNED),
    proposals.by_information: by_blobs,
}


class PairSearch:
    """Tries sources of proposals until the pair is settled."""

    def __init__(self, pair: Pair) -> None:
        self.pair = pair
        self.candidates: list[Candidate] = []
        self.answer: Candidate | None = None  # After a run that ended ok.
        self._starts: list[tuple[Fit, Candidate]] = []  # Guesses that led to an answer. Correlation often repeats them.
        self._guided = False
        self._confirmed = False  # Edges all over the images agree with what the intensities found.

    def run(self, sources: Sequence[Source], guesses: Iterable[Proposal] = ()) -> Verdict:
        reference, moving = self.pair.reference, self.pair.moving
        self._consider(guesses)
        for source in sources:
            if self.pair.family == "translation" and source not in proposals.FOR_SHIFTS:
                continue
            # On bricks or tiles, a small rotation can lead correlation to a neighbouring repeat that fits well.
            if self._is_settled() and not (source is proposals.by_keypoints and self._needs_another_source()):
                break
            if source not in proposals.PLAIN and self._is_explained():
                break
            # Pure noise can match only if the reference is noise too, and then the plain sources find the match.
            worthwhile = proposals.PLAIN if reference.cached(is_featureless) else proposals.QUICK
            if source not in worthwhile and not self._found() and moving.cached(is_featureless):
                return rejection("blank")
            if source in _ACROSS_SENSORS:
                self._consider_edges(_ACROSS_SENSORS[source](self.pair, (each.backward for each in source(self.pair))))
            else:
                self._consider(source(self.pair))
        if proposals.by_orientations in sources and not self._confirmed:
            self._check_by_edges()
        return self._verdict()

    def _consider(self, proposed: Iterable[Proposal]) -> None:
        pair = self.pair
        for proposal in proposed:
            fit = start(pair.reference, pair.moving, proposal.backward, pair.family, proposal.within)
            if fit is None:
                continue
            known = [(each.fit, each) for each in self.candidates if each.evidence.clear and not each.fault]
            candidate = next((each for place, each in known + self._starts if pair.same(place, fit)), None)
            candidate = candidate or evaluate(pair, fit, unique=proposal.unique)
            self._starts += [(fit, candidate)] * (proposal.unique and not candidate.fault)
            self._guided |= proposal.unique and candidate.evidence.verified
            self.candidates.append(candidate)
            if not candidate.fault and candidate.evidence.share > _WHOLE and candidate.explained > _DECISIVE:
                return

    def _consider_edges(self, edges: Candidate | None) -> None:
        """Try a candidate that did not use the intensities on those too."""
        if edges is None:
            return
        before = len(self.candidates)
        self._consider([Proposal(edges.fit.backward, 2**edges.fit.index)])
        alike = [each for each in self.candidates if self.pair.same(each.fit, edges.fit)]
        if not edges.evidence.significant:  # The best of so many poses matches somewhat by chance.
            self.candidates[before:] = [each for each in self.candidates[before:] if each.evidence.clear] or [edges]
        elif edges.evidence.verified and not any(self._stands(each, edges) for each in alike):
            self._replace_by(edges)
        elif not edges.fault and edges.explained > _DECISIVE:
            self._confirmed |= any(not each.fault for each in alike)

    def _check_by_edges(self) -> None:
        """Intensities that correlate only weakly may have led a fit astray."""
        best = max(self._found(), key=lambda each: each.merit, default=None)
        if best is None or best.fault or best.by_edges or _is_strong(best):
            return
        edges = by_edges(self.pair, [best.fit.backward])
        if edges is not None and not edges.fault and not self._stands(best, edges):
            self._replace_by(edges)

    def _stands(self, own: Candidate, edges: Candidate) -> bool:
        """Whether what the intensities say is kept: they are more exact, and they find repeats and marks."""
        if own.fault:
            return own.fault in _AGAINST or _is_strong(own) or (own.evidence.only_rows and not own.by_edges)
        if not own.evidence.clear and edges.claim.errors and gap(edges.fit, own.fit) > edges.claim.errors.rms:
            return False
        return _is_strong(own) or not fits_edges_better(self.pair, edges.fit, own.fit)

    def _replace_by(self, edges: Candidate) -> None:
        self.candidates = [edges, *(each for each in self.candidates if not self.pair.same(each.fit, edges.fit))]

    def _found(self) -> list[Candidate]:
        """The verified candidates. Those outside the user's limits count only if there is no other."""
        found = [candidate for candidate in self.candidates if candidate.evidence.verified]
        found = [candidate for candidate in found if candidate.fault != "camera_marks"]
        return [candidate for candidate in found if self.pair.allows(candidate.fit)] or found

    def _is_settled(self) -> bool:
        """Whether a large match ends the search. A small one may be a moving object, so it does not."""
        large = [each for each in self._found() if each.explained > _LARGE and self.pair.allows(each.fit)]
        fits = [candidate.fit for candidate in large]
        return any(each.evidence.clear for each in large) or any(starmap(self.pair.same, combinations(fits, 2)))

    def _is_explained(self) -> bool:
        """Whether a match, allowed or not, covers so much that the slow sources could only find it again."""
        return self._confirmed or any(each.explained > _DECISIVE for each in self._found())

    def _needs_another_source(self) -> bool:
        sure = self.pair.family == "translation" or self._guided
        return not sure and all(candidate.evidence.score < _FLAWLESS for candidate in self._found())

    def _verdict(self) -> Verdict:
        if not (found := self._found()):
            nearest = max(self.candidates, key=lambda each: (each.fault != "no_match", each.merit), default=None)
            if nearest is None or nearest.fault == "no_match":
                return rejection("no_match", 0 if nearest is None else nearest.evidence.score, _guess(nearest))
            return judge(nearest.claim, self.pair.hints)
        best, second_motion = max(found, key=lambda candidate: candidate.merit), None
        others = [each for each in self.candidates if each.evidence.significant and self.pair.allows(each.fit)]
        others.sort(key=lambda candidate: -candidate.merit)
        for other in others:
            if best.fault or self.pair.same(best.fit, other.fit):
                continue
            index = min(best.evidence.index, other.evidence.index)
            outcome = preference(self.pair.reference, self.pair.moving, best.fit, other.fit, index)
            if outcome.separate:
                if second_motion is None:
                    best, second_motion = self._background_first(best, other, outcome.first, outcome.second)
            elif outcome.winner != 0 and other.evidence.verified and other.merit > _RIVAL * best.merit:
                best = other if outcome.winner == 1 else Candidate.of(self.pair, best.fit, best.evidence, rival=True)
        if second_motion is None and others and not others[0].evidence.verified and others[0].merit > best.merit:
            # A small match must not beat a larger one.
            best = best if self.pair.same(best.fit, others[0].fit) else others[0]
        if not (verdict := judge(best.claim, self.pair.hints)).ok:
            return verdict
        self.answer, verdict = best, verdict.with_notes(best.notes)
        return (
            verdict if second_motion is None else with_other_motion(verdict, second_motion.transform, best.claim.size)
        )

    def _background_first(
        self, best: Candidate, other: Candidate, best_places: Matrix, other_places: Matrix
    ) -> tuple[Candidate, Candidate]:
        """Order two real motions: first the one to follow, then the one to report in a note."""
        if _surrounds(other_places, best_places) and other.fault != "ambiguous":
            background = finished(self.pair, other.fit, other.evidence)
            if not background.fault:
                return background, best
        return best, other


def with_other_motion(verdict: Verdict, transform: Transform, size: Size) -> Verdict:
    """The verdict, with a note of the second motion in an image of `size`."""
    local = transform @ Transform.translation(*centre(size))
    x, y = (local.shift - centre(size)).tolist()
    return verdict.noting("other_motion", motion=OtherMotion(x, y, local.angle))


def _is_strong(candidate: Candidate) -> bool:
    """Whether the intensities correspond, as those of one sensor do, even if a part is covered."""
    return candidate.evidence.clear or (candidate.evidence.verified and candidate.evidence.upper > _ONE_SENSOR)


def _surrounds(outer: Matrix, inner: Matrix) -> bool:
    """Whether the convex hull of some places holds most others, and theirs does not hold most of the first."""
    return share_within(outer, inner) >= _SURROUNDED and share_within(inner, outer) < 0.5


def _guess(candidate: Candidate | None) -> Transform | None:
    return candidate.transform if candidate is not None and candidate.evidence.significance > 0 else None
