"""The matrix of a pair that a user asked for. A rejected pair is tried in the other order, and with simpler transforms.

The search takes its cells from the reference only, and a transform with more parameters fails in more ways. Neither
should decide whether a pair is registered.
"""

from collections.abc import Sequence
from dataclasses import replace

from congeal.geometry.families import FAMILIES
from congeal.geometry.mapping import Mapping
from congeal.geometry.transform import global_part
from congeal.registration.pair.matrix import register_pair
from congeal.registration.problem import SAME, Pair
from congeal.registration.propose import sources as proposals
from congeal.registration.propose.sources import Proposal, Source
from congeal.registration.verify.gate import Claim, judge
from congeal.verdict import Verdict

TOO_LITTLE = ("no_match", "partial_match", "imprecise")  # The codes for too little evidence, and none against.


def register_matrix(pair: Pair, sources: Sequence[Source] = proposals.ALL) -> Verdict:
    """The transform from the moving image's pixels to the reference's, or why there is none."""
    pair = replace(pair, simplest=True)
    if (verdict := register_pair(pair, sources)).code not in (*TOO_LITTLE, "ambiguous"):
        return verdict
    if (back := _in_other_order(pair, verdict)).ok:
        return back
    # Do not retry an ambiguous pair with a simpler transform: it would only fail to see the other answers.
    for family in FAMILIES[: FAMILIES.index(pair.family)][::-1] if verdict.code in TOO_LITTLE else ():
        guesses = _guesses(verdict.best_guess and verdict.best_guess.inverse(), pair)
        simpler = register_pair(replace(pair, family=family), proposals.PLAIN, guesses)
        if simpler.ok:
            return simpler.noting("simpler", family=family)
        if simpler.code not in TOO_LITTLE:
            break
    return verdict


def _in_other_order(pair: Pair, verdict: Verdict) -> Verdict:
    swapped = replace(pair, reference=pair.moving, moving=pair.reference)
    back = register_pair(swapped, proposals.PLAIN, _guesses(verdict.best_guess, swapped))
    if back.transform is None or back.has_note("other_motion"):
        return verdict
    return replace(judge(Claim(back.transform.inverse(), pair.moving.size, back.score), pair.hints), notes=back.notes)


def _guesses(backward: Mapping | None, pair: Pair) -> list[Proposal]:
    return [] if backward is None else [Proposal(global_part(backward).matrix, SAME * max(pair.reference.size))]
