"""The subcommands that CUDA C++ adds to `treadle`."""
