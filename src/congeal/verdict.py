"""What an estimator concludes about one image."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

from congeal.errors import ImageError
from congeal.geometry.error_map import ErrorMap
from congeal.geometry.fields import PixelSizes
from congeal.geometry.mapping import Mapping
from congeal.notes import Note

Status = Literal["ok", "rejected", "error"]


@dataclass(frozen=True)
class Verdict:
    """A transform, or else a `code` and a `reason` for giving none: the image was rejected, or could not be used."""

    score: float
    transform: Mapping | None = None
    code: str | None = None
    reason: str | None = None
    symmetry: float | None = None
    group: int | None = None
    mirrored: bool = False
    remedy: str | None = None
    best_guess: Mapping | None = None  # Of a rejected image. It is not verified.
    notes: tuple[Note, ...] = ()
    errors: ErrorMap | None = None  # Of the transform. Subjects that differ by nature have no true pose, and none.
    pixel_sizes: PixelSizes | None = None  # Unless all pixels are squares of one size.

    @classmethod
    def rejected(
        cls, code: str, reason: str, remedy: str, score: float = 0.0, best_guess: Mapping | None = None
    ) -> Verdict:
        return cls(score, None, code, reason, remedy=remedy, best_guess=best_guess)

    @classmethod
    def failed(cls, error: ImageError) -> Verdict:
        """For an image that could not be used, such as a damaged file."""
        return cls(0.0, None, error.code, str(error))

    @property
    def ok(self) -> bool:
        return self.transform is not None

    @property
    def status(self) -> Status:
        """The outcome as a word. A rejection has a remedy. An error has none, since its reason says what to do."""
        return "ok" if self.ok else "error" if self.remedy is None else "rejected"

    @property
    def note(self) -> str | None:
        """All notes as one text."""
        return "; ".join(map(str, self.notes)) or None

    def has_note(self, code: str) -> bool:
        return any(note.code == code for note in self.notes)

    def noting(self, code: str, **values: Any) -> Verdict:
        """The verdict with one more note, unless it has one with that code."""
        return self if self.has_note(code) else replace(self, notes=(*self.notes, Note(code, values)))

    def without_note(self, code: str) -> Verdict:
        return replace(self, notes=tuple(note for note in self.notes if note.code != code))

    def with_notes(self, notes: Iterable[Note]) -> Verdict:
        return replace(self, notes=(*self.notes, *notes))

    def then(self, motion: Mapping) -> Verdict:
        """This verdict, with `motion` applied after its transform or its best guess."""
        transform, guess = (None if each is None else motion @ each for each in (self.transform, self.best_guess))
        return replace(self, transform=transform, best_guess=guess, errors=self.errors and self.errors.carried(motion))


BLANK = Verdict.rejected("blank", "the image is blank", "check the exposure, and that no mask hides the subject")
