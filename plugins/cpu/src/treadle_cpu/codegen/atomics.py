"""Atomic operations. Only global memory needs the processor's: one thread runs a whole block."""

from __future__ import annotations

from collections.abc import Callable

from treadle.compiler import ir
from treadle_cpu.codegen.gathers import Place
from treadle_cpu.codegen.instructions import Instructions
from treadle_cpu.codegen.values import TRUE, Value, uniform
from treadle_cpu.codegen.warps import Warps
from treadle_cpu.codegen.writer import Scalar, llvm_type

_RELAXED = "monotonic", "monotonic"


class Atomics:
    """If threads may signal, each acquires and releases, as x86's locked instructions do anyway.

    Programs rely on it: the block that takes the last ticket reads the others' results with no
    fence of its own, and Arm would let those loads run before the atomic.
    """

    def __init__(self, warps: Warps, signals: bool) -> None:
        self.order, self.order_if_unchanged = ("acq_rel", "acquire") if signals else _RELAXED
        self.warps = warps
        self.memory = warps.memory
        self.lanes = warps.lanes
        self.w = warps.w

    def apply(
        self,
        stmt: ir.Atomic,
        place: Place,
        operands: list[Value],
        mask: Value | None,
        wanted: bool,
        is_own: bool = False,
        is_rare: bool = False,
    ) -> Value | None:
        """`operands` are the value and any expected one. Without `mask`, one lane runs alone.

        `wanted`: the old value is read. `is_own`: no other worker can reach the place.
        """
        name, value = stmt.op, operands[0]
        is_own |= stmt.address.buffer.space != "global"
        update = self.plain if is_own else self.locked
        combines = name not in ("cas", "exchange") and not value.type.is_narrow
        if mask is None:
            pointer, scalars = self.memory.pointer(place, place.index.bases[0]), operands
            old = update(name, value.type, pointer, [x.bases[0] for x in scalars], place.tag)
            return uniform(value.type, old)
        if place.index.is_uniform and combines and (name == "add" or not wanted):
            pointer = self.memory.pointer(place, place.index.bases[0])
            if not value.type.is_float or name != "add":
                total = self.warps.reduce(name, value, mask).bases[0]
                old = update(name, value.type, pointer, [total], place.tag)
                before = self.warps.sums_before(value, mask) if wanted else None
                return before and self.warps.op("add", uniform(value.type, old), before)
            if not wanted:
                bits = self.lanes.bits(mask)

                def by_one_lane() -> None:  # as after a warp's sum
                    own = self.lanes.pick(value, self.lanes.first(bits))
                    update(name, value.type, pointer, [own], place.tag)

                def by_all() -> None:
                    self.add_in_order(pointer, value, mask, place.tag if is_own else None)

                is_one = self.lanes.scalar(
                    "eq", ir.U64, self.lanes.scalar("popcount", ir.U64, bits), 1
                )
                self.memory.either(is_one, by_one_lane, by_all)
                return None
        are_neighbours = self.lanes.counts_lanes(place.index) and place.scale == value.type.size
        if is_own and combines and are_neighbours:
            earlier = self.memory.load(value.type, place, mask)
            vectors = self.lanes.vector(earlier), self.lanes.vector(value)
            new = Instructions(self.w, self.lanes.count, False).apply(
                name, value.type, value.type, vectors
            )
            self.memory.store(place, Value(value.type, vector=new), mask)
            return earlier

        def write(place: Place, mask: Value, *operands: Value) -> Value | None:
            if is_rare:  # each locked update would wait for its own cache miss
                self.memory.prefetch_lanes(place)
            return self.lane_by_lane(name, place, [*operands], mask, update, wanted)

        if is_rare or self.memory.calls.is_due("atomic"):
            return self.memory.call((name, update, wanted, is_rare), write, place, mask, *operands)
        return write(place, mask, *operands)

    def lane_by_lane(
        self,
        name: ir.AtomicOp,
        place: Place,
        operands: list[Value],
        mask: Value,
        update: Callable[[ir.AtomicOp, ir.Type, str, list[Scalar], str], str],
        wanted: bool,
    ) -> Value | None:
        memory, type = self.memory, operands[0].type
        kept = [x if x.is_uniform else memory.on_stack(x) for x in (place.index, *operands)]
        results = memory.on_stack(uniform(type, 0)) if wanted else None
        with self.warps.each_lane(mask) as number:
            lane = uniform(ir.I32, number)
            index, *scalars = (
                (x if isinstance(x, Value) else memory.load(t, x._replace(index=lane), TRUE)).bases[
                    0
                ]
                for x, t in zip(kept, (place.index.type, type, type), strict=False)
            )
            old = update(name, type, memory.pointer(place, index), scalars, place.tag)
            if results:
                memory.store(results._replace(index=lane), uniform(type, old), TRUE)
        return memory.load(type, results, TRUE) if results else None

    def plain(
        self, name: ir.AtomicOp, type: ir.Type, pointer: str, operands: list[Scalar], tag: str
    ) -> str:
        scalars, where = self.lanes.scalars, f"ptr {pointer}, align {type.size}{tag}"
        old = self.w.emit(f"load {llvm_type(type)}, {where}")
        new = operands[0]
        if name == "cas":
            raw = ir.integer_type(type.bits, False)
            bits = [scalars.convert("bitcast", x, type, raw) for x in (old, operands[1])]
            new = scalars.select(type, scalars.binary("icmp eq", raw, *bits), new, old)
        elif name != "exchange":
            new = self.lanes.exact.apply(name, type, type, [old, new])
        self.w.do(f"store {scalars.typed(type, new)}, {where}")
        return old

    def locked(
        self, name: ir.AtomicOp, type: ir.Type, pointer: str, operands: list[Scalar], tag: str
    ) -> str:
        if name == "cas":
            return self.swap(type, pointer, operands[1], operands[0])[0]
        if type.is_float and name != "exchange":
            exact = self.lanes.exact
            return self.retry(
                type, pointer, lambda old: exact.apply(name, type, type, [old, *operands])
            )
        unsigned = "u" if type.kind == "uint" and name in ("min", "max") else ""
        instruction = "xchg" if name == "exchange" else unsigned + name
        typed = self.lanes.scalars.typed(type, operands[0])
        return self.w.emit(f"atomicrmw {instruction} ptr {pointer}, {typed} {self.order}")

    def add_in_order(self, pointer: str, value: Value, mask: Value, own_tag: str | None) -> None:
        """One update for the warp, which rounds just as lane after lane would."""
        name = llvm_type(value.type)
        addends = self.lanes.typed(self.warps.neutral_where_idle("add", value, mask))

        def total(old: str) -> str:
            return self.w.pure(f"call {name} @llvm.vector.reduce.fadd({name} {old}, {addends})")

        if own_tag is None:
            self.retry(value.type, pointer, total)
        else:
            where = f"ptr {pointer}, align {value.type.size}{own_tag}"
            self.w.do(f"store {name} {total(self.w.emit(f'load {name}, {where}'))}, {where}")

    def swap(self, type: ir.Type, pointer: str, expected: Scalar, new: Scalar) -> tuple[str, str]:
        """The old value, and whether it was replaced."""
        scalars, raw = self.lanes.scalars, ir.Type("its bits", "uint", type.bits)
        old, new = (
            scalars.typed(raw, scalars.convert("bitcast", x, type, raw)) for x in (expected, new)
        )
        pair = self.w.emit(
            f"cmpxchg ptr {pointer}, {old}, {new} {self.order} {self.order_if_unchanged}"
        )
        found, done = (
            self.w.pure(f"extractvalue {{i{type.bits}, i1}} {pair}, {n}") for n in (0, 1)
        )
        return scalars.convert("bitcast", found, raw, type), done

    def retry(self, type: ir.Type, pointer: str, change: Callable[[str], str]) -> str:
        w, name = self.w, llvm_type(type)
        # Few processors load 128 bits atomically, and a torn value only costs another try.
        kind, order = ("atomic", " monotonic") if type.bits <= 64 else ("volatile", "")
        first = w.emit(f"load {kind} {name}, ptr {pointer}{order}, align {type.size}"), w.current
        w.join(w.current)
        old = w.register()
        found, done = self.swap(type, pointer, old, change(old))
        w.phi(name, first, (found, w.current), name=old)
        after = w.block("swapped")
        w.branch(done, after, w.current, likely=True)
        w.current = after
        return old
