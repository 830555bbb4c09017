"""Treadle's MPI communicator."""
