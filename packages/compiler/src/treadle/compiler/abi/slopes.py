"""How a front end gives the derivative of a helper, in assignments that other passes find dead.

The helper's result is assigned to a `Result`. Then, for each argument, a `Slope` of that result is
assigned `mul(argument, slope)`. Nothing reads a `Slope`, so it costs a launch nothing.
"""

from __future__ import annotations

from dataclasses import dataclass

from treadle.compiler import ir


@dataclass(frozen=True, eq=False, slots=True)
class Result(ir.Var):
    """What is assigned to it has no derivative but its slopes."""


@dataclass(frozen=True, eq=False, slots=True)
class Slope(ir.Var):
    of: Result
