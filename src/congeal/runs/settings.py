"""A command's settings as `run.json` stores them. A run is carried on only if all of them are unchanged."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

from congeal.errors import InputError
from congeal.io.formats.table import is_zarr
from congeal.io.listing import Source
from congeal.io.results.journal import stamp_of


def stored(settings: Any) -> dict[str, Any]:
    """Every field of a dataclass and of those within it, so that a new option cannot be forgotten."""
    values: dict[str, Any] = {}
    for field in fields(settings):
        if is_dataclass(value := getattr(settings, field.name)):
            values |= stored(value)
        else:
            values[field.name] = fingerprint(value) if isinstance(value, Path) else value
    return values


def fingerprint(path: Path | None) -> dict[str, str] | None:
    """A file as a setting: a run cannot be carried on once its content has changed."""
    if path is None:
        return None
    if is_zarr(path):
        return {"name": path.name, "stamp": stamp_of(path)}
    try:
        with path.open("rb") as file:
            return {"name": path.name, "sha256": hashlib.file_digest(file, "sha256").hexdigest()}
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def fingerprint_of_all(sources: Sequence[Source]) -> str:
    """Many files as a setting, by their names, sizes and times of change."""
    return hashlib.sha256(json.dumps([(each.name, stamp_of(each.path)) for each in sources]).encode()).hexdigest()
