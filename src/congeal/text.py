"""Users' text, made fit to show."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path


def printable(text: object) -> str:
    """Escape control characters and undecodable bytes, which could forge a line, control a terminal or break XML."""
    return "".join(ascii(char)[1:-1] if _is_control(char) else char for char in str(text))


def counted(count: int, noun: str) -> str:
    """As in "1 image" and "2,000 images"."""
    plural = noun[:-1] + "ies" if noun.endswith("y") else noun + ("es" if noun.endswith("s") else "s")
    return f"{count:,} {noun if count == 1 else plural}"


def named(paths: Sequence[Path]) -> str:
    """As in "a.png" and "a.png and 2 more"."""
    return paths[0].resolve().name + f" and {len(paths) - 1:,} more" * (len(paths) > 1)


def _is_control(char: str) -> bool:
    overrides_direction = unicodedata.bidirectional(char) in ("LRO", "RLO", "LRE", "RLE", "LRI", "RLI", "FSI")
    return overrides_direction or char in "\ufffe\uffff" or unicodedata.category(char) in ("Cc", "Cs", "Zl", "Zp")
