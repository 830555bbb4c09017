"""Random kernels, checked against an interpreter that runs one thread at a time."""
