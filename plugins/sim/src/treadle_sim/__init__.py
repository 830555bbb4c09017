"""Treadle's simulator: kernels run as Python, for pdb and coverage."""
