"""Treadle's arrays, streams, launches, graphs and caches."""

from treadle.runtime import hookspecs as hookspecs
