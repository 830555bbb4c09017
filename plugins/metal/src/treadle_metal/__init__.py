"""Treadle's back end for Metal."""
