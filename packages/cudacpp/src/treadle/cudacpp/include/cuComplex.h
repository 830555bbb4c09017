#pragma once
#define __TD_COMPLEX(T, Name, f) \
    typedef T##2 Name; \
    __TD_FN Name make_##Name(T real, T imaginary) { return {real, imaginary}; } \
    __TD_FN T cuCreal##f(Name z) { return z.x; } \
    __TD_FN T cuCimag##f(Name z) { return z.y; } \
    __TD_FN T cuCabs##f(Name z) { return hypot(z.x, z.y); } \
    __TD_FN Name cuConj##f(Name z) { return {z.x, -z.y}; } \
    __TD_FN Name cuCadd##f(Name a, Name b) { return {a.x + b.x, a.y + b.y}; } \
    __TD_FN Name cuCsub##f(Name a, Name b) { return {a.x - b.x, a.y - b.y}; } \
    __TD_FN Name cuCmul##f(Name a, Name b) { \
        return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x}; \
    } \
    __TD_FN Name cuCdiv##f(Name a, Name b) { \
        T scale = fabs(b.x) + fabs(b.y); \
        Name unit = {b.x / scale, -b.y / scale}, \
             top = cuCmul##f({a.x / scale, a.y / scale}, unit); \
        T norm = unit.x * unit.x + unit.y * unit.y; \
        return {top.x / norm, top.y / norm}; \
    }
__TD_COMPLEX(float, cuFloatComplex, f) __TD_COMPLEX(double, cuDoubleComplex, )
typedef cuFloatComplex cuComplex;
__TD_FN cuComplex make_cuComplex(float real, float imaginary) { return {real, imaginary}; }
