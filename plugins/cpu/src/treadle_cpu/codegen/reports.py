"""Prints, and the words in which they and failed checks report values. `abi` has the records."""

from __future__ import annotations

from collections.abc import Sequence

from treadle.compiler import ir
from treadle_cpu import abi
from treadle_cpu.codegen.values import Lanes, Value
from treadle_cpu.codegen.warps import Warps
from treadle_cpu.codegen.writer import Scalar


def print_values(warps: Warps, message: int, values: Sequence[Value], mask: Value) -> None:
    warps.w.definitions[f"print{len(values)}"] = _print_function(len(values) + 1)
    with warps.each_lane(mask) as lane:
        arguments = _listed([str(message + 1), *words(warps.lanes, values, lane)])
        warps.w.do(f"call void @print{len(values)}(ptr %launch, {arguments})")


def words(lanes: Lanes, values: Sequence[Value], lane: Scalar) -> list[str]:
    """The bits of each value in one lane, as an i64."""
    found = []
    for value in values:
        bits, type = lanes.pick(value, lane), value.type
        if type is not ir.BOOL:
            type = ir.integer_type(type.bits, False)
            bits = lanes.scalars.convert("bitcast", bits, value.type, type)
        found.append(lanes.scalars.cast(bits, type, ir.U64))
    return found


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
{stores(words)}
  br label %done
done:
  ret void
}}"""


def _listed(words: Sequence[str]) -> str:
    return ", ".join(f"i64 {word}" for word in words)


def stores(words: Sequence[str]) -> str:
    """The lines that put the words at `%to`."""
    return "\n".join(
        f"  %to{n} = getelementptr i64, ptr %to, i64 {n}\n  store i64 {word}, ptr %to{n}"
        for n, word in enumerate(words)
    )
