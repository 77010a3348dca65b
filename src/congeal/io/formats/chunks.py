"""Keeping the planes that were decoded together. A Zarr chunk of a volume spans many, which are read one by one."""

import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable

from congeal.geometry.arrays import Pixels

RUN_BYTES = 2**27  # The most of one image's planes that are decoded at once, over all its channels.
_KEPT_BYTES = 3 * RUN_BYTES  # Of all images together.

_kept: OrderedDict[tuple[object, Hashable], Pixels] = OrderedDict()
_lock = threading.RLock()


class PlaneRuns:
    """One image's recently decoded runs of planes. They are dropped with it. Threads may share it."""

    def __init__(self) -> None:
        self._owner, self._decoding = object(), threading.Lock()
        weakref.finalize(self, _drop, self._owner)

    def get(self, key: Hashable, decode: Callable[[], Pixels]) -> Pixels:
        with self._decoding:
            if (run := _kept.get((self._owner, key))) is None:
                run = decode()
            with _lock:
                _kept[self._owner, key] = run
                _kept.move_to_end((self._owner, key))
                while len(_kept) > 1 and sum(each.nbytes for each in list(_kept.values())) > _KEPT_BYTES:
                    _kept.popitem(last=False)
        return run


def _drop(owner: object) -> None:
    with _lock:
        for key in [key for key in list(_kept) if key[0] is owner]:
            _kept.pop(key, None)
