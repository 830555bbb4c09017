"""Treadle's OpenCL back end."""
