"""`congeal register` on a sequence."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from congeal.errors import BlankReferenceError, ImageError, InputError
from congeal.geometry.arrays import Size
from congeal.geometry.mapping import Moves
from congeal.geometry.transform import Transform
from congeal.geometry.warp import check_size
from congeal.image.description import ChannelChoice
from congeal.image.picture import Picture
from congeal.image.depth import Volume
from congeal.io.listing import Source, is_folder
from congeal.io.reading import ImageFile
from congeal.io.results.images import ImageWriter, OutputSettings
from congeal.io.results.records import Record
from congeal.io.sequences.formats import Reading, open_sequence
from congeal.io.sequences.frames import FrameSink, FrameSource, file_of
from congeal.io.sequences.series import SeriesSource
from congeal.parallel import workers_for
from congeal.progress import Progress
from congeal.registration.engine import frame_family, register_frames
from congeal.registration.framing import frame
from congeal.registration.sequence.frames import Frames
from congeal.registration.sequence.smoothing import smooth_sequence
from congeal.registration.sequence.solver import prepare
from congeal.registration.sequence.tracking import Outcome
from congeal.registration.volume.sequence import Volumes, along_z
from congeal.report.sequence import write_sequence_report
from congeal.report.summary import Summary
from congeal.runs.folder import fingerprint
from congeal.runs.frames import Rejected, moves_for, moves_of, noted
from congeal.runs.output import outputs_of, record_of
from congeal.runs.register_settings import RegisterSettings
from congeal.runs.runner import Job, Outputs, Runner, RunOptions, joint_stamp, start_run
from congeal.verdict import BLANK, Verdict

_FRAMES_FOR_PROCESSES = 100  # Fewer are done before the processes have started.


@dataclass(frozen=True)
class SequenceCommand:
    """A run's settings, and its two passes: find every frame's motion, then write."""

    settings: RegisterSettings
    reference_frame: int | None
    reference: Path | None
    rejected: Rejected
    output: OutputSettings
    smooth: float | None = None  # Seconds.

    def __post_init__(self) -> None:
        if self.smooth is None:
            return
        if not 0 < self.smooth < math.inf:
            raise InputError(f"--smooth must be a number of seconds over 0, not {self.smooth:g}")
        pinned = self.reference is not None or self.reference_frame is not None
        if pinned or self.settings.z_drift or self.settings.transform == "nonrigid":
            raise InputError("--smooth follows the camera, so it takes no reference, no --z-drift and no nonrigid")

    def run(self, path: Path, options: RunOptions) -> Summary:
        """Stabilise the frames in a file or a folder, and write the output folder."""
        if self.reference is not None and is_folder(self.reference):
            raise InputError(f"the reference must be one image, and {self.reference} is a folder")
        how = Reading(self.settings.channel(0), self.settings.axes, for_zarr=self.output.format == "zarr")
        with open_sequence(path, options.out, how) as series:
            sink, files = series[0].sink(ImageWriter(options.out.absolute(), self.output)), series[0].files
            inputs = path, self.settings.mask, self.reference
            with start_run(options, "register", self._stored(path), inputs, files) as runner:
                records = runner.begin_with_plan(files, partial(self._plan, runner, series, sink))
                moves = moves_of(records, self.rejected, runner.folder.found)
                runner.process(_Job(sink, records, moves, options.progress), files, workers_for(moves[0].size))
                runner.finish(files)
                given = None if self.reference is None else _Reference(self.reference, self.settings).picture()
                return write_sequence_report(options.out, path.resolve().name, series, given)

    def _stored(self, path: Path) -> dict[str, Any]:
        return {
            "input": path.resolve(),
            **self.settings.stored(),
            "reference_frame": self.reference_frame,
            "reference": fingerprint(self.reference),
            "rejected": self.rejected,
            "smooth": self.smooth,
            **asdict(self.output),
        }

    def _plan(self, runner: Runner, series: Sequence[FrameSource], sink: FrameSink) -> list[Record]:
        """Each series is registered by itself, and has its own canvas."""
        records, canvases, several = [], [], len(series) > 1
        for number, frames in enumerate(series):
            with runner.using_processes(__name__, worthwhile=len(frames) >= _FRAMES_FOR_PROCESSES):
                anchor, size, outcomes = self._outcomes(runner, frames, among=series)
            framing = frame(self.settings.canvas, size, [(each.verdict, each.size) for each in outcomes])
            size = framing.size if framing.size == size else sink.canvas(framing.size)
            canvases.append({"reference_frame": anchor, "origin": framing.from_reference.shift, "size": size})
            stand_in = frames.stand_in if isinstance(frames, SeriesSource) else None
            for index, outcome in enumerate(outcomes):
                name = file_of(frames, index).name
                if outcome.error is None:
                    record = record_of(name, framing.placed(outcome.verdict), outcome.size, size, index)
                    if stand_in:
                        record = record.noting(f"the file has no time points, so its {stand_in} are the frames")
                    records.append(replace(record, series=number if several else None))
                elif len(frames.files) == len(frames) and not several:
                    records.append(Record.failed(name, outcome.error, index))
                else:  # A file of many frames cannot be written without one of them.
                    raise ImageError(f"frame {index}: {outcome.error}")
        runner.folder.found = canvases[0] | ({"series": canvases} if several else {})
        return noted(records, self.rejected)

    def _outcomes(
        self, runner: Runner, source: FrameSource, among: Sequence[FrameSource]
    ) -> tuple[int | None, Size, list[Outcome]]:
        """The reference frame, the reference's size, and what was found for each frame."""
        settings, progress = self.settings, runner.progress
        frames = Frames(len(source), source.read, settings.ignored(), frame_family(settings.transform), settings.hints)
        if self.smooth is not None:
            if source.times is None:
                raise InputError("--smooth needs a frame rate, as a video has, and this input stores none")
            outcomes = smooth_sequence(frames, source.times, self.smooth, progress, runner.map)
            return None, outcomes[0].size, outcomes
        if len(source) == 1 < max(map(len, among)) and self.reference is None:
            return 0, (size := source.read(0).size), [Outcome(Verdict(1.0, Transform.identity()), size)]
        image = None if self.reference is None else _Reference(self.reference, settings)
        try:
            given = None if image is None else frames.reference(image.picture(), None)
            sequence = prepare(frames, self.reference_frame, given, progress)
        except BlankReferenceError:
            if len(among) == 1 or image is not None:
                raise
            return None, (size := source.read(0).size), [Outcome(BLANK, size)] * len(source)  # An empty position.
        volumes = Volumes(sequence.frames, source.volume, sequence.anchor, None if image is None else image.volume)
        if settings.z_drift:
            volumes.require_depth()
        outcomes = register_frames(sequence, settings.transform, settings.stiffness, progress, runner.map)
        outcomes = along_z(outcomes, volumes, progress, runner.map, corrected=settings.z_drift)
        return sequence.anchor, sequence.first.size, outcomes


class _Reference:
    """An image to lay the frames on. It may be the mean of one channel only."""

    def __init__(self, path: Path, settings: RegisterSettings) -> None:
        self._file = ImageFile(path, all_pages=settings.z_drift)
        try:
            header = self._file.series[0].header
            check_size(header.size)
        except ImageError as error:
            raise InputError(f"{path}: {error}") from error
        self._channel: ChannelChoice = settings.channel(0) if header.counts.channel * header.samples > 1 else None

    def picture(self) -> Picture:
        return self._file.series[0].look(self._channel)

    def volume(self) -> Volume:
        return self._file.series[0].volume(self._channel)


class _Job(Job):
    """Writes the frames of each input file."""

    task = "Writing the frames"

    def __init__(self, sink: FrameSink, records: list[Record], moves: list[Moves], progress: Progress) -> None:
        self._sink, self._moves, self._progress = sink, moves, progress
        self._records: dict[str, list[Record]] = defaultdict(list)
        for record in records:
            self._records[record.file].append(record)

    def stamp(self, source: Source) -> str:
        return joint_stamp(source, len(self._records))

    def process(self, source: Source) -> Outputs:
        records = self._records[source.name]
        if records[0].status == "error":
            return Outputs(records, {})
        return outputs_of(records, lambda: self._sink.write(source, moves_for(records, self._moves), self._progress))
