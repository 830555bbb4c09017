"""The path under which the first release offered `treadle.compiler.abi.verbatim`."""

from treadle.compiler.abi.verbatim import *  # noqa: F403
