"""The model file: safetensors, with versioned settings as JSON in its metadata."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from congeal._version import __version__
from congeal.errors import InputError
from congeal.io.atomic import write_whole

MODEL_FORMAT = 7
Arrays = dict[str, NDArray[Any]]


def write_model(path: Path, settings: dict[str, Any], arrays: Arrays) -> None:
    """Store JSON-ready settings and named arrays, but no copies of an aligner's sample, which may show people."""
    arrays = {name: array for name, array in arrays.items() if not name.endswith(".examples.images")}
    header = {
        "format": MODEL_FORMAT,
        "written_by": __version__,
        "sha256": _checksum(settings, arrays),
        "settings": settings,
    }
    write_whole(path, safetensors.numpy.save(arrays, {"congeal": json.dumps(header)}))


def read_model(path: Path) -> tuple[dict[str, Any], Arrays]:
    """What `write_model` stored. Raises InputError for any other file."""
    if not path.is_file():
        raise InputError(f"there is no model file at {path}")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})["congeal"])
            if header["format"] > MODEL_FORMAT:
                raise InputError(
                    f"{path} has model format {header['format']}, and this congeal reads up to "
                    f"{MODEL_FORMAT}; upgrade congeal"
                )
            arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
        whole = header["sha256"] == _checksum(header["settings"], arrays)
    except InputError:
        raise
    except (safetensors.SafetensorError, OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged or is not a congeal model; make one with `congeal fit`") from error
    if not whole:
        raise InputError(f"{path} is damaged: its checksum does not match; copy it again, or fit anew")
    return header["settings"], arrays


@contextmanager
def as_damage(path: Path) -> Iterator[None]:
    """Report errors in a block that interprets the model file `path` as an InputError about that file."""
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        if "out of memory" in str(error):  # Of a GPU.
            raise
        raise InputError(f"{path} has settings that congeal did not write; fit the model again") from error


def is_model(path: Path) -> bool:
    """Whether `path` is a model file that this congeal reads."""
    try:
        read_model(path)
    except InputError:
        return False
    return True


def _checksum(settings: dict[str, Any], arrays: Arrays) -> str:
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].tobytes())
    return digest.hexdigest()
