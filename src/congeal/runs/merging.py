"""`congeal register --merge`: the channels of all staining rounds in one file."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

from congeal.errors import ImageError, InputError
from congeal.image.description import Channel
from congeal.image.lazy import Image
from congeal.image.moved import Moved, Moves
from congeal.image.views import Joined, separate_channels
from congeal.io.formats.table import OME_TIFF, OME_ZARR, Reading
from congeal.io.listing import Source
from congeal.io.reading import open_images
from congeal.io.results.images import ImageWriter
from congeal.io.results.journal import Checksum
from congeal.io.results.layout import MERGED
from congeal.progress import log
from congeal.registration.pipeline import output_depth
from congeal.registration.settings import Settings
from congeal.runs.runner import Runner


class _Round(NamedTuple):
    name: str
    images: Sequence[Image]  # Each stage position, on its canvas.


def require_mergeable(
    references: Sequence[Image], sources: Sequence[Source], how: Reading, settings: Settings
) -> set[str]:
    """Refuse rounds whose positions, time points or planes are not the reference's. Names those that are unreadable."""
    unreadable = set()
    for source in sources:
        try:
            images = open_images(source.path, how)
        except ImageError:
            unreadable.add(source.name)
            continue
        if len(images) != len(references):
            fault = f"{len(images)} positions, and the reference has {len(references)}"
            raise InputError(f"the rounds cannot be merged: {source.name} has {fault}")
        for ours, theirs in ((one.header, other.header) for one, other in zip(references, images, strict=True)):
            depth = output_depth(ours, theirs) if settings.follows_z(ours, theirs) else theirs.counts.z
            depth = ours.counts.z if settings.moves_in_space(ours, theirs) else depth
            if (theirs.counts.time, depth) != (ours.counts.time, ours.counts.z):
                raise InputError(
                    f"the rounds cannot be merged: {source.name} has {theirs.counts.time} time points of {depth} "
                    f"planes, and the reference has {ours.counts.time} of {ours.counts.z}"
                )
    return unreadable


def merge_rounds(
    runner: Runner,
    reference: str,
    placed: Sequence[Image],
    sources: Sequence[Source],
    how: Reading,
    writer: ImageWriter,
) -> None:
    """Write the reference's `placed` images and every aligned round. A rejected position has blank channels."""
    entries = [(source, entry) for source in sources if (entry := runner.folder.entry(source.name))]
    aligned = [(source, entry) for source, entry in entries if any(record.ok for record in entry.records)]
    if left_out := [source.name for source, entry in entries if not any(record.ok for record in entry.records)]:
        log.warning("The merged file lacks what was not aligned: %s.", ", ".join(left_out))
    format = OME_ZARR if writer.settings.format == "zarr" else OME_TIFF
    name = f"{MERGED}/{MERGED}{format.suffixes[0]}"

    def write() -> dict[str, Checksum]:
        rounds = [_Round(reference, placed)]
        for source, entry in aligned:
            moves = (
                Moves([r.mapping], each.header.size, r.depth) for r, each in zip(entry.records, placed, strict=True)
            )
            images = zip(open_images(source.path, how), moves, strict=True)
            rounds.append(
                _Round(source.name, [Moved(image, own, writer.settings, writer.out) for image, own in images])
            )
        merged = [_merged(rounds, place) for place in range(len(placed))]
        files, _, notes = writer.write_images(name, merged, format, runner.progress)
        for note in notes:
            log.warning("In the merged file, %s.", note)
        return files

    stamp = hashlib.sha256(repr([(entry.name, entry.stamp) for _, entry in aligned]).encode()).hexdigest()
    try:
        runner.add_once(MERGED, stamp, write)
    except ImageError as error:
        raise InputError(f"the rounds cannot be merged: {error}") from error
    runner.folder.found["merged"] = name


def _merged(rounds: Sequence[_Round], place: int) -> Image:
    parts = [each.images[place] for each in rounds]
    first = parts[0].header
    channels = _named([(each.name, separate_channels(part.header)) for each, part in zip(rounds, parts, strict=True)])
    bits = first.description.bits if len({part.header.description.bits for part in parts}) == 1 else None
    description = replace(first.description, bits=bits, name=first.description.name or MERGED, channels=channels)
    return Joined(parts, description, pyramidal=True)


def _named(rounds: Sequence[tuple[str, Sequence[Channel]]]) -> tuple[Channel, ...]:
    """Unique channel names, which QuPath needs. A name that several rounds share gets its file's name added."""
    stems = [name.removesuffix(PurePath(name).suffix).removesuffix(".ome") for name, _ in rounds]
    stems = [stem if stems.count(stem) == 1 else f"{stem} {number + 1}" for number, stem in enumerate(stems)]
    counts = Counter(channel.name for _, channels in rounds for channel in channels)
    named = []
    for stem, (_, channels) in zip(stems, rounds, strict=True):
        for number, channel in enumerate(channels):
            unique = channel.name and [each.name for each in channels].count(channel.name) == 1
            own = channel.name if unique else f"{channel.name or 'Channel'} {number}"
            named.append(channel._replace(name=own if unique and counts[own] == 1 else f"{own} ({stem})"))
    return tuple(named)
