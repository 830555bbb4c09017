"""Counts the ways in which a backend chose to run kernels, as it tells the log."""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def counting_choices(counts: Counter[str]) -> Iterator[None]:
    """Adds one for each choice that is logged inside, however often."""
    found: set[str] = set()

    def note(record: logging.LogRecord) -> bool:
        found.update(re.findall(r"(?m)^  (.+?)(?: at line \d+)?:", record.getMessage()))
        return True

    logger = logging.getLogger("treadle.compile")
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addFilter(note)
    try:
        yield
    finally:
        logger.removeFilter(note)
        logger.setLevel(level)
        counts.update(found)
