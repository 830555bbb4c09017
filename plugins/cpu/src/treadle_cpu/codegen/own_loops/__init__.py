"""Loops in which each thread goes through data of its own, where a vector would gather."""
