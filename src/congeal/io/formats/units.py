"""The units of length and time that OME, OME-Zarr and ImageJ name."""

import math
from typing import Any

_MICROMETRES = {
    "picometer": 1e-6, "pm": 1e-6,
    "angstrom": 1e-4, "å": 1e-4, "nanometer": 1e-3, "nm": 1e-3, "micrometer": 1.0, "micron": 1.0, "microns": 1.0,
    "um": 1.0, "\N{GREEK SMALL LETTER MU}m": 1.0, "\\u00b5m": 1.0, "millimeter": 1e3, "mm": 1e3, "centimeter": 1e4,
    "cm": 1e4, "inch": 25_400.0, "in": 25_400.0, "meter": 1e6, "m": 1e6,
}  # fmt: skip
_SECONDS = {
    "microsecond": 1e-6, "\N{GREEK SMALL LETTER MU}s": 1e-6, "millisecond": 1e-3, "ms": 1e-3, "msec": 1e-3,
    "second": 1.0, "sec": 1.0, "s": 1.0, "minute": 60.0, "min": 60.0, "hour": 3600.0, "hr": 3600.0, "h": 3600.0,
    "day": 86_400.0, "d": 86_400.0,
}  # fmt: skip


def micrometres(value: Any, unit: object = "um") -> float | None:
    """A length in micrometres. None unless the value is a positive number and the unit is known."""
    return _converted(value, _MICROMETRES.get(str(unit).casefold()))


def coordinate(value: Any, unit: object = "um") -> float | None:
    """A position in micrometres, which may be zero or negative. None unless it is a number and the unit is known."""
    try:
        number = float(value) * _MICROMETRES.get(str(unit).casefold(), math.nan)
    except (TypeError, ValueError):
        return None
    return number if math.isfinite(number) else None


def seconds(value: Any, unit: object = "s") -> float | None:
    return _converted(value, _SECONDS.get(str(unit).casefold()))


def positive(value: Any) -> float | None:
    """A positive number, from a value of any type. None if it is not one."""
    return _converted(value, 1)


def _converted(value: Any, factor: float | None) -> float | None:
    try:
        number = float(value) * (factor or 0)
    except (TypeError, ValueError):
        return None
    return float(f"{number:.12g}") if 0 < number < math.inf else None
