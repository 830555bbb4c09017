"""Reads CUDA C++ through libclang. Imported only when the cache has no answer."""
