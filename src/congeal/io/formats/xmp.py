"""XMP: titles, keywords, and the band names and radiometric calibration of multispectral cameras."""

import re
from xml.etree import ElementTree

from congeal.image.metadata import Metadata
from congeal.io.formats.privacy import remove_private
from congeal.io.formats.table import Writing

# Properties that describe places in the input's pixels, or further pictures in its file.
_STALE_NAMES = re.compile(
    "Orientation|Image(Width|Length)|Pixel[XY]Dimension|[XY]Resolution|Thumbnails|Region(s|Info)|Crop.*|HasExtendedXMP"
)
_STALE_SPACES = re.compile(r"ns\.google\.com/photos|hdr-gain-map|HDRGainMap")


def xmp_for(metadata: Metadata, how: Writing) -> bytes | None:
    """The XMP packet of an output. None if there is none, or if it cannot be parsed and so cannot be checked."""
    if metadata.xmp is None or how.stripped:
        return None
    try:
        root = ElementTree.fromstring(metadata.xmp.rstrip(b"\0 \r\n"))
    except (ElementTree.ParseError, ValueError):
        return None
    for parent in list(root.iter()):
        parent.attrib = {name: value for name, value in parent.attrib.items() if not _is_stale(name)}
        parent[:] = [child for child in parent if not _is_stale(child.tag)]
    if not how.keep_location:
        remove_private(root)
    _restore_prefixes(root, metadata.xmp)
    return ElementTree.tostring(root, "unicode").encode()


def _is_stale(name: str) -> bool:
    space, _, local = name.rpartition("}")
    return bool(_STALE_NAMES.fullmatch(local) or _STALE_SPACES.search(space))


def _restore_prefixes(root: ElementTree.Element, packet: bytes) -> None:
    """Give the namespaces their usual prefixes again, since many programs look for the text "rdf:Description"."""
    declared = re.findall(r"""xmlns:([\w.-]+)=["']([^"']*)""", packet.decode(errors="replace"))
    prefixes = {f"{{{space}": prefix for prefix, space in dict(declared).items()}
    used = {}

    def prefixed(name: str) -> str:
        space, _, local = name.rpartition("}")
        if space not in prefixes:
            return name
        used[f"xmlns:{prefixes[space]}"] = space[1:]
        return f"{prefixes[space]}:{local}"

    for element in root.iter():
        element.tag, element.attrib = prefixed(element.tag), {prefixed(key): each for key, each in element.items()}
    root.attrib |= used
