"""Modules that need an optional dependency."""

from importlib import import_module
from types import ModuleType

from congeal.errors import ImageError


def with_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import one of congeal's modules. If its library is missing, raise ImageError with the line that installs it."""
    try:
        return import_module(f"congeal.{module}")
    except ModuleNotFoundError as error:
        advice = f'pip install "congeal[{extra}]"'
        raise ImageError(f"{purpose} needs the package {error.name}; install it with: {advice}", "no_extra") from error
