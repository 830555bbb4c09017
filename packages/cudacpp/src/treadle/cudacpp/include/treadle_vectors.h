// Vector types, with CUDA's sizes and alignments, and a thread's coordinates.
#pragma once
#define __TD_VECTORS(name, T) \
    struct name##1 { T x; }; \
    struct __align__(2 * sizeof(T)) name##2 { T x, y; }; \
    struct name##3 { T x, y, z; }; \
    struct __align__(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
    __TD_FN name##1 make_##name##1(T x) { return {x}; } \
    __TD_FN name##2 make_##name##2(T x, T y) { return {x, y}; } \
    __TD_FN name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; } \
    __TD_FN name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
__TD_VECTORS(char, signed char) __TD_VECTORS(uchar, unsigned char)
__TD_VECTORS(short, short) __TD_VECTORS(ushort, unsigned short)
__TD_VECTORS(int, int) __TD_VECTORS(uint, unsigned)
__TD_VECTORS(long, long) __TD_VECTORS(ulong, unsigned long)
__TD_VECTORS(longlong, long long) __TD_VECTORS(ulonglong, unsigned long long)
__TD_VECTORS(float, float) __TD_VECTORS(double, double)

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
    constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
    constexpr operator uint3() const { return {x, y, z}; }
};
extern const __device__ uint3 threadIdx, blockIdx;
extern const __device__ dim3 blockDim, gridDim;
constexpr int warpSize = 32;
