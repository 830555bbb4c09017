"""Fits the maths library's polynomials and writes treadle/compiler/maths/coefficients.py.

Needs mpmath and NumPy. Each fit minimises the largest weighted error by Lawson's reweighted least
squares. Coefficients are rounded one at a time, lowest first, and the rest refitted to make up.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import mpmath as mp
import numpy as np

mp.mp.prec = 200
OUTPUT = Path(__file__).parents[1] / "src/treadle/compiler/maths/coefficients.py"
POINTS = 300
Function = Callable[[Any], Any]


class Fit(NamedTuple):
    """`weight` turns an error in `target` into a relative error in the function's result."""

    name: str
    meaning: str
    target: Function
    weight: Function
    interval: tuple[float, float]
    terms: tuple[int, int]  # for float32 and float64; 0 where the type does not use it
    interval64: tuple[float, float] | None = None


def of_square(function: Function) -> Function:
    return lambda z: function(mp.sqrt(z))


def erfc_scaled(t: Any) -> Any:
    x = 3 * (1 + t) / (1 - t)
    return mp.erfc(x) * mp.exp(x * x) * (1 + 2 * x)


def stirling(x: Any) -> Any:
    return (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2) * x


FITS = [
    Fit(
        "EXP",
        "exp(x) = 1 + x + x**2 P(x)",
        lambda x: (mp.expm1(x) - x) / x**2,
        lambda x: x**2 / mp.expm1(x),
        (-0.3467, 0.3467),
        (5, 10),
    ),
    Fit(
        "LOG",
        "log(1 + x) = x + x**2 P(x)",
        lambda x: (mp.log1p(x) - x) / x**2,
        lambda x: x**2 / mp.log1p(x),
        (-0.2929, 0.4143),
        (8, 20),
    ),
    Fit(
        "ATANH",
        "2 atanh(x) = 2 x + 2 x**3 / 3 + x**5 P(x**2)",
        of_square(lambda x: (2 * mp.atanh(x) - 2 * x - 2 * x**3 / 3) / x**5),
        lambda z: z**2 / 2,
        (0, 0.0295),
        (3, 7),
    ),
    Fit(
        "SIN",
        "sin(x) = x + x**3 P(x**2)",
        of_square(lambda x: (mp.sin(x) - x) / x**3),
        of_square(lambda x: x**3 / mp.sin(x)),
        (0, 0.619),
        (3, 6),
    ),
    Fit(
        "COS",
        "cos(x) = 1 + x**2 P(x**2)",
        of_square(lambda x: (mp.cos(x) - 1) / x**2),
        of_square(lambda x: x**2 / mp.cos(x)),
        (0, 0.619),
        (4, 7),
    ),
    Fit(
        "ASIN",
        "asin(x) = x + x**3 P(x**2)",
        of_square(lambda x: (mp.asin(x) - x) / x**3),
        of_square(lambda x: x**3 / mp.asin(x)),
        (0, 0.25),
        (5, 12),
    ),
    Fit(
        "ATAN",
        "atan(x) = x + x**3 P(x**2)",
        of_square(lambda x: (mp.atan(x) - x) / x**3),
        of_square(lambda x: x**3 / mp.atan(x)),
        (0, 1),
        (8, 20),
    ),
    Fit(
        "ERF_ROOT",
        "4 (1 - erfc(x)**(1/4)) = x + x P(x)",
        lambda x: 4 * (1 - mp.root(mp.erfc(x), 4)) / x - 1,
        lambda x: x * (mp.root(mp.erfc(x), 4) ** 3 + 1e-5) / mp.erf(x),
        (0, 3.95),
        (10, 0),
    ),
    Fit(
        "ERF",
        "erf(x) = x + x P(x**2)",
        of_square(lambda x: mp.erf(x) / x - 1),
        of_square(lambda x: x / mp.erf(x)),
        (0, 1),
        (0, 12),
    ),
    Fit(
        "ERFC",
        "erfc(x) exp(x**2) (1 + 2 x) = 1 + P((x - 3) / (x + 3))",
        lambda t: erfc_scaled(t) - 1,
        lambda t: 1 / erfc_scaled(t),
        (-1, 0.55),
        (10, 23),
        (-1, 0.81),
    ),
    Fit(
        "RSQRT",
        "1 / sqrt(x) = P(x), to 16 bits",
        lambda x: 1 / mp.sqrt(x),
        mp.sqrt,
        (3 / 4, 27 / 32),
        (3, 3),
    ),
    Fit(
        "LGAMMA",
        "lgamma(2 + x) = x P(x)",
        lambda x: mp.loggamma(2 + x) / x,
        lambda x: x / mp.loggamma(2 + x),
        (-0.5, 0.5),
        (9, 19),
    ),
    Fit(
        "STIRLING",
        "lgamma(x) = (x - 1/2) log(x) - x + log(2 pi) / 2 + P(1 / x**2) / x",
        of_square(lambda r: stirling(1 / r)),
        of_square(lambda r: r / 12),
        (0, 0.01),
        (2, 5),
    ),
]


def lawson(basis: Any, residual: Any) -> Any:
    emphasis = np.ones(len(residual))
    for _ in range(60):
        root = np.sqrt(emphasis)
        solution = np.linalg.lstsq(basis * root[:, None], residual * root)[0]
        emphasis *= np.abs(basis @ solution - residual) + 1e-100
        emphasis /= emphasis.max()
    return solution


def chebyshev_monomials(count: int, low: float, high: float) -> list[Any]:
    """The interval's Chebyshev polynomials, as exact coefficients of powers of x."""
    slope, shift = 2 / (mp.mpf(high) - low), (mp.mpf(low) + high) / (mp.mpf(low) - high)
    rows = [np.array([mp.mpf(i == 0) for i in range(count + 1)])]
    for degree in range(1, count):
        product = shift * rows[-1] + slope * np.roll(rows[-1], 1)
        rows.append(product if degree == 1 else 2 * product - rows[-2])
    return rows


def solve(fit: Fit, dtype: Any, terms: int) -> tuple[list[float], float]:
    """The coefficients, and their largest weighted error in units of half an epsilon."""
    low, high = fit.interval64 if dtype is np.float64 and fit.interval64 else fit.interval
    nodes = np.cos(np.pi * (np.arange(POINTS) + 0.5) / POINTS)
    x = (low + high) / 2 + (high - low) / 2 * nodes
    exact = [(v, fit.target(v)) for v in map(mp.mpf, x)]
    weight = np.array([abs(float(fit.weight(v))) for v, _ in exact])
    monomials = chebyshev_monomials(terms, low, high)
    coefficients = np.array([mp.mpf(0)] * terms)

    def residual() -> Any:
        descending = list(coefficients[::-1])
        return weight * np.array([float(y - mp.polyval(descending, v)) for v, y in exact])

    # Solving for a correction to the exact residual lets float64 reach beyond its own precision.
    for index, first in enumerate([0, *range(terms)]):
        free = terms - first
        basis = np.polynomial.chebyshev.chebvander(nodes, free - 1) * (weight * x**first)[:, None]
        for amount, row in zip(lawson(basis, residual()), monomials, strict=False):
            coefficients[first:] += row[:free] * mp.mpf(amount)
        if index:
            coefficients[first] = mp.mpf(float(dtype(float(coefficients[first]))))
    return [float(c) for c in coefficients], np.abs(residual()).max() * 2 / np.finfo(dtype).eps


def half_pi_parts(bits: int, dtype: Any) -> list[float]:
    """Four numbers that sum to pi / 2; all but the last have only `bits` bits."""
    parts, rest = [], mp.pi / 2
    for _ in range(3):
        with mp.workprec(bits):
            parts.append(float(+rest))
        rest -= parts[-1]
    return [*parts, float(dtype(float(rest)))]


def table(name: str, meaning: str, rows: list[list[Any]]) -> str:
    text = f"# {meaning}\n{name} = (\n"
    for row in rows:
        lines = [", ".join(map(repr, row[i : i + 3])) for i in range(0, len(row), 3)]
        text += "    (" + ",\n     ".join(lines) + "),\n"
    return text + ")\n"


def main() -> None:
    tables = []
    for fit in FITS:
        rows = []
        for dtype, terms in zip((np.float32, np.float64), fit.terms, strict=True):
            row, error = solve(fit, dtype, terms) if terms else ([], 0.0)
            print(f"{fit.name} {dtype.__name__}: {terms} terms, error {error:.2g} half-epsilons")
            rows.append(row)
        tables.append(table(fit.name, fit.meaning, rows))
    parts = [half_pi_parts(11, np.float32), half_pi_parts(30, np.float64)]
    tables.append(table("HALF_PI", "pi / 2, in parts whose small multiples are exact", parts))
    with mp.workprec(1400):
        digits = int(mp.ldexp(2 / mp.pi, 1280))
    OUTPUT.write_text(
        '"""Written by packages/compiler/tools/fit_maths.py.\n\n'
        'Each table has a row for float32 and one for float64, lowest power first.\n"""\n\n'
        "# fmt: off\n" + "".join(tables) + "# floor(2**1280 * 2 / pi)\nTWO_OVER_PI = int(\n"
        + "".join(f'    "{f"{digits:0320x}"[i : i + 80]}"\n' for i in range(0, 320, 80))
        + "    , 16)\n"
    )  # fmt: skip


if __name__ == "__main__":
    main()
