"""Integers as linear forms of a launch's coordinates, given its grid and its integer arguments."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

_LARGEST = 2**31  # a larger factor may have wrapped


class Atom:
    """An unknown integer between `low` and `high`. Either may be infinite."""

    __slots__ = ("high", "low")

    def __init__(self, low: float = -math.inf, high: float = math.inf) -> None:
        self.low, self.high = low, high


class Form(NamedTuple):
    """`constant`, plus each atom times its factor."""

    terms: frozenset[tuple[Atom, int]] = frozenset()
    constant: int = 0

    @classmethod
    def of(cls, atom: Atom) -> Form:
        return cls(frozenset({(atom, 1)}))

    def plus(self, other: Form, times: int = 1) -> Form:
        terms = dict(self.terms)
        for atom, factor in other.terms:
            terms[atom] = terms.get(atom, 0) + factor * times
        kept = frozenset(term for term in terms.items() if term[1])
        return Form(kept, self.constant + other.constant * times)

    def times(self, factor: int) -> Form:
        return Form().plus(self, factor)

    @property
    def may_wrap(self) -> bool:
        return any(abs(factor) >= _LARGEST for _, factor in self.terms)


Facts = tuple[Form, ...]  # none of them is negative
Range = tuple[float, float]


def ascending(terms: Iterable[tuple[Atom, int]]) -> list[tuple[Atom, int]]:
    return sorted(terms, key=lambda term: (abs(term[1]), term[0].high - term[0].low))


def _narrowed(terms: Sequence[tuple[Atom, int]], bounds: Range, facts: Facts) -> Range:
    """By the facts about a multiple of just this sum."""
    (low, high), (first, own) = bounds, terms[0]
    for fact in facts:
        factors = dict(fact.terms) if len(fact.terms) == len(terms) else {}
        theirs = factors.get(first)
        if theirs and all(factors.get(atom, 0) * own == factor * theirs for atom, factor in terms):
            edge = fact.constant * abs(own) // abs(theirs)
            if (own > 0) == (theirs > 0):
                low = max(low, -edge)
            else:
                high = min(high, edge)
    return low, high


def partial_ranges(terms: Sequence[tuple[Atom, int]], facts: Facts) -> list[Range]:
    """Of the sums of the first none, one, two and so on of the terms."""
    ranges: list[Range] = [(0, 0)]
    for end, (atom, factor) in enumerate(terms, 1):
        ends = sorted(factor * n for n in _narrowed([(atom, 1)], (atom.low, atom.high), facts))
        low, high = ranges[-1][0] + ends[0], ranges[-1][1] + ends[1]
        ranges.append(_narrowed(terms[:end], (low, high), facts))
    return ranges


def range_of(form: Form, facts: Facts = ()) -> Range:
    low, high = partial_ranges(ascending(form.terms), facts)[-1]
    return low + form.constant, high + form.constant


def told_by(sites: Sequence[tuple[Form, Facts]]) -> set[Atom]:
    """The atoms whose values follow from that of a form, whichever of these it was.

    As with a number's digits, an atom does if its factor exceeds the span of the lesser terms.
    """
    terms = sites[0][0].terms
    if any(form.terms != terms for form, _ in sites):
        return set()
    lowest = min(form.constant for form, _ in sites)
    step = math.gcd(*(form.constant - lowest for form, _ in sites)) or 1
    which = Atom(0, (max(form.constant for form, _ in sites) - lowest) // step)
    every = {atom for form, facts in sites for each in (form, *facts) for atom, _ in each.terms}
    told = {atom for atom in every if _is_pinned(atom, sites)}
    varying = ascending(
        term
        for term in (*terms, (which, step))
        if term[0] not in told and term[0].high != term[0].low
    )
    ranges = [partial_ranges(varying, facts) for _, facts in sites]
    for at in reversed(range(len(varying))):
        span = max(each[at][1] for each in ranges) - min(each[at][0] for each in ranges)
        if not span < abs(varying[at][1]):
            break
        told.add(varying[at][0])
    return told


def _is_pinned(atom: Atom, sites: Sequence[tuple[Form, Facts]]) -> bool:
    return len({end for _, facts in sites for end in range_of(Form.of(atom), facts)}) == 1
