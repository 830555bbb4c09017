// The built-ins of CUDA C++ and HIP that generated code uses. With WAVEFRONT they are HIP's.
#include "fibers.h"
#include "tensor_cores.h"
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static
typedef unsigned long long u64;

#define __syncthreads() stand_in_barrier(0)
#define __syncthreads_count(vote) stand_in_barrier(vote)
INLINE void __threadfence() {}
#ifdef WAVEFRONT
INLINE unsigned __lane_id() { return stand_in_thread % WAVEFRONT; }
INLINE u64 __ballot(int vote) {  // the wavefront's other half votes the other way
    u64 own = stand_in_ballot(vote), other = (unsigned)~own;
    return WAVEFRONT == 32 ? own : __lane_id() < 32 ? other << 32 | own : own << 32 | other;
}
INLINE unsigned __shfl(unsigned value, int lane, int width = WAVEFRONT) {
    return width == 32 ? stand_in_shuffle(value, lane) : 0xBAD;
}
#define __builtin_amdgcn_fence(order, scope) 0
#define __builtin_amdgcn_wave_barrier() stand_in_ballot(0)
#else
#define __syncwarp() stand_in_ballot(0)
INLINE unsigned __ballot_sync(unsigned mask, int vote) { return mask & stand_in_ballot(vote); }
INLINE unsigned __shfl_sync(unsigned mask, unsigned value, int lane) {
    return mask & stand_in_shuffle(value, lane);
}
#endif

#define __float_as_uint(x) __builtin_bit_cast(unsigned, (float)(x))
#define __uint_as_float(x) __builtin_bit_cast(float, (unsigned)(x))
#define __double_as_longlong(x) __builtin_bit_cast(long long, (double)(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, (long long)(x))
#define __popc __builtin_popcount
#define __popcll __builtin_popcountll
#define __brev stand_in_reverse<unsigned>
#define __brevll stand_in_reverse<u64>
#define min stand_in_min
#define max stand_in_max
#define fminf stand_in_min<float>
#define fmaxf stand_in_max<float>
#define fmin stand_in_min<double>
#define fmax stand_in_max<double>
INLINE int __clz(int x) { return x ? __builtin_clz(x) : 32; }
INLINE int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
INLINE int __mulhi(int a, int b) { return (long long)a * b >> 32; }
INLINE unsigned __umulhi(unsigned a, unsigned b) { return (u64)a * b >> 32; }
INLINE long long __mul64hi(long long a, long long b) { return (__int128)a * b >> 64; }
INLINE u64 __umul64hi(u64 a, u64 b) { return (unsigned __int128)a * b >> 64; }
INLINE float rsqrtf(float x) { return 1 / sqrt(x); }
INLINE double rsqrt(double x) { return 1 / sqrt(x); }

#define ATOMIC(name, update) \
    template <class T> T atomic##name(T *p, T x) { return stand_in_swap(p, update); }
ATOMIC(Add, *p + x) ATOMIC(Exch, x) ATOMIC(And, *p & x) ATOMIC(Or, *p | x) ATOMIC(Xor, *p ^ x)
ATOMIC(Min, min(*p, x)) ATOMIC(Max, max(*p, x))
template <class T> T atomicCAS(T *p, T old, T x) { return stand_in_swap(p, *p == old ? x : *p); }

// PTX's conversions, which host.py puts in place of `asm`. A code is searched for, not computed.
INLINE float cvt_f32_f16(unsigned short x) { return __builtin_bit_cast(_Float16, x); }
INLINE unsigned short cvt_rn_f16_f32(float x) {
    return __builtin_bit_cast(unsigned short, (_Float16)x);
}
static inline double magnitude(int code, int mantissa, int bias) {
    int exponent = code >> mantissa, fraction = code & ((1 << mantissa) - 1);
    return (exponent ? fraction + (1 << mantissa) : fraction) *
           exp2((exponent ? exponent : 1) - bias - mantissa);
}
static inline int nearest(double x, int mantissa, int bias, int largest) {
    int low = 0, high = largest;
    while (low < high) {
        int at = (low + high) / 2;
        double tie = (magnitude(at, mantissa, bias) + magnitude(at + 1, mantissa, bias)) / 2;
        if (fabs(x) > tie || (fabs(x) == tie && at % 2)) low = at + 1; else high = at;
    }
    return low;
}
#define SIGN(x) (__float_as_uint(x) >> 31)
INLINE unsigned short cvt_rn_bf16_f32(float x) {
    return x != x ? 0x7FFF : SIGN(x) << 15 | nearest(x, 7, 127, 0x7F80);
}
INLINE unsigned short cvt_rn_satfinite_e4m3x2_f32(float x) {
    return 0x101 * (x != x ? 0x7F : SIGN(x) << 7 | nearest(x, 3, 7, 0x7E));
}
INLINE unsigned short cvt_rn_satfinite_e5m2x2_f32(float x) {
    return 0x101 * (x != x ? 0x7F : SIGN(x) << 7 | nearest(x, 2, 15, 0x7B));
}
INLINE unsigned cvt_rn_f16x2_e4m3x2(unsigned short x) {  // of the low byte
    return (x & 0x7F) == 0x7F ? 0x7FFF : (x & 0x80) << 8 | cvt_rn_f16_f32(magnitude(x & 0x7F, 3, 7));
}

#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __powf powf
#define __fdividef(x, y) ((x) / (y))

// Arithmetic on one or two 16-bit floats. A double holds a product exactly, and nearly any sum.
struct f16_format { enum { MANTISSA = 10, BIAS = 15, INFINITE = 0x7C00 }; };
struct bf16_format { enum { MANTISSA = 7, BIAS = 127, INFINITE = 0x7F80 }; };
template <class F> double widened(unsigned short x) {
    int code = x & 0x7FFF;
    double size = code < F::INFINITE ? magnitude(code, F::MANTISSA, F::BIAS) : __builtin_inf();
    return code > F::INFINITE ? __builtin_nan("") : x >> 15 ? -size : size;
}
template <class F> unsigned narrowed(double x) {
    if (x != x) return 0x7FFF;
    return !!__builtin_signbit(x) << 15 | nearest(x, F::MANTISSA, F::BIAS, F::INFINITE);
}
#define HALF(name, value) template <class F, int count> \
    unsigned half_##name(unsigned first, unsigned second, unsigned third = 0) { \
        double a = widened<F>(first), b = widened<F>(second), c = widened<F>(third); \
        unsigned high = count > 1 ? half_##name<F, 1>(first >> 16, second >> 16, third >> 16) : 0; \
        return high << 16 | narrowed<F>(value); \
    }
HALF(add, a + b) HALF(sub, a - b) HALF(mul, a * b) HALF(fma, a * b + c)

// An asynchronous copy happens as late as it may, so that a missing wait shows.
static struct Copies {
    struct { void *target; const void *source; size_t size; unsigned group; } pending[64];
    unsigned first, end, groups;
} copies[1024];
static inline void copy_later(void *target, const void *source, size_t size) {
    if (((size_t)target | (size_t)source) % size) __builtin_trap();
    Copies &own = copies[stand_in_thread];
    own.pending[own.end++ % 64] = {target, source, size, own.groups};
}
static inline void commit_copies() { copies[stand_in_thread].groups++; }
static inline void wait_for_copies(unsigned but) {
    for (Copies &own = copies[stand_in_thread]; own.first != own.end; own.first++) {
        auto &copy = own.pending[own.first % 64];
        if (copy.group + but >= own.groups) break;
        __builtin_memcpy(copy.target, copy.source, copy.size);
    }
}

// Takes each parameter from where its pointer points, as cuLaunchKernel does.
template <size_t... n> struct Places {
    template <class... Parameters> static void call(void (*kernel)(Parameters...), void **values) {
        kernel(*(Parameters *)values[n]...);
    }
};
template <class... Parameters> void stand_in_launch(void (*kernel)(Parameters...), void **values) {
    Places<__integer_pack(sizeof...(Parameters))...>::call(kernel, values);
}
template <class... Parameters> void stand_in_measure(void (*)(Parameters...), size_t *sizes) {
    ((*sizes++ = sizeof(Parameters)), ...);
}
