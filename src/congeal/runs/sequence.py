"""`congeal register` on a stack or a folder of frames."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from congeal.errors import ImageError, InputError
from congeal.files.journal import Entry, stamp_of
from congeal.files.listing import Source, list_inputs
from congeal.files.picture import Picture
from congeal.files.reading import read_picture
from congeal.files.records import Record
from congeal.files.stacks import open_stack
from congeal.geometry.transform import Transform
from congeal.pairs.framing import Framing, frame
from congeal.pairs.pyramid import Pyramid
from congeal.pairs.sequence import stabilise
from congeal.parallel import in_parallel, workers_for
from congeal.progress import Progress
from congeal.report.digest import Digest
from congeal.report.sequence import write_sequence_report
from congeal.runs.folder import RunFolder, claim
from congeal.runs.frames import Rejected, drawn, noted, placements, write_stack
from congeal.runs.output import OutputSettings, failure, record_of, store
from congeal.runs.register import RegisterSettings


@dataclass(frozen=True)
class Stabilising:
    """A run's settings, and its two passes: find every frame's motion, then write."""

    settings: RegisterSettings
    reference_frame: int | None
    rejected: Rejected
    output: OutputSettings
    progress: Progress

    def run(self, path: Path, out: Path, *, overwrite: bool) -> Digest:
        """Stabilise a multi-page TIFF or a folder of frames, and write the output folder."""
        sources = list_inputs([path], skip=out)
        stored = {
            "input": path.resolve(),
            **self.settings.stored(),
            "reference_frame": self.reference_frame,
            "rejected": self.rejected,
            **asdict(self.output),
        }
        with claim(out, "register", stored, [path, self.settings.mask], overwrite=overwrite) as run:
            # Every frame's result depends on the others, so a run is kept whole or done again.
            stamps = [f"{stamp_of(source.path)} of {len(sources)}" for source in sources]
            done = run.resumes and all(map(run.is_done, (source.name for source in sources), stamps))
            if path.is_dir():

                def read(index: int) -> Picture:
                    return read_picture(sources[index].path).channel(self.settings.channel)

                if not done:
                    self._folder(run, sources, stamps, read)
                return self._conclude(run, sources, path, read)
            try:
                with open_stack(path) as stack:

                    def read(index: int) -> Picture:
                        return stack.frame(index, self.settings.channel)

                    if not done:
                        records, transforms, framing = self._estimate(run, [path.name] * len(stack), read)
                        files = write_stack(stack, path.name, transforms, framing.size, out, self.output, self.progress)
                        run.add(Entry(path.name, stamps[0], records, files))
                    return self._conclude(run, sources, path, read)
            except ImageError as error:
                raise InputError(f"{path}: {error}") from error

    def _estimate(
        self, run: RunFolder, names: Sequence[str], read: Callable[[int], Picture], *, whole: bool = True
    ) -> tuple[list[Record], list[Transform | None], Framing]:
        """Each frame's record and the transform to draw it with. With `whole`, an unreadable frame stops the run."""
        ignored, family = self.settings.ignored(), self.settings.transform
        outcomes, anchor = stabilise(
            len(names), lambda index: Pyramid.of(read(index), ignored), family, self.reference_frame, self.progress
        )
        framing = frame(self.settings.canvas, outcomes[anchor].size, [(each.verdict, each.size) for each in outcomes])
        records = []
        for index, (name, outcome) in enumerate(zip(names, outcomes, strict=True)):
            if outcome.error is None:
                records.append(record_of(name, framing.placed(outcome.verdict), outcome.size, framing.size, index))
            elif whole:
                raise ImageError(f"frame {index}: {outcome.error}")
            else:
                records.append(Record.failed(name, outcome.error, index))
        run.found = {"reference_frame": anchor, "origin": framing.from_reference.shift, "size": framing.size}
        run.begin(afresh=True)
        return noted(records, self.rejected), placements(records, self.rejected, framing.from_reference), framing

    def _folder(
        self, run: RunFolder, sources: Sequence[Source], stamps: Sequence[str], read: Callable[[int], Picture]
    ) -> None:
        records, transforms, framing = self._estimate(run, [source.name for source in sources], read, whole=False)

        def write(index: int) -> Entry:
            source, stamp, record = sources[index], stamps[index], records[index]
            if record.status == "error":
                return Entry(source.name, stamp, [record])
            try:
                picture = read_picture(source.path)
            except ImageError as error:
                return failure(source, stamp, error, index)
            moved = drawn(picture, transforms[index], framing.size, self.output)
            return store(source, stamp, *moved, record, run.path, self.output)

        self.progress.begin("Writing the frames", len(sources))
        for entry in in_parallel(write, range(len(sources)), workers_for(framing.size)):
            run.add(entry)
            self.progress.advance()

    def _conclude(
        self, run: RunFolder, sources: Sequence[Source], path: Path, read: Callable[[int], Picture]
    ) -> Digest:
        run.finish([source.name for source in sources])
        return write_sequence_report(run.path, path.resolve().name, read, run.found["reference_frame"])
