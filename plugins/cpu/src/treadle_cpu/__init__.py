"""Treadle's CPU back end."""
