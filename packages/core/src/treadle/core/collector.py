"""Keeps Python's cycle collector out of start-up, of which it would take a tenth."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_MANY_OBJECTS = 2000


@contextmanager
def collector_paused() -> Iterator[None]:
    """For a large import, whose objects all live on, so that no collection would free any."""
    was_enabled, young = gc.isenabled(), gc.get_count()[0]
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            # These two calls move every object to the oldest generation, without visiting any.
            if gc.get_count()[0] - young > _MANY_OBJECTS and not gc.get_freeze_count():
                gc.freeze()
                gc.unfreeze()
            gc.enable()
