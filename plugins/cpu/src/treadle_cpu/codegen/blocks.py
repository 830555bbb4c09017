"""The kernel's function: a loop over blocks, and in it a loop over warps for each region."""

from __future__ import annotations

from dataclasses import replace

from treadle.compiler import ir
from treadle_cpu import abi, jit
from treadle_cpu.codegen import maths
from treadle_cpu.codegen.effects import MASK, Effects, Env
from treadle_cpu.codegen.geometry import Geometry
from treadle_cpu.codegen.liveness import Live
from treadle_cpu.codegen.loops import Carried
from treadle_cpu.codegen.own_loops.choices import LoopChoices
from treadle_cpu.codegen.regions import Regions
from treadle_cpu.codegen.schedule import JOINED, Schedule
from treadle_cpu.codegen.shapes import VECTOR, Shape
from treadle_cpu.codegen.values import TRUE, Value, uniform
from treadle_cpu.codegen.writer import Block, literal
from treadle_cpu.target import Target


class KernelWriter(LoopChoices):
    """`kept` has the shapes in which variables cross barriers. Writing widens them as it must, and
    sets `stale` if it had relied on one: then the text is wrong, and a new writer must start over.
    """

    def __init__(
        self,
        regions: Regions,
        geometry: Geometry,
        target: Target,
        schedule: Schedule,
        kept: dict[ir.Var, Shape],
    ) -> None:
        copies = geometry.warps if regions.has_barriers else 1
        effects = Effects(regions.kernel, target, geometry, schedule, copies, maths.call)
        super().__init__(effects, regions.liveness)
        self.regions, self.geometry = regions, geometry
        self.kept = kept
        self.slots: dict[ir.Var, tuple[Shape | None, list[tuple[str, int]]]] = {}
        self.next_block: Block = self.w.block("next")

    @property
    def stale(self) -> bool:
        return any(shape != self.kept.get(var) for var, (shape, _) in self.slots.items())

    def write(self) -> str:
        self.each_block()
        self.effects.loops.finish()
        self.effects.checks.finish([self.effects.specials["block_idx", axis] for axis in range(3)])
        self.effects.storage.finish()
        for block in self.w.blocks if self.schedule.streamed else ():
            if block.end == "ret void":
                block.lines.append("call void @llvm.x86.sse.sfence()")
        return jit.VECTORISE * self.schedule.vectorises_loops + self.w.text(
            f"void @{abi.ENTRY}(ptr %launch, ptr noalias align 64 %scratch, i64 %first, i64 %end)"
        )

    def each_block(self) -> None:
        w, scalar, specials = self.w, self.lanes.scalar, self.effects.specials
        grid = [specials["grid_dim", axis] for axis in range(3)]
        starts, rest = [], "%first"
        for extent in grid:
            length = self.lanes.scalars.cast(extent.bases[0], ir.U32, ir.U64)
            starts.append(w.emit(f"trunc i64 {w.emit(f'urem i64 {rest}, {length}')} to i32"))
            rest = w.emit(f"udiv i64 {rest}, {length}")
        w.join(w.entry)
        head, indices = w.current, [w.register() for _ in grid]
        with w.at(w.split(scalar("lt", ir.I64, "%block", "%end"))):
            self.effects.copies.merge_if_finishing()
            w.current.end = "ret void"
        self.effects.poll()
        for axis, (index, extent) in enumerate(zip(indices, grid, strict=True)):
            assert extent.bounds
            specials["block_idx", axis] = uniform(ir.I32, index, (0, extent.bounds[1] - 1))
        count = self.join_blocks(indices[0]) if self.geometry.joins else "1"
        if self.body(self.regions.kernel.body, {MASK: TRUE}, frozenset()) is not None:
            w.jump(self.next_block)
        w.current, carry = self.next_block, count
        later = w.emit(f"add i64 %block, {w.emit(f'zext i32 {count} to i64')}")
        steps = [Carried("i64", "%block", "%first", later)]
        for index, start, extent in zip(indices, starts, grid, strict=True):
            moved = w.emit(f"add i32 {index}, {carry}")
            wraps = w.emit(f"icmp eq i32 {moved}, {extent.bases[0]}")
            later = w.emit(f"select i1 {wraps}, i32 0, i32 {moved}")
            steps.append(Carried("i32", index, start, later))
            carry = w.emit(f"zext i1 {wraps} to i32")
        self.effects.loops.close(w.entry, head, steps)

    def join_blocks(self, x: str) -> str:
        """Counts the blocks from this one on that lie side by side, and are this call's."""
        scalar, most = self.lanes.scalar, self.geometry.joins
        ours = scalar("min", ir.I64, scalar("sub", ir.I64, "%end", "%block"), most)
        beside = scalar("sub", ir.I32, self.effects.specials["grid_dim", 0].bases[0], x)
        count = scalar("min", ir.I32, scalar("cast", ir.I64, ours, result=ir.I32), beside)
        self.effects.params[JOINED] = uniform(ir.I32, count, (1, most))
        return str(count)

    def statement(self, stmt: ir.Stmt, env: Env, after: Live) -> Env | None:
        if isinstance(stmt, ir.Scope):
            return self.region(stmt, env, after)
        if isinstance(stmt, ir.Return):
            self.w.jump(self.next_block)
            return None
        return super().statement(stmt, env, after)

    def region(self, region: ir.Scope, env: Env, after: Live) -> Env | None:
        w, warps = self.w, self.geometry.warps
        if warps == 1 or self.is_for_first_warp(region):
            return self.warp(region, uniform(ir.I32, 0), env, after)
        before = w.current
        w.join(before)
        head, number = w.current, w.register()
        end = self.warp(region, uniform(ir.I32, number, (0, warps - 1)), env, after)
        if end is None:
            return None
        carried = [Carried("i32", number, "0", w.emit(f"add nuw nsw i32 {number}, 1"))]
        if region.body and isinstance(vote := region.body[0], ir.Barrier) and vote.var in end:
            total = w.register()
            end[vote.var] = self.op("add", uniform(ir.I32, total), end[vote.var])
            carried.append(Carried("i32", total, "0", literal(ir.I32, end[vote.var].bases[0])))
        self.effects.loops.close(
            before, head, carried, w.emit(f"icmp ult i32 {carried[0].later}, {warps}")
        )
        return end

    def is_for_first_warp(self, region: ir.Scope) -> bool:
        """Whether it is one branch that no other warp takes, like a tree reduction's last steps."""
        recipes = self.regions.recipes
        match region.body:
            case (ir.If(cond, _, ()) as stmt,) if all(var in recipes for var in ir.reads(stmt)):
                cond = ir.map_expr(cond, lambda e: recipes[e] if isinstance(e, ir.Var) else e)
                for number in range(1, self.geometry.warps):
                    self.enter_warp(uniform(ir.I32, number))
                    if self.effects.evaluate(cond, {}).number is not False:
                        return False
                return True
        return False

    def enter_warp(self, number: Value) -> Value:
        """Returns the mask of the lanes that have a thread."""
        self.effects.warp = number
        slot = self.op("add", self.op("mul", number, self.lanes.count), self.lanes.index)
        self.effects.slot = slot
        indices, present = self.geometry.threads(self.op, slot)
        self.effects.specials.update({("thread_idx", axis): indices[axis] for axis in range(3)})
        return present

    def warp(self, region: ir.Scope, number: Value, outer: Env, after: Live) -> Env | None:
        """Runs the region for one warp, and returns the block's uniform values after it."""
        effects, (_, _, _, shared, recipes) = self.effects, self.regions
        env, live = outer | {MASK: self.enter_warp(number)}, self.liveness.before(region, after)
        for var in ir.variables(region.body):
            if var in live and var not in shared:
                value = effects.evaluate(recipes[var], {}) if var in recipes else self.fetch(var)
                env.update({var: value} if value else {})
        if (end := self.body(region.body, env, after)) is None:
            return None
        results = {var: end[var] for var in self.changed(region, after) if var in end}
        for var, value in results.items():
            if var not in shared and var not in recipes:
                self.keep(var, value)
        # A loop that ran thread by thread leaves such a value only in the lanes that have one.
        alike = {
            var: value if value.is_uniform else uniform(var.type, self.lanes.pick(value, 0))
            for var, value in results.items()
            if var in shared
        }
        return self.updated(outer, region, alike)

    def addresses(self, var: ir.Var) -> list[str]:
        """Of the parts of a variable, for the present warp."""
        storage, shape = self.effects.storage, self.kept.get(var)
        _, slots = self.slots.setdefault(var, (shape, []))
        types = self.shapes.types(shape, var.type) if shape else []
        while len(slots) < len(types):
            size = ir.I32.size if var.type is ir.BOOL else var.type.size
            nbytes = size * self.lanes.count if types[len(slots)].startswith("<") else 8
            slots.append((storage.reserve(nbytes * storage.copies), nbytes))
        return [storage.of_warp(start, n, self.effects.warp) for start, n in slots[: len(types)]]

    def fetch(self, var: ir.Var) -> Value | None:
        addresses, tag = self.addresses(var), self.w.alias_tag("kept")
        if (shape := self.kept.get(var)) is None:
            return None
        pairs = zip(self.shapes.types(shape, var.type), addresses, strict=True)
        parts = [self.w.emit(f"load {type}, ptr {at}, align 1{tag}") for type, at in pairs]
        value = self.shapes.value(shape, var.type, parts)
        if var.type is not ir.BOOL or shape != VECTOR:
            return value
        bits, full = self.lanes.bits(value), (1 << self.lanes.count) - 1
        every, none = (self.lanes.scalar("eq", ir.U64, bits, wanted) for wanted in (full, 0))
        return replace(value, all=every, none=none)

    def keep(self, var: ir.Var, value: Value) -> None:
        if var.type is ir.BOOL:  # the bits themselves give better hints
            value = replace(value, all=False, none=False)
        shape = self.kept[var] = self.shapes.widen(self.kept.get(var), value)
        types, parts = self.shapes.types(shape, var.type), self.shapes.parts(shape, var.type, value)
        for type, part, at in zip(types, parts, self.addresses(var), strict=True):
            self.w.do(f"store {type} {part}, ptr {at}, align 1{self.w.alias_tag('kept')}")
