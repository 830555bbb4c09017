"""Treadle's Gloo communicator."""
