"""The path under which the first release offered `treadle.compiler.abi.status`."""

from treadle.compiler.abi.status import *  # noqa: F403
from treadle.compiler.abi.status import PoisonWords, poison_words

Marks, marks = PoisonWords, poison_words
