"""Writing the mosaic of a run's tiles, for `stitch` and for `apply`."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from congeal.errors import ImageError, InputError
from congeal.image.mosaic import Piece
from congeal.image.tiles import TileSet
from congeal.io.formats.table import OME_TIFF, OME_ZARR, Format
from congeal.io.listing import Source
from congeal.io.results.images import ImageWriter, OutputSettings
from congeal.io.results.journal import Checksum
from congeal.io.results.layout import MOSAIC
from congeal.io.results.records import Record
from congeal.progress import log
from congeal.registration.pipeline import blended
from congeal.runs.runner import Job, Outputs, Runner, joint_stamp


@dataclass(frozen=True)
class MosaicFile:
    output: OutputSettings
    flatten: bool = False
    match_exposures: bool = False

    @property
    def format(self) -> Format:
        return OME_ZARR if self.output.format == "zarr" else OME_TIFF

    @property
    def name(self) -> str:
        return MOSAIC + self.format.suffixes[0]

    def reserve(self, runner: Runner) -> None:
        """Before the run begins: refuse to replace a file of this name that congeal did not write."""
        runner.folder.reserve(self.name)
        runner.folder.found["mosaic"] = self.name

    def write(self, runner: Runner, tiles: TileSet, records: Sequence[Record], stamps: Sequence[str]) -> None:
        """Draw each tile by its record, unless the folder has the mosaic of these same inputs. Raises InputError."""
        pieces = [
            Piece(index, record.input_size, mapping, record.ok)
            for index, record in enumerate(records)
            if (mapping := record.mapping or record.best_guess) is not None and record.input_size
        ]

        def written() -> dict[str, Checksum]:
            size = tuple(runner.folder.found["size"])
            image = blended(
                tiles, pieces, size, self.output, flatten=self.flatten, match_exposures=self.match_exposures
            )
            if self.format is OME_TIFF:
                image = image.with_outside_marked()
            writer = ImageWriter(runner.folder.path.absolute(), self.output)
            files, _, notes = writer.write_images(self.name, [image], self.format, runner.progress)
            for note in notes:
                log.warning("In the mosaic, %s.", note)
            return files

        try:
            runner.add_once(MOSAIC, hashlib.sha256(repr([stamps, len(pieces)]).encode()).hexdigest(), written)
        except ImageError as error:
            raise InputError(f"the mosaic cannot be written: {error}") from error


class KnownRecords(Job):
    """Journals records that were found for all files together."""

    task, batch = "Writing the records", 64

    def __init__(self, records: Sequence[Record]) -> None:
        self._records: dict[str, list[Record]] = {}
        for record in records:
            self._records.setdefault(record.file, []).append(record)

    def stamp(self, source: Source) -> str:
        return joint_stamp(source, len(self._records))

    def process(self, source: Source) -> Outputs:
        return Outputs(self._records[source.name], {})
