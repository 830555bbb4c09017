"""Lowers one kernel, with all that it calls, from the syntax tree to the IR."""
