"""Expressions, and the statements that hold no others, for one warp."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import assert_never

from treadle.compiler import ir
from treadle_cpu import abi
from treadle_cpu.codegen import budgets
from treadle_cpu.codegen.arithmetic import Arithmetic
from treadle_cpu.codegen.atomics import Atomics
from treadle_cpu.codegen.checks import FIRST_VALUE, Checks, Fault
from treadle_cpu.codegen.gathers import Place
from treadle_cpu.codegen.geometry import Geometry, may_signal
from treadle_cpu.codegen.loops import Loops
from treadle_cpu.codegen.memory import Memory
from treadle_cpu.codegen.own_loops.tiles import Transfer
from treadle_cpu.codegen.own_loops.transposing import Transposer
from treadle_cpu.codegen.private_copies import PrivateCopies
from treadle_cpu.codegen.reports import print_values
from treadle_cpu.codegen.schedule import ADDRESS, DISJOINT, EVERY, SPAN, SURELY, Schedule, WholeLoad
from treadle_cpu.codegen.storage import Storage
from treadle_cpu.codegen.values import TRUE, Lanes, Value, uniform
from treadle_cpu.codegen.warps import Warps
from treadle_cpu.codegen.writer import Scalar, Writer, llvm_type
from treadle_cpu.target import Target

Env = dict[ir.Var, Value]  # each is right in the active lanes; nothing will read a missing one

MASK = ir.Var("mask", ir.BOOL)  # the active lanes
CallMaths = Callable[["Effects", ir.Op, Sequence[Value], Value], Value]  # the last is the mask

_BYTES_AHEAD = 256


class Effects:
    def __init__(
        self,
        kernel: ir.Kernel,
        target: Target,
        geometry: Geometry,
        schedule: Schedule,
        warps_at_once: int,
        call_maths: CallMaths,
    ) -> None:
        self.kernel, self.call_maths = kernel, call_maths
        self.geometry, self.schedule = geometry, schedule
        self.w = Writer(target)
        self.loops = Loops(self.w)
        self.lanes = Lanes(
            self.w, geometry.lanes, geometry.rows, not kernel.strict, target, geometry.mask_type
        )
        self.op = Arithmetic(self.lanes)
        self.memory = Memory(self.op, target)
        self.warps = Warps(self.memory, self.loops)
        self.atomics = Atomics(self.warps, may_signal(kernel.body))
        self.checks = Checks(self.op, geometry)
        self.storage = Storage(kernel, self.memory, warps_at_once)
        self.copies = PrivateCopies(kernel, self.atomics, self.storage, schedule)
        self.transposer = Transposer(self.warps, self.storage)
        self.read_variables = {e for e in ir.expressions(kernel.body) if isinstance(e, ir.Var)}
        self.params = {param: self.param(n, param) for n, param in enumerate(kernel.params)}
        self.warp = self.slot = uniform(ir.I32, 0)
        self.lane: Value | None = None  # the one that runs alone, if one does
        self.scattered: set[ir.Stmt] = set()  # the accesses that were gathers or scatters
        self.latest: dict[ir.Type, ir.Var] = {}  # the last of each type to be given a vector
        blocks = ir.I32.max if kernel.wide else ir.WIDE // kernel.threads
        self.specials: dict[tuple[str, int], Value] = {
            ("lane", 0): self.lanes.index,
            ("shared_bytes", 0): uniform(ir.I32, self.field("i32", abi.SHARED_BYTES)),
        }
        for axis, users in enumerate(geometry.order):
            extent = self.field("i32", abi.GRID + 4 * users)
            self.specials["grid_dim", axis] = uniform(ir.I32, extent, (1, blocks))

    def field(self, type: str, offset: int) -> str:
        return self.w.emit(f"load {type}, ptr {self.memory.displaced('%launch', offset)}")

    def param(self, number: int, param: ir.Param) -> Value:
        offset = abi.ARGUMENTS + 8 * (len(self.kernel.buffers) + number)
        counts = param.field in ("shape", "size") and not self.kernel.wide
        return uniform(
            param.type, self.field(llvm_type(param.type), offset), (0, ir.WIDE) if counts else None
        )

    def poll(self) -> None:
        """Returns if the launch was stopped. The loops of other functions are all short."""
        if not self.w.in_kernel:
            return
        pointer = self.memory.displaced("%launch", abi.STOP)
        stop = self.w.emit(f"load volatile i32, ptr {pointer}, align 4{self.w.alias_tag('stop')}")
        self.w.split(self.lanes.scalar("eq", ir.I32, stop, 0), likely=True).end = "ret void"

    def evaluate(self, expr: ir.Expr, env: Env) -> Value:
        match expr:
            case ir.Var():
                return env.get(expr) or uniform(expr.type, ir.from_bits(expr.type, 0))
            case ir.Op(name, type, (ir.Buffer() as a, *others)):
                return uniform(type, self.of_buffers(name, a, *others))
            case ir.Op():
                args = [self.evaluate(arg, env) for arg in expr.args]
                if expr.op == SURELY:
                    return uniform(ir.BOOL, self.lanes.surely(args[0]))
                if expr.op == EVERY:
                    return self.op("not", uniform(ir.BOOL, self.lanes.any(self.op("not", args[0]))))
                if expr.op in ir.MATH and expr.op != "rsqrt":
                    return self.call_maths(self, expr, args, env.get(MASK, TRUE))
                return self.op.apply(expr.op, expr.type, args)
            case ir.Const():
                return uniform(expr.type, expr.value)
            case ir.Param():
                return self.params[expr]
            case ir.Special():
                value = self.specials[expr.name, expr.axis]
                return value if expr.type is ir.I32 else self.op("cast", value, result=expr.type)
            case ir.Buffer():
                raise ir.InvalidIRError("a ref is left outside an address")
        assert_never(expr)

    def of_buffers(self, name: str, buffer: ir.Buffer, *others: ir.Expr) -> Scalar:
        if name == DISJOINT:
            assert isinstance(others[0], ir.Buffer)
            return self.storage.are_disjoint(buffer, others[0])
        if name == ADDRESS:
            return self.w.pure(f"ptrtoint ptr {self.storage.pointer(buffer)} to i64")
        assert name == SPAN, "a ref is left outside an address"
        return self.storage.span(buffer)

    def place(self, address: ir.Address, env: Env) -> Place:
        index = self.evaluate(address.index, env)
        place = self.storage.place(address, index, self.warp, self.lane)
        _, height, depth = self.kernel.block
        # A tall block reads more rows at once than the processor's prefetchers can follow.
        tall = height * depth >= 8 and not self.geometry.joins and address.buffer.space == "global"
        return place._replace(ahead=_BYTES_AHEAD) if tall else place

    def run(self, stmt: ir.Stmt, env: Env) -> None:
        mask, scattered = env[MASK], self.memory.scattered
        if volatile := ir.is_volatile(stmt):
            self.order_accesses(stmt, ir.Store, "release")
        match stmt:
            case ir.Assign():
                env[stmt.var] = value = self.evaluate(stmt.value, env)
                if not value.bases and value.type.size >= 4 and not _is_product(stmt.value):
                    self.latest[value.type] = stmt.var
            case ir.Load():
                mask = TRUE if isinstance(stmt, WholeLoad) else mask
                env[stmt.var] = self.memory.load(stmt.var.type, self.place(stmt.address, env), mask)
            case ir.Store():
                place = self.place(stmt.address, env)
                if streams := self.schedule.streamed.get(stmt):
                    place = place._replace(streamed=self.evaluate(streams, env).bases[0])
                self.memory.store(place, self.evaluate(stmt.value, env), mask)
            case ir.Check():
                self.check(stmt, env)
            case ir.Atomic():
                self.atomic(stmt, env)
            case ir.Warp() if stmt.var:
                args = [self.evaluate(arg, env) for arg in stmt.args]
                env[stmt.var] = self.warps.apply(stmt.op, args, mask)
            case ir.Barrier() if stmt.var and stmt.vote:  # this warp's share of the vote
                env[stmt.var] = self.warps.count(
                    self.op("and", mask, self.evaluate(stmt.vote, env))
                )
            case ir.Print():
                values = [self.evaluate(value, env) for value in stmt.values]
                print_values(self.warps, stmt.message, values, mask)
            case Transfer():
                place, tile = self.place(stmt.address, env), self.storage.pointer(stmt.tile)
                unchanging = self.evaluate(stmt.unchanging, env).bases[0]
                self.transposer.move(stmt, place, tile, env[stmt.length], unchanging)
            case ir.Prefetch():
                self.memory.prefetch(self.place(stmt.address, env))
            case ir.Fence():
                self.w.do("fence seq_cst")
            case ir.Warp() | ir.Barrier():
                pass  # lanes run in step, and regions end at barriers
            case ir.If() | ir.Loop() | ir.Scope() | ir.Break() | ir.Return() | ir.GridSync():
                raise ir.InvalidIRError(f"a {type(stmt).__name__} is control flow, not an effect")
            case _:
                assert_never(stmt)
        if volatile:
            self.order_accesses(stmt, ir.Load, "acquire")
        if self.memory.scattered > scattered:
            self.scattered.add(stmt)

    def atomic(self, stmt: ir.Atomic, env: Env) -> None:
        operands = [self.evaluate(x, env) for x in ir.operands(stmt)[2:]]
        place, mask = self.place(stmt.address, env), env[MASK] if self.lane is None else None
        if stmt.address.buffer in self.copies:
            self.copies.apply(stmt, place, operands[0], mask)
        elif old := self.atomics.apply(
            stmt, place, operands, mask, stmt.var in self.read_variables
        ):
            env[stmt.var] = old

    def store_together(self, stores: Sequence[ir.Store], env: Env) -> bool:
        """Makes one access of stores that follow each other, if they fill whole records."""
        if env[MASK].number is not True or any(store.volatile for store in stores):
            return False
        places = [self.place(store.address, env) for store in stores]
        if not (order := self.memory.fields_in_order(places, [s.value.type for s in stores])):
            return False
        values = [self.evaluate(stores[n].value, env) for n in order]
        self.memory.store_records(places[order[0]], values)
        return True

    def check(self, stmt: ir.Check, env: Env) -> None:
        self.pin(env)
        values = [self.evaluate(value, env) for value in stmt.values]
        message = values.pop(0) if stmt.message == FIRST_VALUE else uniform(ir.I32, stmt.message)
        fault = Fault(message, values.pop() if self.geometry.joins else self.slot, values)
        if isinstance(stmt.cond, ir.Op) and stmt.cond.op == "in_range":
            index, extent = (self.evaluate(arg, env) for arg in stmt.cond.args)
            self.checks.in_range(index, extent, env[MASK], fault)
        else:
            self.checks.holds(self.evaluate(stmt.cond, env), env[MASK], fault)

    def pin(self, env: Env) -> None:
        """LLVM would sink a long sum past each later check in turn, and spill all its terms."""
        self.w.spent["check"] += 1
        if self.w.spent["check"] > budgets.CHECKS_BEFORE_PINS:
            for value in filter(None, map(env.get, self.latest.values())):
                self.w.do(f"call void (...) @llvm.fake.use({self.lanes.typed(value)})")
        self.latest.clear()

    def order_accesses(self, stmt: ir.Stmt, kind: type[ir.Load | ir.Store], order: str) -> None:
        """Stops LLVM from moving accesses across this place, beside a volatile one. A global one
        of this kind also gets the order that x86 gives every access, and Arm does not."""
        self.w.do('fence syncscope("singlethread") seq_cst')
        if isinstance(stmt, kind) and stmt.address.buffer.space == "global":
            self.w.do(f"fence {order}")


def _is_product(expr: ir.Expr) -> bool:
    return isinstance(expr, ir.Op) and expr.op == "mul"
