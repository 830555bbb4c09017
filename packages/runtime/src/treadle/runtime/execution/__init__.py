"""Runtimes, with their streams, memory, programs and failures."""
