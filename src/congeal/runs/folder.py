"""An output folder: who may write to it, what is done already, and what may be removed."""

from __future__ import annotations

import json
import math
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from congeal.errors import InputError, RunError
from congeal.io.atomic import remove
from congeal.io.formats.table import is_zarr
from congeal.io.listing import STATE_FOLDER, Source, identity
from congeal.io.models import is_model
from congeal.io.results import layout as results
from congeal.io.results.journal import FLUSHED_BYTES, Checksum, Entry, Journal, stamp_of
from congeal.io.results.records import Record
from congeal.runs import protection

CHECKPOINT = f"{STATE_FOLDER}/fit"

_UNFLUSHED_SECONDS = 120  # A power cut can spoil what was written this long before it, whatever its size.
_SUMMARIES = (results.RECORDS, results.TABLE, results.REPORT)


class RunFolder:
    """A claimed output folder. Nothing in it changes before `begin`, so a run that fails early loses nothing."""

    def __init__(
        self,
        path: Path,
        command: str,
        settings: dict[str, Any],
        inputs: Sequence[Path],
        sources: Sequence[Source],
        journal: Journal,
        resumes: bool,
    ) -> None:
        self.path = path
        self.command = command
        self.settings = settings
        self.resumes = resumes
        self.found: dict[str, Any] = (results.read_run(path) or {}).get("found", {}) if resumes else {}
        self._inputs, self._sources = {identity(each) for each in inputs} - {None}, sources
        self._journal = journal

    def begin(self, *, afresh: bool = False) -> None:
        """Remove what an earlier run left, unless this one carries it on."""
        earlier = results.read_run(self.path) or {}
        if afresh or not self.resumes:
            for name in self._journal:
                self._remove(self._outputs(name))
                self._remove_empty(
                    f"{folder}/{name}" for folder in (results.FIELDS, results.DISPLACEMENTS, results.STRAIN)
                )
                if earlier.get("command") == "find":
                    self._remove_empty(f"{folder}/{name}" for folder in protection.IMAGE_FOLDERS)
            self._journal.clear()
            self._remove([results.MODEL] if _has_learned(earlier) else [])
        self._remove([*_SUMMARIES, *([results.REGIONS] if _has_regions(earlier) else [])])
        results.write_run(
            self.path, self.command, self.settings, self.found, None, [each.name for each in self._sources]
        )

    def require_earlier_inputs(self, unreadable: Collection[str] = (), shared: str | None = None) -> None:
        """Before a resumed run starts afresh: refuse if that would remove an output that cannot be made again.

        `shared` names an output that holds every aligned input, and is written again whenever one of them changes.
        """
        if not self.resumes:
            return
        present = {source.name for source in self._sources if identity(source.path)}.difference(unreadable)
        inputs = (name for name in self._journal if name and not name.startswith("/"))
        has_shared = shared is not None and bool(self._outputs(f"/{shared}"))

        def has_output(name: str) -> bool:
            entry = self._journal.get(name)
            return bool(entry and (has_shared and any(each.ok for each in entry.records) if shared else entry.outputs))

        if gone := next((name for name in inputs if name not in present and has_output(name)), None):
            fault = "can no longer be read" if gone in unreadable else "is no longer among the inputs"
            raise InputError(
                f"{gone} {fault}, and starting again would remove its output; "
                "put it back, choose another output folder, or add --overwrite"
            )

    def has_model(self, *, of_inputs: bool) -> bool:
        """Whether the run that this one carries on has left a sound model.

        One that stands for what is usual `of_inputs` holds only while half of those that it has judged are unchanged.
        """
        if not (self.resumes and is_model(self.path / results.MODEL)):
            return False
        if not of_inputs:
            return True
        stamps = {source.name: stamp_of(source.path) for source in self._sources}
        unchanged = [stamps.get(name) == entry.stamp for name in self._journal if (entry := self._journal.get(name))]
        return 2 * sum(unchanged) >= len(unchanged)

    def reserve(self, name: str) -> None:
        """Refuse to write a model, a mosaic or a table of regions over a file of that name that no run made."""
        earlier = results.read_run(self.path) or {}
        ours = _has_learned(earlier) if name == results.MODEL else _has_regions(earlier)
        if name.startswith(results.MOSAIC):
            unfinished = earlier.get("counts", 0) is None and earlier["found"].get("mosaic") == name
            ours = unfinished or name in self._outputs(f"/{results.MOSAIC}")
        if not ours:
            _refuse_to_replace(self.path, [name])

    def is_done(self, name: str, stamp: str) -> bool:
        """Whether that input is unchanged and its outputs are whole. Errors are always tried again."""
        entry = self._journal.get(name)
        if entry is None or entry.stamp != stamp or any(record.status == "error" for record in entry.records):
            return False
        return all(self._is_whole(*output) for output in entry.outputs.items())

    def entry(self, name: str) -> Entry | None:
        return self._journal.get(name)

    def add(self, entry: Entry) -> None:
        earlier = self._journal.get(entry.name)
        if earlier and earlier.outputs and any(record.status == "error" for record in entry.records):
            # The input is gone or damaged, so that output may be the only good copy.
            entry = replace(
                entry, records=[each.noting("output_kept") for each in entry.records], outputs=earlier.outputs
            )
        self._remove(self._outputs(entry.name) - entry.outputs.keys())
        self._journal.add(entry)

    def finish(self, names: Sequence[str], *, keep_absent: bool = True) -> None:
        """Write the records of `names`, then those of aligned inputs that have since been taken away."""
        present = set(names)
        absent = [name for name in self._journal if name not in present] if keep_absent else []

        def records() -> Iterator[Record]:
            for name in [*names, *absent]:
                if (entry := self._journal.get(name)) and (name in present or entry.outputs):
                    yield from (
                        entry.records
                        if name in present
                        else (replace(r, note=None).noting("input_gone") for r in entry.records)
                    )

        counts = results.write_records(self.path, records())
        results.write_run(self.path, self.command, self.settings, self.found, counts)

    def _is_whole(self, name: str, checksum: Checksum) -> bool:
        """A field is small and no viewer shows damage to it, so it is always checked."""
        unflushed = _UNFLUSHED_SECONDS if checksum.size < FLUSHED_BYTES else 0
        since = -math.inf if name.startswith(f"{results.FIELDS}/") else self._journal.last_written - unflushed
        return checksum.holds(self.path / name, since=since)

    def _outputs(self, name: str) -> set[str]:
        entry = self._journal.get(name)
        return set() if entry is None else set(entry.outputs)

    def _remove(self, names: Iterable[str]) -> None:
        for name in names:
            if protection.is_inside(name) and identity(self.path / name) not in self._inputs:
                if is_zarr(path := self.path / name):
                    remove(path)
                else:
                    path.unlink(missing_ok=True)

    def _remove_empty(self, folders: Iterable[str]) -> None:
        for name in filter(protection.is_inside, folders):
            with suppress(OSError):
                (self.path / name).rmdir()


@contextmanager
def claim(
    path: Path,
    command: str,
    settings: dict[str, Any],
    inputs: Sequence[Path],
    sources: Sequence[Source],
    *,
    overwrite: bool,
    extensible: bool,
) -> Iterator[RunFolder]:
    """Lock `path` for a run on `sources` that also reads `inputs`. Raises InputError if that could lose anything."""
    protection.require_inputs_outside(path, inputs)
    settings = results.parse_json(json.dumps(settings, default=str))
    state = path / STATE_FOLDER
    with ExitStack() as stack:
        try:
            renamed = extensible and _holds_some_of(path, sources)
            resumes = not overwrite and _carries_on(path, command, settings, ["input"] if renamed else [])
            if results.read_run(path) is None:
                _refuse_to_replace(path, [results.RUN, *_SUMMARIES, *protection.IMAGE_FOLDERS])
            new = [folder for folder in (path, state) if not folder.exists()]
            state.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(state / "lock", timeout=0))
            stack.callback((journal := Journal(state / "journal.jsonl", path)).close)
            protection.require_own_images(path, inputs, sources, journal)
        except Timeout as error:
            raise RunError(f"another congeal is writing to {path}; wait for it, or choose another folder") from error
        except OSError as error:
            raise InputError(f"cannot write to {path}: {error.strerror}; choose another output folder") from error
        try:
            yield RunFolder(path, command, settings, inputs, sources, journal, resumes)
        except BaseException as error:
            resumable = (path / CHECKPOINT).exists() and not isinstance(error, InputError)
            if state in new and not (resumable or (path / results.RUN).exists()):
                stack.close()
                shutil.rmtree(state, ignore_errors=True)
                with suppress(OSError):
                    new[0].rmdir()
            raise


def _carries_on(path: Path, command: str, settings: dict[str, Any], free: list[str]) -> bool:
    """Whether `path` holds this same run. Raises if it holds another, unless only the `free` settings differ."""
    run = results.read_run(path)
    if run is None:
        if path.exists() and any(not item.name.startswith(".") for item in path.iterdir()):
            raise InputError(f"{path} holds files that congeal did not make; choose another folder, or add --overwrite")
        return False
    before = run.get("settings", {}) | {"command": run.get("command")}
    now = {"command": command} | settings
    changed = [name for name in now | before if before.get(name) != now.get(name)]
    if fixed := [name for name in changed if name not in free]:
        keep = f" (and --model {path / results.MODEL}, to keep its pose)" if _has_learned(run) else ""
        raise InputError(
            f"{path} holds a run with another {fixed[0].replace('_', '-')} setting; "
            f"choose another folder, or add --overwrite{keep}"
        )
    return not changed


def _holds_some_of(path: Path, sources: Sequence[Source]) -> bool:
    """Whether `path` holds a finished run whose inputs are all among `sources`, by whatever names."""
    run = results.read_run(path)
    if run is None or run["counts"] is None or run["settings"].get("input") in (None, str(sources[0].root.resolve())):
        return False
    present, root = {identity(source.path) for source in sources} - {None}, Path(run["settings"]["input"])
    return all(identity(root / record.file) in present for record in results.read_records(path))


def _has_learned(run: dict[str, Any]) -> bool:
    return run.get("command") in ("align", "inspect") and run["settings"]["model"] is None


def _has_regions(run: dict[str, Any]) -> bool:
    return run.get("command") in ("compare", "inspect")


def _refuse_to_replace(path: Path, names: Iterable[str]) -> None:
    for name in names:
        if (path / name).is_file() or any((path / name).glob("*")):
            raise protection.not_ours(path / name)
