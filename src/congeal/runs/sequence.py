"""`congeal register` on a sequence."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from congeal.errors import ImageError, InputError
from congeal.geometry.arrays import Size
from congeal.geometry.mapping import Mapping
from congeal.geometry.transform import Transform
from congeal.io.images.reading import as_picture
from congeal.io.listing import Source
from congeal.io.results.images import ImageWriter, OutputSettings
from congeal.io.results.records import Record
from congeal.io.sequences.formats import open_sequence
from congeal.io.sequences.frames import FrameSink, FrameSource, file_of
from congeal.parallel import workers_for
from congeal.progress import Progress
from congeal.registration.engine import frame_family, register_frames
from congeal.registration.framing import frame
from congeal.registration.sequence.frames import Frames
from congeal.registration.sequence.solver import prepare
from congeal.report.sequence import write_sequence_report
from congeal.report.summary import Summary
from congeal.runs.folder import fingerprint
from congeal.runs.frames import Rejected, noted, placements
from congeal.runs.output import outputs_of, record_of
from congeal.runs.register import RegisterSettings
from congeal.runs.runner import Job, Outputs, Runner, RunOptions, joint_stamp, start_run

_FRAMES_FOR_PROCESSES = 100  # Fewer are done before the processes have started.


@dataclass(frozen=True)
class SequenceCommand:
    """A run's settings, and its two passes: find every frame's motion, then write."""

    settings: RegisterSettings
    reference_frame: int | None
    reference: Path | None
    rejected: Rejected
    output: OutputSettings

    def run(self, path: Path, options: RunOptions) -> Summary:
        """Stabilise the frames in a file or a folder, and write the output folder."""
        if self.reference is not None and self.reference.is_dir():
            raise InputError(f"the reference must be one image, and {self.reference} is a folder")
        with open_sequence(path, options.out, self.settings.channel) as frames:
            sink = frames.sink(ImageWriter(options.out.absolute(), self.output))
            inputs = path, self.settings.mask, self.reference
            with start_run(options, "register", self._stored(path), inputs, frames.files) as runner:
                records = runner.begin_with_plan(frames.files, partial(self._plan, runner, frames))
                found = runner.folder.found
                placed = placements(records, self.rejected, Transform.translation(*found["origin"]))
                job = _Job(sink, records, placed, tuple(found["size"]), options.progress)
                runner.process(job, frames.files, workers_for(job.size))
                runner.finish(frames.files)
                laid_on = f"frame {found['reference_frame']}" if self.reference is None else self.reference.name
                return write_sequence_report(options.out, path.resolve().name, frames.read, laid_on)

    def _stored(self, path: Path) -> dict[str, Any]:
        return {
            "input": path.resolve(),
            **self.settings.stored(),
            "reference_frame": self.reference_frame,
            "reference": fingerprint(self.reference),
            "rejected": self.rejected,
            **asdict(self.output),
        }

    def _plan(self, runner: Runner, frames: FrameSource) -> list[Record]:
        settings = self.settings
        prepared = Frames(
            len(frames), frames.read, settings.ignored(), frame_family(settings.transform), settings.hints
        )
        given = None if self.reference is None else prepared.reference(as_picture(self.reference)[0], settings.channel)
        with runner.using_processes(__name__, worthwhile=len(frames) >= _FRAMES_FOR_PROCESSES):
            sequence = prepare(prepared, self.reference_frame, given, runner.progress)
            outcomes = register_frames(sequence, settings.transform, settings.stiffness, runner.progress, runner.map)
        framing = frame(settings.canvas, sequence.first.size, [(each.verdict, each.size) for each in outcomes])
        origin = framing.from_reference.shift
        runner.folder.found = {"reference_frame": sequence.anchor, "origin": origin, "size": framing.size}
        records = []
        for index, outcome in enumerate(outcomes):
            name = file_of(frames, index).name
            if outcome.error is None:
                records.append(record_of(name, framing.placed(outcome.verdict), outcome.size, framing.size, index))
            elif len(frames.files) == len(frames):
                records.append(Record.failed(name, outcome.error, index))
            else:  # A file of many frames cannot be written without one of them.
                raise ImageError(f"frame {index}: {outcome.error}")
        return noted(records, self.rejected)


class _Job(Job):
    """Writes the frames of each input file."""

    task = "Writing the frames"

    def __init__(
        self, sink: FrameSink, records: list[Record], placed: list[Mapping | None], size: Size, progress: Progress
    ) -> None:
        self.size, self._sink, self._placed, self._progress = size, sink, placed, progress
        self._records: dict[str, list[Record]] = defaultdict(list)
        for record in records:
            self._records[record.file].append(record)

    def stamp(self, source: Source) -> str:
        return joint_stamp(source, len(self._records))

    def process(self, source: Source) -> Outputs:
        records = self._records[source.name]
        if records[0].status == "error":
            return Outputs(records, {})
        placed = [self._placed[record.frame or 0] for record in records]
        return outputs_of(records, lambda: self._sink.write(source, placed, self.size, self._progress))
