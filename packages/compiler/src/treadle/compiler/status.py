"""The path under which the first release offered `treadle.compiler.abi.status`."""

from treadle.compiler.abi.status import *  # noqa: F403
from treadle.compiler.abi.status import OUTPUT, STATUS, PoisonWords, poison_words

STATUS_ARG, OUTPUT_ARG = STATUS.arg, OUTPUT.arg
Marks, marks = PoisonWords, poison_words
