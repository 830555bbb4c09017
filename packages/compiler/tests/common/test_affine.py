"""Integers as sums of unknowns."""

from treadle.compiler import ir
from treadle.compiler.passes.analysis.affine import Forms


def test_operations_are_one_unknown_only_if_all_their_operands_agree():
    a, b, c, d = (ir.Var(name, ir.U32) for name in "abcd")
    forms = Forms(())
    first, again, other = (
        forms.of(ir.make("native:fma", ir.U32, (a, b, last))) for last in (c, c, d)
    )
    assert first == again != other
