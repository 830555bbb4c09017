"""What one launch's threads touch. An address that only one thread has needs no atomic update."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from treadle.compiler import ir
from treadle.grad.adjoint.forms import Atom, Facts, Form, range_of, told_by
from treadle.grad.adjoint.normal_form import counters, exit_test
from treadle.grad.adjoint.stencils import Axis, Shift, owner_shifts

_NEVER: Facts = (Form(constant=-1),)


class Accesses(NamedTuple):
    """Statements that no thread reaches are in none of these."""

    contended_stores: frozenset[ir.Stmt]  # two threads may store to one address
    contended_loads: frozenset[ir.Buffer]
    repeated: frozenset[
        ir.Buffer
    ]  # two trips of a thread, or two threads, may store to one address
    overwritten: frozenset[ir.Buffer]  # that, or one trip may
    trips: frozenset[tuple[ir.Stmt, int]]  # a power of two that bounds a loop's trips, if known
    steady_loads: frozenset[ir.Stmt]  # in a loop, but a thread's address never changes
    uniform_loads: frozenset[ir.Stmt]  # the lanes that meet there have one address
    shifts: frozenset[tuple[ir.Stmt, Shift]]  # for a stencil's loads, to the threads that own them


class Extents(NamedTuple):
    """For each argument, from which byte to which it may be loaded, and be written."""

    loaded: dict[int, tuple[float, float]]
    written: dict[int, tuple[float, float]]


class _Truth(NamedTuple):
    """What follows if a bool holds, and if it does not."""

    holds: Facts = ()
    fails: Facts = ()


class _Site(NamedTuple):
    stmt: ir.Stmt
    byte: Form
    facts: Facts
    depth: int
    arms: dict[ir.If, int]  # which body it is in, of each branch around it


_Values = dict[ir.Expr, Form | _Truth]


def steering_params(kernel: ir.Kernel) -> list[ir.Param]:
    """The integer params on which `analyse` depends."""
    feeds: dict[ir.Expr | None, list[ir.Expr]] = {}
    for stmt in ir.walk(kernel.body):
        if isinstance(stmt, ir.Assign):
            feeds.setdefault(stmt.var, []).append(stmt.value)
        elif isinstance(stmt, ir.If | ir.Check):
            feeds.setdefault(None, []).append(stmt.cond)
        elif address := ir.address_of(stmt):
            feeds.setdefault(None, []).append(address.index)
    used: set[ir.Expr] = set()
    pending = list(feeds.get(None, ()))
    while pending:
        for expr in set(ir.subexpressions(pending.pop())) - used:
            used.add(expr)
            pending += feeds.get(expr, ()) if not expr.type.is_float else ()
    return [param for param in kernel.params if param in used and param.type.is_integer]


def analyse(
    kernel: ir.Kernel, grid: Sequence[int], params: Mapping[ir.Param, int]
) -> tuple[Accesses, Extents]:
    """Of a kernel in normal form."""
    walk = _Walk(kernel.block, grid)
    walk.body(kernel.body, {param: Form(constant=n) for param, n in params.items()}, (), 0)
    loads: dict[ir.Buffer, list[_Site]] = {}
    stores: dict[ir.Buffer, list[_Site]] = {}
    extents = Extents({}, {})
    for site in walk.sites:
        address, is_load = ir.address_of(site.stmt), isinstance(site.stmt, ir.Load)
        assert address is not None
        if not isinstance(site.stmt, ir.Atomic):
            (loads if is_load else stores).setdefault(address.buffer, []).append(site)
        if address.buffer.space == "global":
            known, (low, high) = extents[not is_load], range_of(site.byte, site.facts)
            high += (ir.target(site.stmt) or ir.operands(site.stmt)[2]).type.size
            others = known.get(address.buffer.number, (low, high))
            known[address.buffer.number] = min(low, others[0]), max(high, others[1])
    repeated = {b for b, sites in stores.items() if not walk.tell_apart(b, sites, with_trips=True)}
    same_place = {buffer for buffer, sites in stores.items() if _may_coincide(sites)}
    read = [site for sites in loads.values() for site in sites]
    contended = {b: sites for b, sites in loads.items() if not walk.tell_apart(b, sites)}
    axes = [*map(Axis, walk.threads, walk.blocks, kernel.block, grid)]
    shifts = {
        (site.stmt, shift)
        for sites in (() if walk.counts else contended.values())
        for site, shift in zip(
            sites, owner_shifts([(s.byte, s.facts) for s in sites], axes) or (), strict=False
        )
    }
    accesses = Accesses(
        frozenset(
            s.stmt for b, sites in stores.items() for s in sites if not walk.tell_apart(b, [s])
        ),
        frozenset(contended),
        frozenset(repeated),
        frozenset(repeated | same_place),
        frozenset(walk.trips.items()),
        frozenset(s.stmt for s in read if s.depth and walk.depends_only(s, walk.threads)),
        frozenset(s.stmt for s in read if walk.depends_only(s, walk.counts)),
        frozenset(shifts),
    )
    return accesses, extents


def _may_coincide(sites: list[_Site]) -> bool:
    """Whether one trip of a thread may run two of these statements with the same address."""
    told = told_by([(site.byte, site.facts) for site in sites])
    are_fixed = all(atom in told for site in sites for atom, _ in site.byte.terms)
    alike: dict[Form | None, list[_Site]] = {}
    for site in sites:
        alike.setdefault(site.byte if are_fixed else None, []).append(site)
    return any(
        all(b.arms.get(branch, arm) == arm for branch, arm in a.arms.items())
        for group in alike.values()
        for a, b in itertools.combinations(group, 2)
    )


class _Walk:
    def __init__(self, block: Sequence[int], grid: Sequence[int]) -> None:
        self.grid = grid
        self.threads = [Atom(0, n - 1) for n in block]
        self.blocks = [Atom(0, n - 1) for n in grid]
        self.number = Form()
        for atom, extent in zip(self.threads[::-1], block[::-1], strict=True):
            self.number = self.number.times(extent).plus(_varying(atom))
        self.counts: list[Atom] = []  # of the trips so far, in the loop at each depth
        self.divisions: dict[tuple[Form, int], tuple[Form, Form]] = {}
        self.sites: list[_Site] = []
        self.arms: dict[ir.If, int] = {}
        self.trips: dict[ir.Stmt, int] = {}

    def depends_only(self, site: _Site, atoms: list[Atom]) -> bool:
        """On these, and on the block."""
        return all(atom in atoms or atom in self.blocks for atom, _ in site.byte.terms)

    def tell_apart(self, buffer: ir.Buffer, sites: list[_Site], with_trips: bool = False) -> bool:
        """Whether an address tells which thread made one of these accesses, and in which trip."""
        wanted = [] if buffer.space == "local" else [*self.threads]
        wanted += self.blocks if buffer.space == "global" else []
        wanted += self.counts[: max(site.depth for site in sites)] if with_trips else []
        told = told_by([(site.byte, site.facts) for site in sites])
        for (dividend, _), parts in reversed(self.divisions.items()):
            if told.issuperset(atom for part in parts for atom, _ in part.terms):
                told |= told_by([(dividend, site.facts) for site in sites])
        return all(atom in told or atom.low >= atom.high for atom in wanted)

    def body(self, body: ir.Body, values: _Values, facts: Facts, depth: int) -> None:
        for stmt in body:
            if address := ir.address_of(stmt):
                byte = self.integer(address.index, values).times(address.scale)
                if not isinstance(stmt, ir.Prefetch):
                    byte = byte.plus(Form(constant=address.offset))
                    self.sites.append(_Site(stmt, byte, facts, depth, self.arms))
            if isinstance(stmt, ir.Check):
                facts += self.truth(stmt.cond, values).holds
            elif isinstance(stmt, ir.If):
                self.branch(stmt, values, facts, depth)
            elif isinstance(stmt, ir.Loop):
                self.loop(stmt, values, facts, depth)
            elif isinstance(stmt, ir.Assign) and not stmt.var.type.is_float:
                evaluate = self.truth if stmt.var.type is ir.BOOL else self.integer
                values[stmt.var] = evaluate(stmt.value, values)
            elif var := ir.target(stmt):
                values.pop(var, None)

    def branch(self, stmt: ir.If, values: _Values, facts: Facts, depth: int) -> None:
        ends, around = [], self.arms
        for arm, learnt in enumerate(self.truth(stmt.cond, values)):
            if _NEVER[0] not in learnt:
                ends.append(own := dict(values))
                self.arms = around | {stmt: arm}
                self.body(ir.bodies(stmt)[arm], own, facts + learnt, depth)
        self.arms = around
        for var in ir.assigned([stmt]):
            values.pop(var, None)
            if ends and var in ends[0] and ends[0][var] == ends[-1].get(var):
                values[var] = ends[0][var]

    def loop(self, loop: ir.Loop, values: _Values, facts: Facts, depth: int) -> None:
        if depth == len(self.counts):
            self.counts.append(Atom(0))
        count = self.counts[depth]
        starts = {
            var: (self.integer(var, values), self.integer(step, values))
            for var, step in counters(loop).items()
        }
        for var in ir.assigned(loop.body):
            values.pop(var, None)
        own = dict(values)
        for var, (start, step) in starts.items():
            form = start.plus(Form.of(count), step.constant)
            if not step.terms and not form.may_wrap:
                own[var] = form
        goes_on, most = self.truth(exit_test(loop), own).fails, math.inf
        for fact in goes_on:
            if (pace := -dict(fact.terms).get(count, 0)) > 0:
                room = range_of(fact.plus(Form.of(count), pace), facts)[1]
                most = min(most, room // pace) if room < math.inf else most
        if most < math.inf:
            self.trips[loop] = 1 << max(int(most), 0).bit_length()
            goes_on += (Form(frozenset({(count, -1)}), int(most)),)
        self.body(loop.body[1:], own, facts + goes_on, depth + 1)

    def integer(self, expr: ir.Expr, values: _Values) -> Form:
        match expr:
            case ir.Const(_, value):
                return Form(constant=int(value))
            case ir.Special("thread_idx" | "block_idx" as name, axis):
                return _varying((self.threads if name == "thread_idx" else self.blocks)[axis])
            case ir.Special("grid_dim", axis):
                return Form(constant=self.grid[axis])
            case ir.Special("lane"):
                return self.divided(self.number, ir.WARP_SIZE)[1]
            case ir.Op():
                form = self.operation(expr, values)
                return Form.of(Atom()) if form is None else _wrapped(form, expr.type)
        found = values.setdefault(expr, Form.of(Atom()))
        assert isinstance(found, Form)
        return found

    def operation(self, expr: ir.Op, values: _Values) -> Form | None:
        if expr.op == "select":
            cond = self.truth(expr.args[0], values)
            is_known = _NEVER in cond
            return (
                self.integer(expr.args[1 if cond.fails == _NEVER else 2], values)
                if is_known
                else None
            )
        if not all(arg.type.is_integer for arg in expr.args):
            return None
        forms = [self.integer(arg, values) for arg in expr.args]
        a, b, source = forms[0], forms[-1], expr.args[0].type
        if not any(form.terms for form in forms):
            value = ir.evaluate(
                expr.op, expr.type, source, [source.wrap(f.constant) for f in forms]
            )
            return None if value is None else Form(constant=int(value))
        if expr.op in ("add", "sub"):
            return a.plus(b, 1 if expr.op == "add" else -1)
        if expr.op == "neg":
            return a.times(-1)
        low, high = range_of(a)
        if expr.op in ("cast", "bitcast"):
            fits = expr.type.min <= low and high <= expr.type.max and source.min <= low
            return (
                a
                if fits
                or (source.kind == expr.type.kind == "int" and source.bits <= expr.type.bits)
                else None
            )
        if expr.op == "mul" and not (a.terms and b.terms):
            return a.times(b.constant) if a.terms else b.times(a.constant)
        n = b.constant
        if b.terms or n < 0:
            return None
        if expr.op == "shl" and n < source.bits:
            return a.times(1 << n)
        divisors = {"div": n, "rem": n, "shr": 1 << min(n, 63), "and": 0 if n & (n + 1) else n + 1}
        if (divisor := divisors.get(expr.op)) and low >= 0 and high <= source.max:
            return self.divided(a, divisor)[expr.op in ("rem", "and")]
        return None

    def divided(self, dividend: Form, divisor: int) -> tuple[Form, Form]:
        most = range_of(dividend)[1]
        if divisor == 1 or most < divisor:
            return (dividend, Form()) if divisor == 1 else (Form(), dividend)
        parts = Form.of(Atom(0, most // divisor)), Form.of(Atom(0, divisor - 1))
        return self.divisions.setdefault((dividend, divisor), parts)

    def truth(self, expr: ir.Expr, values: _Values) -> _Truth:
        match expr:
            case ir.Const(_, value):
                return _Truth((), _NEVER) if value else _Truth(_NEVER, ())
            case ir.Op("not", _, (a,)):
                return _Truth(*self.truth(a, values)[::-1])
            case ir.Op("and", _, (a, b)):
                return _both(self.truth(a, values), self.truth(b, values))
            case ir.Op("or", _, (a, b)):
                opposites = (_Truth(*self.truth(each, values)[::-1]) for each in (a, b))
                return _Truth(*_both(*opposites)[::-1])
            case ir.Op("select", _, (cond, a, b)) if _NEVER in (known := self.truth(cond, values)):
                return self.truth(a if known.fails == _NEVER else b, values)
            case ir.Op(name, _, (a, b)) if a.type.is_integer:
                return _compared(name, a.type, self.integer(a, values), self.integer(b, values))
        found = values.get(expr)
        return found if isinstance(found, _Truth) else _Truth()


def _varying(atom: Atom) -> Form:
    return Form.of(atom) if atom.high else Form()


def _wrapped(form: Form, type: ir.Type) -> Form:
    """Unknown if it may overflow. An unsigned form may be negative, which its users check."""
    is_unsigned = type.kind == "uint"
    if is_unsigned and form.terms and form.constant > type.max // 2:  # as in `i + (unsigned)-1`
        form = form.plus(Form(constant=type.max + 1), -1)
    low, high = range_of(form)
    overflows = type.max < high < math.inf or (not is_unsigned and -math.inf < low < type.min)
    return Form.of(Atom()) if overflows or form.may_wrap else form


def _both(a: _Truth, b: _Truth) -> _Truth:
    if _NEVER in (a.holds, b.holds):
        return _Truth(_NEVER, ())
    fails = b.fails if a.fails == _NEVER else a.fails if b.fails == _NEVER else ()
    return _Truth(a.holds + b.holds, fails)


def _compared(name: str, type: ir.Type, a: Form, b: Form) -> _Truth:
    if type.kind == "uint" and min(range_of(a)[0], range_of(b)[0]) < 0:
        return _Truth()
    at_most, at_least, one = b.plus(a, -1), a.plus(b, -1), Form(constant=1)
    holds: Facts = {
        "lt": (at_most.plus(one, -1),),
        "le": (at_most,),
        "in_range": (a, at_most.plus(one, -1)),
    }.get(name, (at_most, at_least))
    fails: Facts = (holds[0].plus(one).times(-1),) if len(holds) == 1 else ()
    ranges = [range_of(fact) for fact in holds]
    if any(high < 0 for _, high in ranges):
        holds, fails = _NEVER, ()
    elif all(low >= 0 for low, _ in ranges):
        fails = _NEVER
    return _Truth(fails, holds) if name == "ne" else _Truth(holds, fails)
