"""Kernel-language functions that the portable kernels and the CPU provider share."""
