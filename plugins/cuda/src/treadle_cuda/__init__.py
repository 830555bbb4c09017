"""Treadle's back end for NVIDIA GPUs."""
