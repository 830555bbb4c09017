"""The subcommands check, emit and run of `treadle`."""
