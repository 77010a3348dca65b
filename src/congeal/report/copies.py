"""The report of `congeal find`."""

from collections.abc import Sequence
from itertools import groupby, islice
from pathlib import Path

from congeal.geometry.arrays import Matrix
from congeal.imaging.picture import Picture
from congeal.io.results.layout import read_records
from congeal.io.results.records import Record
from congeal.report.charts import histogram
from congeal.report.page import write_page
from congeal.report.previews import CARD_SIDE, data_url, preview, read_previews
from congeal.report.summary import Summary

_SCENES = 12
_SIDE = 900


def write_copies_report(out: Path, folder: Path, name: str, part: Picture, outlines: Sequence[Matrix]) -> Summary:
    """Write the page from a finished run's records. `outlines` are those of each group, in the part's frame."""
    summary = Summary.of(read_records(out))
    by_scene = groupby((record for record in read_records(out) if record.ok), lambda record: record.file)
    doubtful = {record.file for record in summary.weakest}
    others = {file for file, _ in islice(groupby(r.file for r in read_records(out) if r.ok), _SCENES - len(doubtful))}
    scenes = {file: list(records) for file, records in by_scene if file in doubtful | others}
    rejected = [record.file for record in summary.problems if record.status == "rejected"]
    previews = read_previews((folder / file for file in scenes), _SIDE) | read_previews(folder / f for f in rejected)

    def drawn(record: Record) -> dict[str, object]:
        assert record.mapping is not None
        outline = outlines[record.group or 0]
        middle = outline.mean(0)
        to_scene, right = record.mapping.inverse(), [outline[:, 0].max(), middle[1]]
        return {"record": record, "outline": _points(to_scene.apply(outline)), "axis": to_scene.apply([middle, right])}

    write_page(
        out,
        "copies.html",
        name=name,
        noun="copy",
        summary=summary,
        part={"image": data_url(preview(part)), "size": part.size, "outline": _points(outlines[0])},
        scenes=[
            {"file": file, "image": data_url(previews.get(folder / file), _SIDE), "copies": list(map(drawn, records))}
            for file, records in scenes.items()
        ],
        problems=[
            {"record": record, "images": [data_url(previews.get(folder / record.file), CARD_SIDE)]}
            for record in summary.problems
        ],
        scores=histogram("Score", summary.column("score"), 0.04) if scenes else None,
    )
    return summary


def _points(corners: Matrix) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in corners)
