"""The one page that every command writes. A command describes its run as a `Report`."""

from __future__ import annotations

import base64
import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup

from congeal._version import __version__
from congeal.io.atomic import write_whole
from congeal.io.results.layout import REPORT, read_records
from congeal.io.results.records import Record
from congeal.report.answer import troubles
from congeal.report.charts import Histogram, Plot
from congeal.report.drawing import Drawing, drawn
from congeal.report.links import Links
from congeal.report.previews import Preview, data_url
from congeal.report.scenes import Role, Scene
from congeal.report.summary import Summary
from congeal.report.table import ERROR, SCORE, Column, State, name_of, packed
from congeal.text import counted, printable

# Each comes after those that it imports.
_MODULES = (
    "dom", "state", "table", "items", "zoom", "shapes", "stage", "panes", "blink", "player", "plots", "details",
    "viewer", "main",
)  # fmt: skip
_STYLES = ("page", "charts", "viewer")
_HEADINGS = {
    "align": "Alignment of",
    "apply": "Transforms applied to",
    "compare": "Comparison of",
    "find": "Search for",
    "inspect": "Inspection of",
    "register": "Registration of",
    "stitch": "Mosaic of",
}
_STATES: Mapping[State, str] = {"ok": "Aligned", "rejected": "Rejected", "error": "Error"}


class Card(NamedTuple):
    """Pictures with a caption. A click opens their record in the viewer, or the pictures if there is no record."""

    title: str
    text: str
    pictures: Drawing | Mapping[str, Preview]
    record: Record | None = None
    region: int | None = None  # The index of the record's shape to zoom to.


class Section(NamedTuple):
    title: str
    text: str = ""
    cards: Sequence[Card] = ()
    charts: Sequence[Histogram | Plot] = ()
    wide: bool = False


@dataclass(frozen=True)
class Report:
    command: str
    name: str  # The name of the input.
    summary: Summary
    answer: str
    next_step: str
    scene: Callable[[Record], Scene | None]
    method: str  # What the numbers mean.
    noun: str = "image"
    notices: Sequence[str] = ()
    above: Sequence[Section] = ()  # The sections above the table.
    below: Sequence[Section] = ()
    columns: Sequence[Column] = (SCORE,)
    motion: bool = True  # Whether the table also has each record's angle, zoom and shift.
    states: Mapping[State, str] = field(default_factory=lambda: _STATES)
    labels: Mapping[Role, str] = field(default_factory=dict)
    beside: tuple[Role, Role] = ("input", "aligned")
    view: str = "beside"  # The view that the viewer opens with.
    order: str = "problems"  # The table's order: "problems" first, "highest" of column 1, or as the "records" are.
    timeline: Plot | None = None  # If set, the viewer can play the records, and shows this plot.
    preview_side: int = 2048

    def label(self, role: Role) -> str:
        return self.labels.get(role, role.capitalize())

    def card(self, record: Record, text: str = "") -> Card:
        """A record's two pictures, or the input of one that was not aligned."""
        drawing = Drawing(self.scene(record), self.beside if record.ok else ["input"])
        return Card(name_of(record), text, drawing, record)


def write_report(out: Path, report: Report) -> Summary:
    """Write the page and its previews, from a finished run's records."""
    previewed = report.summary.previewed()
    links = Links(out, len(previewed), report.preview_side)
    scenes = ((record, report.scene(record)) for record in read_records(out))
    rows = (
        (record, None if scene is None else links.scene(scene, previewed=index in previewed))
        for index, (record, scene) in enumerate(scenes)
    )
    records = packed(_columns(report), rows, motion=report.motion)
    links.write_previews()
    problems = [(each, [report.card(record) for record in each.examples]) for each in troubles(report.summary)]
    cards = [card for _, own in problems for card in own]
    cards += [card for section in (*report.above, *report.below) for card in section.cards]
    script = _script()
    page = _template().render(
        report=report,
        heading=_HEADINGS[report.command],
        out=out.resolve().name,
        problems=problems,
        pictures=_pictures(report, cards),
        records=records,
        settings=_settings(report),
        version=__version__,
        style="".join(files(__package__).joinpath(f"styles/{name}.css").read_text("utf-8") for name in _STYLES),
        script=script,
        # The page may run this one script and no other, whatever a file's name holds.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    write_whole(out / REPORT, page.encode(errors="backslashreplace"))
    return report.summary


def _columns(report: Report) -> list[Column]:
    """The command's own, and then the error and the deformation if any record has one."""
    summary = report.summary
    deformation = Column("Deformed by up to, px", 2, lambda record: summary.deformations.get(record.field or ""))
    return [*report.columns, *[ERROR] * bool(summary.least_exact), *[deformation] * bool(summary.deformations)]


def _pictures(report: Report, cards: Sequence[Card]) -> Callable[[Card], dict[str, str]]:
    """A function that gives a card's pictures as data URLs, by their labels."""
    drawings = [card.pictures for card in cards if isinstance(card.pictures, Drawing)]
    ready = dict(zip(map(id, drawings), drawn(drawings), strict=True))

    def of(card: Card) -> dict[str, str]:
        if isinstance(card.pictures, Drawing):
            return {report.label(role): data_url(image) for role, image in ready[id(card.pictures)].items()}
        return {label: data_url(image) for label, image in card.pictures.items()}

    return of


def _settings(report: Report) -> dict[str, object]:
    labels = {role: report.label(role) for role in ("input", "aligned", "reference")}
    own = {name: getattr(report, name) for name in ("states", "beside", "view", "order")}
    return own | {"labels": labels, "played": report.timeline is not None}


def _address(card: Card, among: str) -> str:
    """A link to a card's item. The viewer's arrows then step through the cards in the element with the id `among`."""
    parts: dict[str, object] = {"item": name_of(card.record)} if card.record else {"figure": printable(card.title)}
    return "#" + urlencode(parts | ({} if card.region is None else {"region": card.region}) | {"among": among})


def _prose(text: str) -> Markup:
    """Escaped text, in which no line breaks within a command's option."""
    pieces = re.split(r"(?<!\S)(--[a-z-]+)", printable(text))
    return Markup().join(Markup("<code>%s</code>") % each if index % 2 else each for index, each in enumerate(pieces))


def _script() -> str:
    """Join the script's modules into one, since a page opened from disk cannot import modules."""
    joined = "".join(files(__package__).joinpath(f"script/{name}.js").read_text("utf-8") for name in _MODULES)
    return re.sub(r"^(import [^;]*;\n|export )", "", joined, flags=re.MULTILINE)


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "printable": printable,
        "counted": counted,
        "address": _address,
        "prose": _prose,
        "name": name_of,
    }
    return environment.get_template("report.html")
