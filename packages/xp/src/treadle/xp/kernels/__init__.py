"""The kernels behind `treadle.xp`. They take operands that have been checked."""
