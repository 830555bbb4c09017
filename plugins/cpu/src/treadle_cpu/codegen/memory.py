"""Loads and stores, each as the cheapest access that its lanes' addresses allow."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from treadle.compiler import ir
from treadle_cpu.codegen.gathers import Gathers, Place
from treadle_cpu.codegen.values import TRUE, Value
from treadle_cpu.codegen.writer import Scalar, aligned, llvm_type, vector_literal

MAX_SPREAD = 4  # elements that one vector access may span for each lane that it serves


class _Run(NamedTuple):
    """Neighbouring lanes that use the elements `picks` after the index `base`."""

    first: int
    base: Scalar
    picks: tuple[int, ...]

    @property
    def span(self) -> int:
        return 1 << max(self.picks).bit_length()

    @property
    def is_dense(self) -> bool:
        return self.picks == tuple(range(len(self.picks)))

    @property
    def cost(self) -> int:
        return 1 if self.is_dense or self.span == 1 else 3 + self.span // 16


class Memory(Gathers):
    """Every method needs at least one lane of `mask` to hold."""

    def load(self, type: ir.Type, place: Place, mask: Value) -> Value:
        if type is ir.BOOL:
            return self.op("cast", self.load(ir.U8, place, mask), result=ir.BOOL)
        runs = self.runs(type, place, repeats=mask.number is True)
        if not runs:
            self.scattered += 1
            return Value(type, vector=self.gather(type, place, mask))
        if self.is_long(type, place, mask):
            loaded = self.call(("load", type), lambda at, on: self.load(type, at, on), place, mask)
            assert loaded
            return loaded
        if place.index.guard is True:
            return self.load_runs(type, place, runs, mask)
        otherwise = self.w.split(place.index.guard, likely=True)
        quick = self.lanes.vector(self.load_runs(type, place, runs, mask)), self.w.current
        with self.w.at(otherwise):
            slow = self.gather(type, place, mask), otherwise
        self.w.join(self.w.current, otherwise)
        return Value(type, vector=self.w.phi(llvm_type(type, self.lanes.count), quick, slow))

    def store(self, place: Place, value: Value, mask: Value) -> None:
        if value.type is ir.BOOL:
            value = self.op("cast", value, result=ir.U8)
        type = value.type
        if place.index.is_uniform:
            scalar = self.lanes.pick(value, 0 if value.is_uniform else self.last_lane(mask))
            pointer = self.pointer(place, place.index.bases[0])
            typed = self.lanes.scalars.typed(type, scalar)
            self.w.do(f"store {typed}, ptr {pointer}, align {type.size}{place.tag}")
            return
        runs = self.runs(type, place, repeats=False)
        if not runs or any(run.span == 1 or len(set(run.picks)) < len(run.picks) for run in runs):
            self.scattered += 1
            self.scatter(place, value, mask)
            return
        if self.is_long(type, place, mask):
            self.call("store", lambda at, on, x: self.store(at, x, on), place, mask, value)
            return
        self.either(
            place.index.guard,
            lambda: self.store_runs(place, runs, value, mask),
            lambda: self.scatter(place, value, mask),
        )

    def fields_in_order(self, places: list[Place], types: list[ir.Type]) -> list[int]:
        """How to sort accesses that cover each lane's record between them. Empty if they do not."""
        first, count = places[0], len(places)
        steps = tuple(range(0, self.lanes.count * count, count))
        starts = []
        for place, type in zip(places, types, strict=True):
            index = place.index
            if not (index.has_form and len(index.bases) == 1 and index.offsets == steps):
                return []
            if (place.pointer, place.scale, type) != (first.pointer, type.size, types[0]):
                return []
            base = index.bases[0]
            starts.append(
                self.lanes.sums.get(base, (base, 0)) if isinstance(base, str) else ("", base)
            )
        root, least = min(starts)
        wanted = [(root, least + n) for n in range(count)]
        fits = sorted(starts) == wanted and types[0] is not ir.BOOL
        return [starts.index(start) for start in wanted] if fits else []

    def store_records(self, place: Place, fields: list[Value]) -> None:
        """For all lanes. `place` is that of the first field."""
        w, type, count = self.w, fields[0].type, self.lanes.count
        a, b, c, d = [*map(self.lanes.vector, fields), "poison", "poison"][:4]
        low, high = (
            w.shuffle(type, count, x, y, (*range(2 * count),)) for x, y in ((a, b), (c, d))
        )
        picks = tuple(n * count + lane for lane in range(count) for n in range(len(fields)))
        records = w.shuffle(type, 2 * count, low, high, picks)
        pointer = self.pointer(place, place.index.bases[0])
        typed = f"{llvm_type(type, len(picks))} {records}"
        w.do(f"store {typed}, ptr {pointer}, align {type.size}{place.tag}")

    def prefetch(self, place: Place) -> None:
        """Asks for each cache line that a regular access would touch."""
        index = place.index
        length = self.lanes.count // max(len(index.bases), 1)
        for row, base in enumerate(index.bases):
            offsets = index.offsets[row * length : (row + 1) * length] or (0,)
            for line in sorted({offset * place.scale // 64 for offset in offsets}):
                self.prefetch_line(self.displaced(self.pointer(place, base), line * 64))

    def prefetch_lanes(self, place: Place) -> None:
        for lane in range(self.lanes.count):
            self.prefetch_line(self.pointer(place, self.lanes.pick(place.index, lane)))

    def prefetch_ahead(self, place: Place, pointer: str) -> None:
        if place.ahead:
            self.prefetch_line(self.displaced(pointer, place.ahead))

    def prefetch_line(self, pointer: str) -> None:
        self.w.do(f"call void @llvm.prefetch(ptr {pointer}, i32 0, i32 3, i32 1)")

    def either(self, cond: Scalar, usual: Callable[[], None], other: Callable[[], None]) -> None:
        if cond is True:
            usual()
            return
        otherwise = self.w.split(cond, likely=True)
        usual()
        end, self.w.current = self.w.current, otherwise
        other()
        self.w.join(end, self.w.current)

    def last_lane(self, mask: Value) -> Scalar:
        scalar = self.lanes.scalar
        bits = scalar("or", ir.U64, self.lanes.bits(mask), 1)  # see `Lanes.first`
        zeros = scalar("cast", ir.U64, scalar("clz", ir.U64, bits), result=ir.I32)
        return scalar("sub", ir.I32, 63, zeros)

    def runs(self, type: ir.Type, place: Place, repeats: bool) -> list[_Run]:
        """Splits an access into a few compact ones, if it can. `repeats`: lanes may share."""
        if not place.index.bases:
            return []
        choices = []
        for index in (place.index, self.lanes.by_rows(place.index)):
            bytes = [offset * place.scale for offset in index.offsets] or [0] * self.lanes.count
            length = self.lanes.count // len(index.bases)
            runs = [
                _Run(first, base, tuple(b // type.size for b in bytes[first : first + length]))
                for first, base in zip(range(0, len(bytes), length), index.bases, strict=True)
            ]
            aligned = not any(byte % type.size for byte in bytes)
            if aligned and all(self.is_compact(run, repeats) for run in runs):
                choices.append(runs)
        return min(choices, key=lambda runs: sum(run.cost for run in runs), default=[])

    def is_compact(self, run: _Run, repeats: bool) -> bool:
        distinct = len(set(run.picks))
        fits = run.span <= MAX_SPREAD * len(run.picks)
        return distinct == 1 or (fits and (repeats or distinct == len(run.picks)))

    def run_mask(self, run: _Run, mask: Value) -> str:
        """Which elements of the run's span the lanes of `mask` use; empty if that is all."""
        lanes = self.lanes
        if mask.number is True:
            used = tuple(element in run.picks for element in range(run.span))
            return "" if all(used) else vector_literal(ir.BOOL, used)
        owners = self.owners(run, lanes.count)
        return self.w.shuffle(ir.BOOL, lanes.count, lanes.vector(mask), "zeroinitializer", owners)

    def owners(self, run: _Run, nobody: int) -> tuple[int, ...]:
        lane_of = {pick: run.first + n for n, pick in enumerate(run.picks)}
        return tuple(lane_of.get(element, nobody) for element in range(run.span))

    def leading_lanes(self, runs: list[_Run], mask: Value) -> int:
        """How many, if a dense access is by a fixed few first lanes, and so needs no mask."""
        count = sum(map(bool, mask.constant))
        plain = len(runs) == 1 and runs[0].is_dense and all(mask.constant[:count])
        return count if plain and count.bit_count() == 1 else 0

    def load_runs(self, type: ir.Type, place: Place, runs: list[_Run], mask: Value) -> Value:
        if count := self.leading_lanes(runs, mask):
            pointer = self.pointer(place, runs[0].base)
            few = f"load {llvm_type(type, count)}, ptr {pointer}, align {type.size}{place.tag}"
            picks = tuple(min(lane, count) for lane in range(self.lanes.count))
            padded = self.w.shuffle(type, count, self.w.emit(few), "zeroinitializer", picks)
            return Value(type, vector=padded)
        if all(run.span == 1 for run in runs):
            return Value(type, tuple(self.load_scalar(type, place, run, mask) for run in runs))
        parts = []
        for run in runs:
            if run.span == 1:
                scalar = self.load_scalar(type, place, run, mask)
                parts.append(self.lanes.splat(type, scalar, len(run.picks)))
                continue
            vector, pointer = llvm_type(type, run.span), self.pointer(place, run.base)
            self.prefetch_ahead(place, pointer)
            if mask.number is True and not run.is_dense and not self.can_mask(type):
                parts.append(self.load_in_halves(type, pointer, run, place.tag))
                continue
            # With every lane active, all that lies between their elements is in bounds too.
            filled = run._replace(picks=tuple(range(max(run.picks) + 1)))
            if used := self.run_mask(filled if mask.number is True else run, mask):
                loaded = self.w.emit(
                    f"call {vector} @llvm.masked.load({aligned('ptr', pointer, type.size)}, "
                    f"<{run.span} x i1> {used}, {vector} zeroinitializer){place.tag}"
                )
                # LLVM 22 would move the load to a later select by its mask, even past a store.
                loaded = self.w.emit(f"freeze {vector} {loaded}")
            else:
                loaded = self.w.emit(f"load {vector}, ptr {pointer}, align {type.size}{place.tag}")
            if not run.is_dense:
                loaded = self.w.shuffle(type, run.span, loaded, "poison", run.picks)
            parts.append(loaded)
        return Value(type, vector=self.lanes.concatenate(type, parts))

    def can_mask(self, type: ir.Type) -> bool:
        """Whether a masked access is an instruction."""
        return self.target.vector_bytes == 64 or (self.target.vector_bytes == 32 and type.size >= 4)

    def is_long(self, type: ir.Type, place: Place, mask: Value) -> bool:
        """Whether a regular access is a branch for each lane, and the budget for those is spent."""
        varies = place.index.has_form and bool(place.index.offsets) and not self.lanes.numbers(mask)
        return varies and not self.can_mask(type) and self.calls.is_due("masked access")

    def load_in_halves(self, type: ir.Type, pointer: str, run: _Run, tag: str) -> str:
        """Two loads that may overlap, and so end at the last element that a lane needs."""
        half = run.span // 2
        second = max(run.picks) + 1 - half
        low, high = (
            self.w.emit(f"load {llvm_type(type, half)}, ptr {at}, align {type.size}{tag}")
            for at in (pointer, self.displaced(pointer, second * type.size))
        )
        picks = tuple(pick if pick < half else pick + half - second for pick in run.picks)
        return self.w.shuffle(type, half, low, high, picks)

    def load_scalar(self, type: ir.Type, place: Place, run: _Run, mask: Value) -> str:
        pointer, length = self.pointer(place, run.base), len(run.picks)
        if length < self.lanes.count and mask.number is not True:
            row = self.lanes.scalar(
                "and", ir.U64, self.lanes.bits(mask), ~(-1 << length) << run.first
            )
            active = self.lanes.scalars.typed(ir.BOOL, self.lanes.scalar("ne", ir.U64, row, 0))
            self.w.definitions["idle"] = "@idle = private constant i64 0, align 8"
            pointer = self.w.pure(f"select {active}, ptr {pointer}, ptr @idle")
        return self.w.emit(f"load {llvm_type(type)}, ptr {pointer}, align {type.size}{place.tag}")

    def store_runs(self, place: Place, runs: list[_Run], value: Value, mask: Value) -> None:
        type, count = value.type, self.lanes.count
        whole = self.lanes.vector(value)
        if few := self.leading_lanes(runs, mask):
            if few == 1:
                typed = self.lanes.scalars.typed(type, self.lanes.pick(value, 0))
            else:
                part = self.w.shuffle(type, count, whole, "poison", tuple(range(few)))
                typed = f"{llvm_type(type, few)} {part}"
            self.store_whole(place, typed, self.pointer(place, runs[0].base), type.size, few)
            return
        for run in runs:
            part, pointer = whole, self.pointer(place, run.base)
            if len(runs) > 1 or not run.is_dense:
                part = self.w.shuffle(type, count, whole, "poison", self.owners(run, run.first))
            typed = f"{llvm_type(type, run.span)} {part}"
            if used := self.run_mask(run, mask):
                self.w.do(
                    f"call void @llvm.masked.store({typed}, {aligned('ptr', pointer, type.size)}, "
                    f"<{run.span} x i1> {used}){place.tag}"
                )
            else:
                self.store_whole(place, typed, pointer, type.size, run.span)

    def store_whole(self, place: Place, typed: str, pointer: str, size: int, count: int) -> None:
        scalar, store = self.lanes.scalar, f"store {typed}, ptr {pointer}, align"
        if place.streamed is False or size * count % 64:
            self.w.do(f"{store} {size}{place.tag}")
            self.prefetch_ahead(place, pointer)
            return
        address = self.w.pure(f"ptrtoint ptr {pointer} to i64")
        low_bit = scalar("select", ir.U64, place.streamed, 0, 1)  # makes one test of the two
        offset = scalar("and", ir.U64, scalar("or", ir.U64, address, low_bit), 63)
        # Without the fence LLVM would merge the two stores, and forget the difference.
        bypassing = f"{store} 64{place.tag}, !nontemporal {self.w.metadata('i32 1')}"
        self.either(
            scalar("ne", ir.U64, offset, 0),
            lambda: self.store_whole(place._replace(streamed=False), typed, pointer, size, count),
            lambda: self.w.do(f'{bypassing}\n  fence syncscope("singlethread") release'),
        )

    def on_stack(self, value: Value) -> Place:
        """A copy of the lanes in memory, for picking some by a number known only at run time."""
        slot = self.w.stack(llvm_type(value.type, self.lanes.count))
        place = Place(slot, self.lanes.index, value.type.size, "")
        self.store(place, value, TRUE)
        return place
