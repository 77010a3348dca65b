"""Filling a template. Everything is escaped, and the page needs nothing beside it."""

from pathlib import Path

import jinja2

from congeal._version import __version__
from congeal.files.atomic import write_whole
from congeal.files.results import REPORT
from congeal.text import counted, printable


def write_page(out: Path, template: str, **values: object) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("congeal.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"printable": printable, "counted": counted}
    page = environment.get_template(template).render(version=__version__, **values)
    write_whole(out / REPORT, page.encode(errors="backslashreplace"))
