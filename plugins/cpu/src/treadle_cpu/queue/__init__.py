"""Streams and the thread pool, as native code that runs without the GIL."""
