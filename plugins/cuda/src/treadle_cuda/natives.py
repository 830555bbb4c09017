"""NVIDIA's own instructions for what CUDA C++'s intrinsics ask, and their wrappers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

_APPROXIMATE = ("exp", "exp10", "log", "log2", "log10", "sin", "cos", "tan")
_FUNCTION = "static __device__ __forceinline__"
# By type: its name in PTX, and the capabilities from which it has fma, and all of these.
_HALVES = {"float16": ("f16", 60, 60), "bfloat16": ("bf16", 80, 90)}
_ARITHMETIC = {"add": 2, "sub": 2, "mul": 2, "fma": 3}

_COPY_ASYNC = f"""
template <class Whole>
{_FUNCTION} void td_copy_async(void *target, const void *source, bool is_aligned) {{
    if (!is_aligned && !td_fits<Whole>((const void *)((size_t)target | (size_t)source)))
        return td_store<Whole, unsigned>(target, false, td_load<Whole, unsigned>(source, false));
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" :: "r"(
        (unsigned)__cvta_generic_to_shared(target)), "l"(source), "n"(sizeof(Whole)) : "memory");
}}"""


class Native(NamedTuple):
    """A template for the printer, and what must stand before the kernel if it is used."""

    template: str
    definition: str = ""


def operations(capability: int) -> dict[str, Native]:
    """By their names in `Dialect.functions`."""
    table = {f"native:{name}.float32": Native(f"__{name}f") for name in _APPROXIMATE}
    table |= {"native:pow.float32": Native("__powf"), "native:div.float32": Native("__fdividef")}
    for type, (short, oldest_fma, oldest) in _HALVES.items():
        for name, arity in _ARITHMETIC.items():
            if capability >= (oldest_fma if name == "fma" else oldest):
                for suffix, native in _half_arithmetic(name, short, arity):
                    table[f"native:{name}{suffix}.{type}"] = native
    if capability >= 80:
        table["native:copy_async"] = Native(
            "td_copy_async<td_bytes{size}>({target}, {source}, {is_aligned})", _COPY_ASYNC
        )
        table["native:commit"] = Native('asm volatile("cp.async.commit_group;" ::: "memory")')
        table["native:wait"] = Native('asm volatile("cp.async.wait_group {0};" ::: "memory")')
    return table


def half_atomics(capability: int) -> dict[str, Native]:
    """By the type that they add."""
    return {
        type: Native(
            f"td_atomic_add_{short}({{pointer}}, {{value}})",
            f"""
{_FUNCTION} unsigned short td_atomic_add_{short}(void *at, unsigned short x) {{
    unsigned short old;
    asm volatile("atom.add.noftz.{short} %0, [%1], %2;" : "=h"(old) : "l"(at), "h"(x) : "memory");
    return old;
}}""",
        )
        for type, short, oldest in (("float16", "f16", 70), ("bfloat16", "bf16", 90))
        if capability >= oldest
    }


def _half_arithmetic(name: str, short: str, arity: int) -> Iterator[tuple[str, Native]]:
    """`.rn` keeps a product and a sum from being fused, so that other devices give the same."""

    def define(suffix: str, type: str, letter: str) -> str:
        names = "abc"[:arity]
        places = ", ".join(f"%{n}" for n in range(arity + 1))
        given = ", ".join(f'"{letter}"({each})' for each in names)
        return f"""
{_FUNCTION} {type} td_{name}_{suffix}({", ".join(f"{type} {each}" for each in names)}) {{
    {type} y; asm("{name}.rn.{suffix} {places};" : "={letter}"(y) : {given}); return y;
}}"""

    yield "", Native(f"td_{name}_{short}", define(short, "unsigned short", "h"))
    # Each half of the result is asked for by itself, and the compiler sees that it is one call.
    pairs = ", ".join(f"{{{2 * n}}} | (unsigned){{{2 * n + 1}}} << 16" for n in range(arity))
    for suffix, shift in (("_low", 0), ("_high", 16)):
        template = f"(unsigned short)(td_{name}_{short}x2({pairs}) >> {shift})"
        yield suffix, Native(template, define(f"{short}x2", "unsigned", "r"))
