"""What an estimator concludes about one image."""

from __future__ import annotations

from dataclasses import dataclass, replace

from congeal.geometry.mapping import Mapping


@dataclass(frozen=True)
class Verdict:
    """What an estimator concluded: a transform, or a `code`, a `reason` and a `remedy` for giving none."""

    score: float
    transform: Mapping | None = None
    code: str | None = None
    reason: str | None = None
    symmetry: float | None = None
    group: int | None = None
    mirrored: bool = False
    remedy: str | None = None
    best_guess: Mapping | None = None  # Of a rejected image. It is not verified.
    note: str | None = None
    shift_z: float | None = None  # Planes, if the motion along Z was asked for.

    @property
    def ok(self) -> bool:
        return self.transform is not None

    @classmethod
    def rejected(
        cls, code: str, reason: str, remedy: str, score: float = 0.0, best_guess: Mapping | None = None
    ) -> Verdict:
        return cls(score, None, code, reason, remedy=remedy, best_guess=best_guess)

    def noting(self, note: str) -> Verdict:
        """The verdict with one more note."""
        return replace(self, note=note if self.note is None else f"{self.note}; {note}")

    def then(self, motion: Mapping) -> Verdict:
        """The same verdict, with `motion` applied after its transform or its best guess."""
        transform, guess = (None if each is None else motion @ each for each in (self.transform, self.best_guess))
        return replace(self, transform=transform, best_guess=guess)


BLANK = Verdict.rejected("blank", "the image is blank", "check the exposure, and that no mask hides the subject")
