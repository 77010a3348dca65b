"""The `run.json` of an earlier release, in the current format. No other code knows that older formats exist."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from congeal.io.listing import STATE_FOLDER, walk

# Formats 1 and 2 left these flags out, or stored them as null, when they were not set.
_FLAGS = {
    "apply": ("strip_metadata", "inverse", "labels", "displacements", "by_order", "strain"),
    "register": ("strip_metadata", "z_drift", "merge", "transforms_only", "planar"),
}


def migrated(run: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A setting that is still missing afterwards was not set, and counts as null."""
    settings = dict(run.get("settings", {}))
    flags = _FLAGS.get(run.get("command", ""), ()) if "from" not in settings else ()
    settings |= {name: False for name in flags or ["strip_metadata"] if settings.get(name) is None}
    settings["keep_location"] = False
    if settings.get("fill") == 0:  # It was the default, and gave way to a no-data value.
        settings["fill"] = "auto"
    found = dict(run.get("found", {}))
    if "reference" in found and "size" not in found:
        found["size"] = _canvas(folder) or found["reference"]["size"]
    return (
        run
        | {"settings": settings, "found": found}
        | ({"begun": _begun(settings, folder)} if run.get("counts") is None else {})
    )


def _canvas(folder: Path) -> list[int] | None:
    """The first release stored the size of a pair's canvas only in the records."""
    with suppress(OSError, ValueError), (folder / "transforms.jsonl").open("rb") as lines:
        return next((record["size"] for record in map(json.loads, lines) if "size" in record), None)
    return None


def _begun(settings: dict[str, Any], folder: Path) -> list[str]:
    """An unfinished run's inputs were listed in a file of their own, and before that nowhere."""
    if (listed := folder / STATE_FOLDER / "begun.json").exists():
        return json.loads(listed.read_bytes())
    given = Path(str(settings.get("input")))
    return list(walk(given)) if given.is_dir() else [given.name]
