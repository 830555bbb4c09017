"""Checks and prints: the records that `abi` describes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from treadle.compiler import ir
from treadle_cpu import abi
from treadle_cpu.codegen.geometry import Geometry
from treadle_cpu.codegen.values import Value
from treadle_cpu.codegen.warps import Warps
from treadle_cpu.codegen.writer import Scalar, literal


class Reports:
    def __init__(self, warps: Warps, geometry: Geometry) -> None:
        self.warps = warps
        self.op = warps.op
        self.lanes = warps.lanes
        self.w = warps.w
        self.geometry = geometry

    def check(
        self,
        message: int,
        cond: Value,
        values: Callable[[], Sequence[Value]],
        mask: Value,
        warp: Value,
    ) -> None:
        """Ends the whole call at the first lane that fails."""
        lanes, w = self.lanes, self.w
        if (surely := lanes.surely(cond)) is True:
            return
        passed = []
        if surely is not False:
            doubtful = w.split(surely, likely=True)
            passed, w.current = [w.current], doubtful
        failing = lanes.bits(self.op("and", mask, self.op("not", cond)))
        decided = cond.is_uniform or (mask.number is True and (cond.only_if or cond.has_form))
        if not (passed and decided):
            failed = w.split(lanes.scalar("eq", ir.U64, failing, 0), likely=True)
            passed, w.current = [*passed, w.current], failed
        lane = lanes.first(failing)
        first = lanes.scalar("mul", ir.I32, warp.bases[0], lanes.count)
        slot = literal(ir.I32, lanes.scalar("add", ir.I32, first, lane))
        words = self.words(values(), lane)
        w.definitions[f"fail{len(words)}"] = self.fail_function(len(words))
        arguments = ["ptr %launch", "i64 %block", f"i32 {slot}", f"i64 {message}", *words]
        w.do(f"call void @fail{len(words)}({', '.join(arguments)})")
        w.current.end = "ret void"
        w.current = passed[0]
        if len(passed) > 1:
            w.join(*passed)

    def print(self, message: int, values: Sequence[Value], mask: Value) -> None:
        self.w.definitions[f"print{len(values)}"] = _print_function(len(values) + 1)
        with self.warps.each_lane(mask) as lane:
            words = ", ".join([f"i64 {message + 1}", *self.words(values, lane)])
            self.w.do(f"call void @print{len(values)}(ptr %launch, {words})")

    def words(self, values: Sequence[Value], lane: Scalar) -> list[str]:
        scalars, words = self.lanes.scalars, []
        for value in values:
            bits, type = self.lanes.pick(value, lane), value.type
            if type is not ir.BOOL:
                type = ir.integer_type(type.bits, False)
                bits = scalars.convert("bitcast", bits, value.type, type)
            words.append(f"i64 {scalars.cast(bits, type, ir.U64)}")
        return words

    def fail_function(self, count: int) -> str:
        values = [f"%value{n}" for n in range(count)]
        fields = ["%message", "%bx", "%by", "%bz", "%tx", "%ty", "%tz", *values]
        pitch, height = self.geometry.pitch, self.geometry.block[1]
        return f"""
define private void @fail{count}(ptr %launch, i64 %block, i32 %slot, {_listed(fields[:1] + values)})
    cold noinline nounwind optnone {{
  %faulted = getelementptr i8, ptr %launch, i64 {abi.FAULTED}
  %earlier = atomicrmw xchg ptr %faulted, i32 1 seq_cst
  %first = icmp eq i32 %earlier, 0
  br i1 %first, label %record, label %done
record:
  %grid = load <2 x i32>, ptr %launch, align 4
  %grid64 = zext <2 x i32> %grid to <2 x i64>
  %gx = extractelement <2 x i64> %grid64, i32 0
  %gy = extractelement <2 x i64> %grid64, i32 1
  %bx = urem i64 %block, %gx
  %line = udiv i64 %block, %gx
  %by = urem i64 %line, %gy
  %bz = udiv i64 %line, %gy
  %slot64 = zext i32 %slot to i64
  %tx = urem i64 %slot64, {pitch}
  %row = udiv i64 %slot64, {pitch}
  %ty = urem i64 %row, {height}
  %tz = udiv i64 %row, {height}
  %field = getelementptr i8, ptr %launch, i64 {abi.FAULT}
  %to = load ptr, ptr %field
{_stores(fields)}
  %stop = getelementptr i8, ptr %launch, i64 {abi.STOP}
  store atomic i32 1, ptr %stop seq_cst, align 4
  br label %done
done:
  ret void
}}"""


def _print_function(count: int) -> str:
    words = [f"%word{n}" for n in range(count)]
    return f"""
define private void @print{count - 1}(ptr %launch, {_listed(words)}) noinline nounwind {{
  %field = getelementptr i8, ptr %launch, i64 {abi.OUTPUT}
  %output = load ptr, ptr %field
  %start = atomicrmw add ptr %output, i64 {count} monotonic
  %end = add i64 %start, {count}
  %second = getelementptr i64, ptr %output, i64 1
  %capacity = load i64, ptr %second
  %fits = icmp ule i64 %end, %capacity
  br i1 %fits, label %record, label %done
record:
  %records = getelementptr i64, ptr %output, i64 {abi.OUTPUT_HEADER_WORDS}
  %to = getelementptr i64, ptr %records, i64 %start
{_stores(words)}
  br label %done
done:
  ret void
}}"""


def _listed(words: Sequence[str]) -> str:
    return ", ".join(f"i64 {word}" for word in words)


def _stores(words: Sequence[str]) -> str:
    return "\n".join(
        f"  %to{n} = getelementptr i64, ptr %to, i64 {n}\n  store i64 {word}, ptr %to{n}"
        for n, word in enumerate(words)
    )
