"""GPS positions and serial numbers, which outputs leave out unless the user asks for them."""

import re
from typing import Any
from xml.etree.ElementTree import Element

# A name that holds one of these words. "Serial" alone would also match a specimen's serial sections.
_WORDS = (
    r"gps|latitude|longitude|altitude|iso6709|serial[ _.-]?(?:n[or]|num)|serial\b(?![ _-]?(?:sect|block))|dnumber"
    r"|(?<![a-z])location(?![ _-]?[xyz]\b)|sublocation"
)
_NAME = re.compile(_WORDS, re.IGNORECASE)
# The rest of a name, and then a value: in an XML element, in quotes, or up to the end of the line.
_ENTRY = re.compile(
    rf"""((?:{_WORDS})[\w .#|/-]{{0,40}}(?:"\s+type="\w+"\s+value|["'])?(?:>|[ \t]*[=:][ \t]*))"""
    rf"""("[^"]*"|'[^']*'|(?<=>)[^<]+|[^\r\n|,;<}}\0]+)""",
    re.IGNORECASE,
)


def is_private(name: str) -> bool:
    """Whether a key's name says that its value is a place or a serial number."""
    return _NAME.search(name) is not None


def redacted(text: bytes) -> bytes:
    """A text of keys and values, in any of the usual notations, with the private values made empty."""
    return redacted_text(text.decode("latin-1")).encode("latin-1")


def redacted_text(text: str) -> str:
    """As `redacted`, for text that is decoded already."""

    def emptied(entry: re.Match[str]) -> str:
        name, value = entry.groups()
        if value[0] in "\"'":
            return name + 2 * value[0]
        return entry[0] if value.isspace() else name + '""' * name.rstrip(": \t").endswith('"')

    return _ENTRY.sub(emptied, text)


def public(value: Any) -> Any:
    """A value of the kinds that JSON has, without its private entries."""
    if isinstance(value, dict):
        return {key: public(each) for key, each in value.items() if not is_private(str(key))}
    if isinstance(value, list):
        return list(map(public, value))
    return redacted_text(value) if isinstance(value, str) else value


def remove_private(root: Element) -> bool:
    """Remove the private attributes and elements of an XML document in place, and say whether it had any."""
    found = False
    for parent in list(root.iter()):
        names = [name for name in parent.attrib if is_private(name.rpartition("}")[2])]
        children = [child for child in parent if _is_private_element(child)]
        for name in names:
            del parent.attrib[name]
        for child in children:
            parent.remove(child)
        found = found or bool(names or children)
    return found


def _is_private_element(element: Element) -> bool:
    """By its own name, or by its key if it is an entry of a map, as in OME's annotations and GDAL's items."""
    keys = element.get("K"), element.get("key"), element.get("name"), element.findtext("{*}Key")
    return any(is_private(name) for name in (element.tag.rpartition("}")[2], *keys) if name)
