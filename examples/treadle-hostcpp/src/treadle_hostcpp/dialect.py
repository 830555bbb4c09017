"""C++20 in which a thread is a coroutine, and a barrier suspends it."""

from __future__ import annotations

from treadle.runtime.cfamily import TYPES, Dialect, Entry, Type

# All threads reach each barrier together, so it is enough to resume them in turn.
_LAUNCHER = """
#include <coroutine>
#include <stddef.h>
#include <stdint.h>

struct Launch { int grid[3], shared_bytes; void *shared, **buffers; const uint64_t *params; };
struct Place { int block[3], thread[3]; };
struct Thread {
    struct promise_type {
        Thread get_return_object() {
            return {std::coroutine_handle<promise_type>::from_promise(*this)};
        }
        std::suspend_never initial_suspend() { return {}; }
        std::suspend_always final_suspend() noexcept { return {}; }
        void return_void() {}
        void unhandled_exception() {}
    };
    std::coroutine_handle<> handle;
};
static Thread kernel(const Launch &launch, Place place);

extern "C" void run(const Launch &launch) {
    Thread threads[X * Y * Z];
    for (int z = 0; z < launch.grid[2]; z++)
    for (int y = 0; y < launch.grid[1]; y++)
    for (int x = 0; x < launch.grid[0]; x++) {
        for (int t = 0; t < X * Y * Z; t++)
            threads[t] = kernel(launch, {{x, y, z}, {t % X, t / X % Y, t / X / Y}});
        while (!threads[0].handle.done())
            for (Thread thread : threads) thread.handle.resume();
        for (Thread thread : threads) thread.handle.destroy();
    }
}
"""


class HostCpp(Dialect):
    """Only what is required. The portability passes supply the maths, warps and other atomics."""

    barrier = "co_await std::suspend_always{}"
    fence = "__sync_synchronize()"
    end_thread = "co_return"

    def __init__(self) -> None:
        self.types = {type: f"{type.name}_t" for type in TYPES.values() if type.is_integer}
        self.types |= {TYPES["bool"]: "bool", TYPES["float32"]: "float", TYPES["float64"]: "double"}
        self.storage = {"shared": "static thread_local", "constant": "static const"}
        self.specials = {
            "thread_idx": "place.thread[{axis}]",
            "block_idx": "place.block[{axis}]",
            "grid_dim": "launch.grid[{axis}]",
            "shared_bytes": "launch.shared_bytes",
        }
        self.functions = {"min": "({0} < {1} ? {0} : {1})", "max": "({0} < {1} ? {1} : {0})"}
        for name in ("min", "max", "abs", "sqrt", "floor", "ceil", "trunc", "rint", "fma"):
            builtin = f"__builtin_f{name}" if name in ("min", "max", "abs") else f"__builtin_{name}"
            self.functions |= {f"{name}.float32": f"{builtin}f", f"{name}.float64": builtin}
        cas = "__sync_val_compare_and_swap({pointer}, {expected}, {value})"
        self.atomics = {("cas", TYPES["uint32"]): cas, ("cas", TYPES["uint64"]): cas}

    def bitcast(self, operand: str, source: Type, result: Type) -> str:
        return f"__builtin_bit_cast({self.types[result]}, {operand})"

    def preamble(self, entry: Entry) -> str:
        return "constexpr int X = {}, Y = {}, Z = {};".format(*entry.block) + _LAUNCHER

    def header(self, entry: Entry) -> str:
        lines = ["static Thread kernel(const Launch &launch, Place place) {"]
        for number, (name, type) in enumerate(entry.buffers):
            lines.append(f"auto {name} = ({type})launch.buffers[{number}];")
        for number, (name, type) in enumerate(entry.params):
            lines.append(f"{type} {name};")
            lines.append(f"__builtin_memcpy(&{name}, launch.params + {number}, sizeof {name});")
        if entry.dynamic_shared:
            lines.append("auto {} = ({})launch.shared;".format(*entry.dynamic_shared))
        # Without a `co_await`, a kernel that has no barrier would be no coroutine.
        return "\n    ".join([*lines, "co_await std::suspend_never{};"])
