"""Treadle's back end for AMD GPUs."""
