"""The tiles of a mosaic, of which only the recently used are kept open."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from congeal.image.lazy import Image

_KEPT_BYTES = 300_000_000  # Of one plane of each open tile. That is two rows of a large scan.
_FEWEST_KEPT, _MOST_KEPT = 4, 128  # An open tile may hold a file, and macOS allows a process 256.


class TileSet:
    """Named tiles. `open_tile` takes a tile's index, raises ImageError, and can be pickled. Threads may share this."""

    def __init__(self, names: Sequence[str], open_tile: Callable[[int], Image]) -> None:
        self.names, self._open = names, open_tile
        self._recent: Callable[[int], Image] | None = None

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> Image:
        if self._recent is None:
            header = self._open(index).header
            count = _KEPT_BYTES // (math.prod(header.size) * header.samples * header.dtype.itemsize)
            self._recent = lru_cache(min(max(count, _FEWEST_KEPT), _MOST_KEPT))(self._open)
        return self._recent(index)

    def __reduce__(self) -> tuple[Any, ...]:
        return TileSet, (self.names, self._open)
