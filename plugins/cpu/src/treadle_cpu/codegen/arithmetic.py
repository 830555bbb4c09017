"""Operations on the values of a warp: scalar wherever that is enough, else on vectors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from treadle.compiler import ir
from treadle.compiler.passes.analysis.intervals import Interval, contains, union, unwrapped, whole
from treadle_cpu.codegen.byte_dots import byte_dot
from treadle_cpu.codegen.calls import Calls
from treadle_cpu.codegen.forms import Forms
from treadle_cpu.codegen.values import FALSE, TRUE, Lanes, Number, Value, uniform
from treadle_cpu.codegen.writer import Scalar, llvm_type

_SLOW_ON_VECTORS = ("div", "rem")
_NEED_CONSTANTS = {"shl": 16, "shr": 16, "div": 1 << 15, "rem": 1 << 15}  # positive, below these
_SHORT = {"add", "sub", "mul", "neg", "abs", "min", "max", "and", *_NEED_CONSTANTS}


class Arithmetic:
    def __init__(self, lanes: Lanes) -> None:
        self.lanes = lanes
        self.forms = Forms(lanes)
        self.calls = Calls(lanes)

    def __call__(self, name: str, *operands: Value | int, result: ir.Type | None = None) -> Value:
        """Applies an operation; numbers take the type of the last value."""
        type = [x.type for x in operands if isinstance(x, Value)][-1]
        args = [x if isinstance(x, Value) else uniform(type, x) for x in operands]
        return self.apply(name, result or (ir.BOOL if name in ir.PREDICATES else type), args)

    def apply(self, name: str, result: ir.Type, args: Sequence[Value]) -> Value:
        if name == "select" and (args[0].number is not None or args[1] is args[2]):
            return args[1] if args[0].number else args[2]
        if name.startswith("native:dot_"):
            return byte_dot(self.lanes, name.removeprefix("native:dot_"), args)
        if name == "rsqrt" and self.lanes.target.vector_bytes < 64:
            return self("div", uniform(result, 1.0), self("sqrt", *args))
        if result is ir.BOOL and name in ("and", "or", "not", "select"):
            return self.logic(name, args)
        if (folded := self.folded(name, result, args)) is not None:
            return folded
        if not result.is_integer:
            exact = self.scalars(name, result, args) or self.vector(name, result, args)
            return self.hinted(name, exact, args) if result is ir.BOOL else exact
        bounds = _bounds(name, result, args)
        value = self.short(name, result, args, bounds) or self.integer(name, result, args)
        return replace(value, bounds=bounds)

    def short(
        self, name: str, result: ir.Type, args: Sequence[Value], bounds: Interval | None
    ) -> Value | None:
        """Arithmetic on bytes stays in 16 bits while it fits, for twice the lanes in a register."""
        vectors, a = self.lanes.vectors, args[0]
        if (
            name == "cast"
            and a.type.is_narrow
            and a.type.is_integer
            and not (a.bases or result.is_narrow)
        ):
            type = ir.U16 if a.type is ir.U16 else ir.I16
            short = vectors.cast(a.vector, a.type, type)
            return Value(result, vector=vectors.cast(short, type, result), other=short)
        if not (bounds and any(arg.other for arg in args) and a.type.is_integer):
            return None
        if name not in _SHORT or not all(x.other or x.is_uniform for x in args):
            return None
        ranges = [bounds, *(arg.bounds or whole(arg.type) for arg in args)]
        if name in ("add", "sub", "mul"):  # whose low bits depend only on low bits
            ranges = [bounds]
        elif name in _NEED_CONSTANTS and not 0 < (args[1].number or 0) < _NEED_CONSTANTS[name]:
            return None
        for type in (ir.I16, ir.U16):
            if all(contains(whole(type), each) for each in ranges):
                operands = [x.other or self.shortened(x, type) for x in args]
                short = vectors.apply(name, type, type, operands)
                return Value(result, vector=vectors.cast(short, type, result), other=short)
        return None

    def shortened(self, value: Value, type: ir.Type) -> Scalar:
        scalar = self.lanes.scalar("cast", value.type, value.bases[0], result=type)
        return (
            self.lanes.splat(type, scalar, self.lanes.count) if isinstance(scalar, str) else scalar
        )

    def folded(self, name: str, result: ir.Type, args: Sequence[Value]) -> Value | None:
        if all(arg.is_uniform for arg in args):
            if any(arg.number is None for arg in args):
                return None
            bases = [arg.bases[0] for arg in args]
            return uniform(result, self.lanes.scalar(name, args[-1].type, *bases, result=result))
        columns = []
        for arg in args:
            columns.append(self.lanes.numbers(arg))
            if not columns[-1]:
                return None
        numbers: list[Number] = []
        for row in zip(*columns, strict=True):
            if name == "select":
                numbers.append(row[1] if row[0] else row[2])
            elif (number := ir.evaluate(name, result, args[0].type, list(row))) is not None:
                numbers.append(number)
            else:
                return None
        return self.lanes.constant(result, numbers)

    def scalars(self, name: str, result: ir.Type, args: Sequence[Value]) -> Value | None:
        """The operation on operands that are each the same along a row, done once a row."""
        lanes = self.lanes
        if not all(arg.is_uniform for arg in args):
            if not all(a.has_form and not lanes.row_offsets(a.offsets, a.type.bits) for a in args):
                return None
            args = [lanes.by_rows(arg) for arg in args]
        rows = zip(*[arg.bases for arg in args], strict=True)
        bases = tuple([lanes.scalar(name, args[-1].type, *row, result=result) for row in rows])
        zeros = min(args[0].zeros + args[1].zeros, 64) if name == "mul" else 0
        return Value(result, bases, zeros=zeros)

    def vector(self, name: str, result: ir.Type, args: Sequence[Value]) -> Value:
        lanes = self.lanes
        if name == "select" and args[0].is_uniform:
            sides = ", ".join(map(lanes.typed, args[1:]))
            return Value(result, vector=lanes.w.pure(f"select i1 {args[0].bases[0]}, {sides}"))
        divides = name in _SLOW_ON_VECTORS and result.is_integer and args[1].number is None
        if divides and self.calls.is_due("division"):
            quotient = self.calls.call(
                name, lambda _, mask, *args: self.vector(name, result, args), "null", TRUE, args
            )
            assert quotient
            return quotient
        operands = [lanes.vector(a) if a.number is None else a.number for a in args]
        return Value(result, vector=lanes.vectors.apply(name, result, args[-1].type, operands))

    def integer(self, name: str, result: ir.Type, args: Sequence[Value]) -> Value:
        form = self.guess(name, result, args)
        if form is None or form.guard is False:
            return self.vector(name, result, args)
        if form.guard is True:
            return form
        if name not in _SLOW_ON_VECTORS or args[1].number is not None:
            return replace(form, vector=self.vector(name, result, args).vector)
        w = self.lanes.w
        otherwise = w.split(form.guard, likely=True)
        quick = self.lanes.vector(replace(form, guard=True)), w.current
        with w.at(otherwise):
            slow = self.vector(name, result, args).vector, otherwise
        w.join(w.current, otherwise)
        return replace(form, vector=w.phi(llvm_type(result, self.lanes.count), quick, slow))

    def guess(self, name: str, result: ir.Type, args: Sequence[Value]) -> Value | None:
        """A form for an integer result, under the guards of its operands and any of its own."""
        if name == "select":
            return self.scalars(name, result, args) or self.chosen(*args)
        if not all(arg.bases for arg in args):
            return None
        assumed = [a if a.guard is True else replace(a, guard=True, vector="") for a in args]
        form = None
        if all(t.is_integer and not t.is_narrow for t in (result, args[0].type)):
            if name in ("min", "max"):  # rows that are the same throughout need no guard
                form = self.scalars(name, result, assumed)
            form = form or self.forms.apply(name, result, assumed)
        if form is None or form.guard is not True:
            form = self.scalars(name, result, assumed) or form
        if form is None:
            return None
        guard = self.lanes.both(form.guard, *[arg.guard for arg in args])
        return replace(form, guard=guard, vector="")

    def chosen(self, cond: Value, a: Value, b: Value) -> Value | None:
        lanes = self.lanes
        if cond.is_uniform and a.bases and (a.offsets, len(a.bases)) == (b.offsets, len(b.bases)):
            test, pairs = cond.bases[0], zip(a.bases, b.bases, strict=True)
            bases = tuple(lanes.scalar("select", a.type, test, x, y) for x, y in pairs)
            guard = lanes.both(a.guard, b.guard)
            return Value(a.type, bases, a.offsets, guard=guard, zeros=min(a.zeros, b.zeros))
        # Bet on the side that varies; between two such, on the one computed first, since the
        # other is usually that one corrected for an edge.
        sides = [(a, True), (b, False)]
        sides.sort(key=lambda side: (not side[0].offsets, _age(side[0])))
        for side, holds in sides:
            if side.bases and (side.offsets or side.guard is not True):
                guard = lanes.both(side.guard, lanes.surely(cond, holds))
                return replace(side, guard=guard, vector="" if guard is not True else side.vector)
        return None

    def hinted(self, name: str, exact: Value, args: Sequence[Value]) -> Value:
        """Adds to a comparison of integers the scalar tests for all lanes and for none."""
        if exact.bases or name not in ir.PREDICATES:
            return exact
        if not all(arg.bases and arg.type.is_integer for arg in args):
            return exact
        a, b = [replace(arg, guard=True, vector="") for arg in args]
        compare = self.forms.compare
        every: Scalar = False
        none: Scalar = False
        if name in ("lt", "le"):
            every, none = compare(name, a, b), compare("le" if name == "lt" else "lt", b, a)
        elif name == "in_range":
            every = compare(name, a, b)
        else:
            difference = self.forms.sum("sub", a, b)
            if not difference.offsets:
                every = self.lanes.surely(self("eq", difference, 0))
            none = compare("ne", a, b)
            if name == "ne":
                every, none = none, every
        guards = [arg.guard for arg in args]
        return _with_hints(exact, self.lanes.both(every, *guards), self.lanes.both(none, *guards))

    def all_in_range(self, index: Value, extent: Value) -> Scalar:
        """The scalar test that `in_range` would be hinted with, for an index that varies."""
        if not (index.offsets and extent.bases):
            return False
        a, b = (x if x.has_form else replace(x, guard=True, vector="") for x in (index, extent))
        return self.lanes.both(self.forms.compare("in_range", a, b), index.guard, extent.guard)

    def logic(self, name: str, args: Sequence[Value]) -> Value:
        if name in ("and", "or"):
            for one, other in (args, args[::-1]):
                if one.number is not None or one is other:
                    return other if one.number is (name == "and") else one
        exact = self.folded(name, ir.BOOL, args) or self.scalars(name, ir.BOOL, args)
        if exact is not None:
            return exact
        both, either = self.lanes.both, self.lanes.either
        yes = [self.lanes.surely(arg, True) for arg in args]
        no = [self.lanes.surely(arg, False) for arg in args]
        if name == "not":
            every, none = no[0], yes[0]
        elif name == "and":
            every, none = both(*yes), either(*no)
        elif name == "or":
            every, none = either(*yes), both(*no)
        else:
            every, none = (
                either(both(yes[0], s[1]), both(no[0], s[2]), both(s[1], s[2])) for s in (yes, no)
            )
        if name == "select" or not self.lanes.has_wide_masks:
            return _with_hints(self.vector(name, ir.BOOL, args), every, none)
        type = self.lanes.mask_type
        wide = self.lanes.vectors.apply(name, type, type, [*map(self.lanes.wide, args)])
        return _with_hints(self.lanes.from_wide(wide), every, none)


def _with_hints(exact: Value, every: Scalar, none: Scalar) -> Value:
    return (
        TRUE if every is True else FALSE if none is True else replace(exact, all=every, none=none)
    )


def _age(value: Value) -> int:
    base = value.bases[0] if value.bases else 0
    return int(base[2:]) if isinstance(base, str) and base[2:].isdigit() else 0


def _bounds(name: str, result: ir.Type, args: Sequence[Value]) -> Interval | None:
    """Bounds that hold in every lane, the idle ones too."""
    if args[-1].type.is_float or not (args[0].type.is_narrow or any(arg.bounds for arg in args)):
        return None
    given = [arg.bounds or whole(arg.type) for arg in args]
    if name in ("cast", "bitcast"):
        found: Interval | None = given[0]
    elif name == "select":
        found = union(given[1], given[2])
    else:
        found = unwrapped(name, result, given)
    return found if found and contains(whole(result), found) else None
