"""Device functions that generated CUDA C++ and HIP call."""

from __future__ import annotations

from treadle.compiler.abi import relaunch, status

REGULAR = "#define TD_REGULAR 1\n#define TD_RESTRICT __restrict__\n"
"""Starts a text whose launch must have aligned arrays, and read-only ones that nothing overlaps."""

_IRREGULAR = "#define TD_REGULAR 0\n#define TD_RESTRICT\n"

# The narrow way is set apart, or the compiler may take both ways for the same and keep only it.
# An empty `asm` does that for loads, since a volatile one can cost the array its read-only cache.
# A pointer cast can leave an irregular array misaligned even for the unit.
WIDE_ACCESSES = """
struct __attribute__((may_alias, aligned(16))) td_bytes16 { unsigned word[4]; };
struct __attribute__((may_alias, aligned(8))) td_bytes8 { unsigned word[2]; };
struct __attribute__((may_alias, aligned(4))) td_bytes4 { unsigned word[1]; };
struct __attribute__((may_alias, aligned(2))) td_bytes2 { unsigned short word[1]; };
template <class Whole> static __device__ __forceinline__ bool td_fits(const void *at) {
    return (size_t)at % sizeof(Whole) == 0;
}
template <class Whole, class Unit>
static __device__ __forceinline__ Whole td_load_units(const void *at) {
    asm volatile("");
    typedef const Unit __attribute__((may_alias)) any;
    Whole whole = {};
    #pragma unroll
    for (unsigned n = 0; n < sizeof(Whole); n += sizeof(Unit))
        whole.word[n / 4] |= (unsigned)((any *)at)[n / sizeof(Unit)] << 8 * (n % 4);
    return whole;
}
template <class Whole, class Unit>
static __device__ __forceinline__ void td_store_units(void *at, Whole whole) {
    typedef volatile Unit __attribute__((may_alias)) any;
    #pragma unroll
    for (unsigned n = 0; n < sizeof(Whole); n += sizeof(Unit))
        ((any *)at)[n / sizeof(Unit)] = (Unit)(whole.word[n / 4] >> 8 * (n % 4));
}
template <class Whole, class Unit>
static __device__ __forceinline__ Whole td_load(const void *at, bool is_aligned) {
    if (is_aligned || td_fits<Whole>(at)) return *(const Whole *)at;
    if (!TD_REGULAR && !td_fits<Unit>(at)) return td_load_units<Whole, unsigned char>(at);
    return td_load_units<Whole, Unit>(at);
}
template <class Whole, class Unit>
static __device__ __forceinline__ void td_store(void *at, bool is_aligned, Whole whole) {
    if (is_aligned || td_fits<Whole>(at)) *(Whole *)at = whole;
    else if (!TD_REGULAR && !td_fits<Unit>(at)) td_store_units<Whole, unsigned char>(at, whole);
    else td_store_units<Whole, Unit>(at, whole);
}"""

RING_ALARM = f"**(volatile unsigned **)({{pointer}} + {status.ALARM}) = 1"


def without_assumptions(text: str) -> str:
    return _IRREGULAR + text.removeprefix(REGULAR)


def grid_barrier(carried_words: int) -> str:
    """`td_next_phase` waits for the grid, and gives the header as the phase left it.

    The last block to arrive copies the header for all to read, and clears it for the next phase.
    """
    return f"""
static __device__ __forceinline__ volatile unsigned *td_next_phase(
    volatile unsigned *header, volatile unsigned *record, unsigned turn)
{{
    volatile unsigned *own = header + {relaunch.DRIVER_WORDS};
    volatile unsigned *arrived = own, *released = own + 1, *copy = own + 2;
    __syncthreads();
    if (threadIdx.x + threadIdx.y + threadIdx.z == 0) {{
        __threadfence();
        unsigned blocks = gridDim.x * gridDim.y * gridDim.z;
        if (atomicAdd((unsigned *)arrived, 1u) + 1 == turn * blocks) {{
            __threadfence();
            for (int n = 0; n <= {carried_words}; n++) copy[n] = header[n], header[n] = 0;
            if (record[{status.CLAIM}]) copy[0] = 0;
            __threadfence();
            *released = turn;
        }}
        while (*released != turn) {{}}
        __threadfence();
    }}
    __syncthreads();
    return copy;
}}"""
