"""The one runner. It claims the output folder, skips what is done, shares out the rest, and keeps the journal.

A command supplies a `Job`, which turns one input into its records and files.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import cv2

from congeal.errors import ImageError
from congeal.io.atomic import write_whole
from congeal.io.listing import STATE_FOLDER, Source
from congeal.io.results.journal import Checksum, Entry, stamp_of
from congeal.io.results.layout import MODEL
from congeal.io.results.records import Record
from congeal.parallel import Item, ParallelMap, Result, in_parallel, limited_to, worker_count
from congeal.progress import SILENT, Progress
from congeal.runs.cluster import connected
from congeal.runs.fields import from_plan, to_plan, with_fields
from congeal.runs.folder import CHECKPOINT, RunFolder, claim
from congeal.runs.processes import ProcessPool, process_pool
from congeal.runs.sharing import shared

_PLAN = f"{STATE_FOLDER}/plan.json"
Model = TypeVar("Model")


@dataclass(frozen=True)
class RunOptions:
    """Where and on what a run works. None of this changes its results."""

    out: Path
    progress: Progress = SILENT
    overwrite: bool = False
    workers: int | None = None
    scheduler: str | None = None  # The address of a Dask scheduler.


class Outputs(NamedTuple):
    """What one input produced."""

    records: list[Record]
    files: dict[str, Checksum]


class Job:
    """A command's work on its inputs. Threads share it, and it is pickled for workers in other processes."""

    task = "Working"  # For the progress bar.
    batch = 1  # The most inputs that a worker takes at once.

    def stamp(self, source: Source) -> str:
        """Text that changes when the input does."""
        return stamp_of(source.path)

    def process(self, source: Source) -> Outputs:
        """Write one input's files. An ImageError becomes that input's record, and the run goes on."""
        raise NotImplementedError

    def process_batch(self, sources: Sequence[Source]) -> Iterator[Outputs]:
        """Write several inputs' files, in order. A job overrides this if they share work."""
        return (or_error(self.process, source) for source in sources)


def or_error(process: Callable[[Source], Outputs], source: Source) -> Outputs:
    """The outputs of an input, or the record of the ImageError that it raised."""
    try:
        return process(source)
    except ImageError as error:
        return Outputs([Record.failed(source.name, error)], {})
    except (MemoryError, cv2.error) as error:
        if isinstance(error, cv2.error) and error.code != cv2.Error.StsNoMem:
            raise
        too_large = ImageError("there is not enough memory for it; try --workers 1, or shrink it", "too_large")
        return Outputs([Record.failed(source.name, too_large)], {})


class Runner:
    """A run in progress. Get one from `start_run`."""

    def __init__(self, folder: RunFolder, progress: Progress, first_input: Path, cluster: ParallelMap | None) -> None:
        self.folder, self.progress = folder, progress
        self._input, self._cluster = first_input, cluster
        self._pool: ProcessPool | None = None

    def process(self, job: Job, sources: Sequence[Source], workers: int | None = None) -> None:
        """Do every input whose outputs the folder lacks, on at most `workers` threads."""
        pending = [source for source in sources if not self.folder.is_done(source.name, job.stamp(source))]
        size = max(1, min(job.batch, len(pending) // (4 * worker_count())))
        batches = [pending[start : start + size] for start in range(0, len(pending), size)]
        self.progress.begin(job.task, len(pending))
        for entries in self.map(
            partial(_entries, job, self.folder.path.absolute()), batches, 1 if len(batches) == 1 else workers
        ):
            for entry in entries:
                self.folder.add(entry)
            self.progress.advance(len(entries))

    def map(
        self, work: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None
    ) -> Iterator[Result]:
        """A `ParallelMap` on the cluster, on worker processes or on threads."""
        remote: Callable[[Callable[[Item], Result], Iterable[Item]], Iterator[Result]]
        if self._cluster is not None:
            remote = self._cluster
        elif self._pool is not None and (workers or worker_count()) >= worker_count():
            remote = self._pool.map
        else:
            yield from in_parallel(work, items, workers)
            return
        with shared(work, self.folder.path / STATE_FOLDER, self._input) as small:
            yield from remote(small, items)

    @contextmanager
    def using_processes(self, preload: str, *, worthwhile: bool) -> Iterator[None]:
        """Within the block, work on this machine goes to processes, which import the module `preload`."""
        wanted = worthwhile and self._cluster is None and worker_count() > 1
        try:
            with process_pool(preload) if wanted else nullcontext() as self._pool:
                yield
        finally:
            self._pool = None

    def begin_with_plan(self, sources: Sequence[Source], plan: Callable[[], list[Record]]) -> list[Record]:
        """Begin a run in which every record depends on all inputs, so that `plan` must find them before any is written.

        An interrupted run reuses its plan. If any input has changed, the run starts again.
        """
        folder, stamps = self.folder, [joint_stamp(source, len(sources)) for source in sources]
        names, path = [source.name for source in sources], self.folder.path / _PLAN
        identity = hashlib.sha256(json.dumps([folder.settings, names, stamps]).encode()).hexdigest()
        if folder.resumes and all(map(folder.is_done, names, stamps)):
            folder.begin()
            return [record for entry in filter(None, map(folder.entry, names)) for record in entry.records]
        if folder.resumes and path.exists() and (stored := json.loads(path.read_bytes()))["identity"] == identity:
            folder.begin()
            return [from_plan(each, folder.path) for each in stored["records"]]
        folder.require_earlier_inputs()
        records = plan()
        folder.require_earlier_inputs({record.file for record in records if record.status == "error"})
        folder.begin(afresh=True)
        write_whole(path, json.dumps({"identity": identity, "records": list(map(to_plan, records))}).encode())
        return records

    def begin_with_model(
        self,
        learn: Callable[[], Model],
        save: Callable[[Model, Path], None],
        load: Callable[[Path], Model],
        *,
        of_inputs: bool = False,
    ) -> Model:
        """Begin a run that learns a model. One that is carried on loads it, unless it is damaged or out of date."""
        folder = self.folder
        if folder.has_model(of_inputs=of_inputs):
            model = load(folder.path / MODEL)
            folder.begin()
            return model
        folder.reserve(MODEL)
        folder.require_earlier_inputs()
        model = learn()
        folder.begin(afresh=True)
        save(model, folder.path / MODEL)
        (folder.path / CHECKPOINT).unlink(missing_ok=True)
        return model

    def add_once(self, name: str, stamp: str, write: Callable[[], dict[str, Checksum]]) -> None:
        """Write files that belong to no one input, unless the folder has them. No input's name starts with a slash."""
        if not self.folder.is_done(f"/{name}", stamp):
            self.folder.add(Entry(f"/{name}", stamp, [], write()))

    def finish(self, sources: Sequence[Source], *, keep_absent: bool = True) -> None:
        """Write the run's tables. The command's report comes after that."""
        self.progress.begin("Writing the report", 1)
        self.folder.finish([source.name for source in sources], keep_absent=keep_absent)
        (self.folder.path / _PLAN).unlink(missing_ok=True)


@contextmanager
def start_run(
    options: RunOptions,
    command: str,
    settings: dict[str, Any],
    inputs: Iterable[Path | None],
    sources: Sequence[Source],
    *,
    extensible: bool = False,
) -> Iterator[Runner]:
    """Claim the output folder for a command that writes outputs for `sources`, and also reads `inputs`.

    It resumes a run with the same `settings`. If `extensible`, it also replaces a run on some of the same sources.
    """
    given = [path for path in inputs if path is not None]
    with (
        limited_to(options.workers),
        nullcontext() if options.scheduler is None else connected(options.scheduler) as cluster,
        claim(
            options.out, command, settings, given, sources, overwrite=options.overwrite, extensible=extensible
        ) as folder,
    ):
        yield Runner(folder, options.progress, given[0], cluster)


def joint_stamp(source: Source, count: int) -> str:
    """The stamp of one of `count` inputs that are planned together."""
    return f"{stamp_of(source.path)} of {count}"


def _entries(job: Job, out: Path, sources: Sequence[Source]) -> list[Entry]:
    stamps = [job.stamp(source) for source in sources]  # Before reading, so that a change during the run is noticed.
    outputs = (with_fields(out, *each) for each in job.process_batch(sources))
    return [Entry(source.name, stamp, *each) for source, stamp, each in zip(sources, stamps, outputs, strict=True)]
