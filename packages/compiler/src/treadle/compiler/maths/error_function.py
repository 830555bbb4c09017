# mypy: disable-error-code="no-untyped-def, no-untyped-call"
"""The error function and its complement."""

from treadle.compiler import Const, fma, func
from treadle.compiler.language import ops
from treadle.compiler.maths.coefficients import ERF, ERF_ROOT, ERFC
from treadle.compiler.maths.exponentials import exp, exp_of_pair
from treadle.compiler.maths.formats import (
    add_exactly,
    at_most,
    is_negative,
    multiply_pairs,
    polynomial,
)

ERFC_VANISHES = (10.25, 27.5)


@func
def _erfc_over_gaussian(F: Const, a):
    return (1 + polynomial(F, (a - 3) / (a + 3), ERFC)) / fma(a, 2.0, 1.0)


@func
def erf(F: Const, x):
    if F.width == 32:
        # The fourth root of erfc is smooth enough for one polynomial. Squaring it twice, written
        # in terms of its distance from 1, keeps the relative accuracy near zero.
        a = at_most(abs(x), 3.95)
        w = fma(polynomial(F, a, ERF_ROOT), a, a)
        w = fma(w * -0.125, w, w)
        result = fma(w * -0.25, w, w)
    else:
        a = at_most(abs(x), 6.0)
        z = a * a
        near = fma(polynomial(F, z, ERF), a, a)
        result = ops.select(a < 1, near, 1 - exp(F, -z) * _erfc_over_gaussian(F, a))
    return ops.copysign(result, x)


@func
def erfc(F: Const, x):
    a = at_most(abs(x), ERFC_VANISHES[F.row])
    product, rest = multiply_pairs(F, -a, F.float(0), a, F.float(0))
    result = exp_of_pair(F, *add_exactly(product, rest)) * _erfc_over_gaussian(F, a)
    return ops.select(a == 0, 1.0, ops.select(is_negative(F, x), 2 - result, result))
