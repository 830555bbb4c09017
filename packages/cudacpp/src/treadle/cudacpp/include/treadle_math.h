// The maths library and arithmetic intrinsics. The fast forms (__expf) are the accurate ones.
#pragma once
#define M_E 2.7182818284590452354
#define M_LOG2E 1.4426950408889634074
#define M_LOG10E 0.43429448190325182765
#define M_LN2 0.69314718055994530942
#define M_LN10 2.30258509299404568402
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.78539816339744830962
#define M_1_PI 0.31830988618379067154
#define M_2_PI 0.63661977236758134308
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440

template <class... T> using __td_if_numbers = std::enable_if_t<(__is_arithmetic(T) && ...), double>;

// name and name##f for float, and name for double, which integers and mixed arguments become.
#define __TD_REAL1(name, ...) \
    __TD_FN float name##f(float x) { typedef float T; return __VA_ARGS__; } \
    __TD_FN float name(float x) { return name##f(x); } \
    __TD_FN double name(double x) { typedef double T; return __VA_ARGS__; } \
    template <class X> __TD std::enable_if_t<__is_integral(X), double> name(X x) { \
        return name(double(x)); \
    } \
    namespace std { using ::name; using ::name##f; }
#define __TD_REAL2(name, ...) \
    __TD_FN float name##f(float x, float y) { return __VA_ARGS__; } \
    __TD_FN float name(float x, float y) { return name##f(x, y); } \
    __TD_FN double name(double x, double y) { return __VA_ARGS__; } \
    template <class X, class Y> __TD __td_if_numbers<X, Y> name(X x, Y y) { \
        return name(double(x), double(y)); \
    } \
    namespace std { using ::name; using ::name##f; }
#define __TD_MATH1(name) __TD_OP(name) __TD_REAL1(name, __td_op_##name(x))
#define __TD_MATH2(name) __TD_OP(name) __TD_REAL2(name, __td_op_##name(x, y))

__TD_MATH1(exp) __TD_MATH1(exp2) __TD_MATH1(exp10) __TD_MATH1(expm1) __TD_MATH1(log)
__TD_MATH1(log2) __TD_MATH1(log10) __TD_MATH1(log1p) __TD_MATH1(sin) __TD_MATH1(cos)
__TD_MATH1(tan) __TD_MATH1(asin) __TD_MATH1(acos) __TD_MATH1(atan) __TD_MATH1(sinh)
__TD_MATH1(cosh) __TD_MATH1(tanh) __TD_MATH1(asinh) __TD_MATH1(acosh) __TD_MATH1(atanh)
__TD_MATH1(erf) __TD_MATH1(erfc) __TD_MATH1(cbrt) __TD_MATH1(sqrt) __TD_MATH1(rsqrt)
__TD_MATH1(lgamma) __TD_MATH1(tgamma) __TD_MATH1(floor) __TD_MATH1(ceil) __TD_MATH1(trunc)
__TD_MATH1(rint) __TD_MATH2(pow) __TD_MATH2(atan2) __TD_MATH2(hypot) __TD_MATH2(fmod)
__TD_MATH2(remainder)
__TD_REAL1(fabs, __td_op_abs(x))
__TD_REAL1(nearbyint, rint(x))
__TD_REAL2(fmin, __td_op_min(x, y))
__TD_REAL2(fmax, __td_op_max(x, y))
__TD_REAL2(copysign, __td_op_copysign(x, y))
__TD_REAL2(fdim, x <= y ? 0 : x - y)
__TD_REAL2(rhypot, 1 / hypot(x, y))
__TD_REAL1(rcbrt, 1 / cbrt(x))
__TD_REAL1(round, copysign(trunc(fabs(x)) + T(fabs(x - trunc(x)) >= T(0.5)), x))
__TD_REAL1(normcdf, erfc(x * T(-M_SQRT1_2)) / 2)

// sin(pi * (x + quarters / 2)), reduced exactly so that whole and half turns give 0 and 1.
template <class T> __TD T __td_sin_turns(T x, int quarters) {
    T within = x - 2 * rint(x / 2), nearest = rint(2 * within);
    T angle = (within - nearest / 2) * T(M_PI);
    int quadrant = int(nearest) + quarters;
    T value = quadrant & 1 ? cos(angle) : sin(angle);
    return quadrant & 2 ? 0 - value : value;
}
__TD_REAL1(sinpi, __td_sin_turns(x, 0))
__TD_REAL1(cospi, __td_sin_turns(x, 1))

// Bits is the signed integer as wide as T, which has `digits` stored digits and exponent `bias`.
#define __TD_PARTS(T, f, Bits, digits, bias) \
    __TD_FN T fma##f(T x, T y, T z) { return __td_op_fma(x, y, z); } \
    __TD_FN void sincos##f(T x, T* s, T* c) { *s = sin(x); *c = cos(x); } \
    __TD_FN void sincospi##f(T x, T* s, T* c) { *s = sinpi(x); *c = cospi(x); } \
    __TD_FN long lrint##f(T x) { return rint(x); } \
    __TD_FN long long llrint##f(T x) { return rint(x); } \
    __TD_FN long lround##f(T x) { return round(x); } \
    __TD_FN long long llround##f(T x) { return round(x); } \
    __TD_FN T nan##f(const char*) { return NAN; } \
    __TD_FN T norm3d##f(T x, T y, T z) { return hypot(hypot(x, y), z); } \
    __TD_FN T rnorm3d##f(T x, T y, T z) { return 1 / norm3d##f(x, y, z); } \
    __TD_FN bool isnan(T x) { return __td_op_isnan(x); } \
    __TD_FN bool isinf(T x) { return fabs(x) == INFINITY; } \
    __TD_FN bool isfinite(T x) { return fabs(x) < INFINITY; } \
    __TD_FN bool signbit(T x) { return __td_bitcast<Bits>(x) < 0; } \
    __TD_FN T modf##f(T x, T* whole) { \
        *whole = trunc(x); \
        return copysign(isinf(x) ? T(0) : x - trunc(x), x); \
    } \
    __TD_FN T __td_two_to(int n, T) { return __td_bitcast<T>(Bits(n + bias) << digits); } \
    __TD_FN T frexp##f(T x, int* exponent) { \
        bool is_plain = isfinite(x) && x != 0; \
        int lift = fabs(x) < __td_two_to(1 - bias, x) ? digits + 1 : 0; \
        Bits bits = __td_bitcast<Bits>(x * __td_two_to(lift, x)); \
        int found = int(bits >> digits & (2 * bias + 1)) - (bias - 1); \
        *exponent = is_plain ? found - lift : 0; \
        return is_plain ? __td_bitcast<T>(bits - (Bits(found) << digits)) : x; \
    } \
    __TD_FN T ldexp##f(T x, int n) { \
        int own; \
        T fraction = frexp##f(x, &own); \
        int total = __td_op_min(__td_op_max(n, -4 * bias), 4 * bias) + own; \
        total = __td_op_min(__td_op_max(total, 4 - 2 * bias), 2 * bias); \
        return fraction * __td_two_to(total / 2, x) * __td_two_to(total - total / 2, x); \
    } \
    __TD_FN T scalbn##f(T x, int n) { return ldexp##f(x, n); } \
    __TD_FN int ilogb##f(T x) { \
        int exponent; \
        frexp##f(x, &exponent); \
        return isinf(x) ? INT_MAX : x == 0 || isnan(x) ? INT_MIN : exponent - 1; \
    } \
    __TD_FN T logb##f(T x) { return x == 0 ? -INFINITY : isfinite(x) ? T(ilogb##f(x)) : fabs(x); } \
    __TD_FN T nextafter##f(T x, T y) { \
        if (isnan(x) || isnan(y)) return NAN; \
        if (x == y) return y; \
        if (x == 0) return copysign(__td_bitcast<T>(Bits(1)), y); \
        return __td_bitcast<T>(__td_bitcast<Bits>(x) + ((x < y) == (x > 0) ? 1 : -1)); \
    }
__TD_PARTS(float, f, int, 23, 127)
__TD_PARTS(double, , long, 52, 1023)
template <class X> __TD std::enable_if_t<__is_integral(X), bool> isnan(X) { return false; }
template <class X> __TD std::enable_if_t<__is_integral(X), bool> isinf(X) { return false; }
template <class X> __TD std::enable_if_t<__is_integral(X), bool> isfinite(X) { return true; }
__TD_FN float fma(float x, float y, float z) { return fmaf(x, y, z); }
template <class X, class Y, class Z> __TD __td_if_numbers<X, Y, Z> fma(X x, Y y, Z z) {
    return fma(double(x), double(y), double(z));
}
__TD_FN void sincos(float x, float* s, float* c) { sincosf(x, s, c); }
__TD_FN float modf(float x, float* whole) { return modff(x, whole); }
__TD_FN float frexp(float x, int* exponent) { return frexpf(x, exponent); }
__TD_FN float ldexp(float x, int n) { return ldexpf(x, n); }
__TD_FN float scalbn(float x, int n) { return ldexpf(x, n); }
__TD_FN float logb(float x) { return logbf(x); }
__TD_FN float nextafter(float x, float y) { return nextafterf(x, y); }

#define __TD_ORDER(R, X, Y) \
    __TD_FN R min(X x, Y y) { return __td_op_min((R)x, (R)y); } \
    __TD_FN R max(X x, Y y) { return __td_op_max((R)x, (R)y); }
#define __TD_ORDERS(Wide, Other) \
    __TD_ORDER(Wide, Wide, Wide) __TD_ORDER(Other, Other, Other) \
    __TD_ORDER(Wide, Wide, Other) __TD_ORDER(Wide, Other, Wide) \
    __TD_FN Other abs(Other x) { return __td_op_abs(x); }
__TD_ORDERS(unsigned, int) __TD_ORDERS(unsigned long, long)
__TD_ORDERS(unsigned long long, long long) __TD_ORDERS(double, float)
__TD_FN double abs(double x) { return fabs(x); }
__TD_FN long labs(long x) { return abs(x); }
__TD_FN long long llabs(long long x) { return abs(x); }
__TD_FN unsigned umin(unsigned x, unsigned y) { return min(x, y); }
__TD_FN unsigned umax(unsigned x, unsigned y) { return max(x, y); }
__TD_FN long long llmin(long long x, long long y) { return min(x, y); }
__TD_FN long long llmax(long long x, long long y) { return max(x, y); }
namespace std {
using ::abs; using ::fma; using ::fmaf; using ::isnan; using ::isinf; using ::isfinite;
using ::signbit; using ::modf; using ::frexp; using ::ldexp; using ::lround; using ::lrint;
using ::nextafter; using ::scalbn; using ::llround; using ::llrint; using ::ldexpf; using ::frexpf;
}

#define __TD_FAST(name) __TD_EITHER(name) \
    __TD_FN float __##name##f(float x) { return __td_either_##name(name##f(x), x); }
__TD_FAST(exp) __TD_FAST(exp10) __TD_FAST(log) __TD_FAST(log2) __TD_FAST(log10)
__TD_FAST(sin) __TD_FAST(cos) __TD_FAST(tan) __TD_FAST(tanh) __TD_EITHER(pow) __TD_EITHER(div)
__TD_FN float __powf(float x, float y) { return __td_either_pow(powf(x, y), x, y); }
__TD_FN void __sincosf(float x, float* s, float* c) { *s = __sinf(x), *c = __cosf(x); }
__TD_FN float __fdividef(float x, float y) { return __td_either_div(x / y, x, y); }
#define __TD_HALVES(name) __TD_EITHER(name##_low) __TD_EITHER(name##_high)
__TD_HALVES(add) __TD_HALVES(sub) __TD_HALVES(mul) __TD_HALVES(div) __TD_HALVES(fma)
__TD_EITHER(add) __TD_EITHER(sub) __TD_EITHER(mul) __TD_EITHER(fma)
__TD_FN float fdividef(float x, float y) { return x / y; }
__TD_FN float __saturatef(float x) { return x > 0 ? fminf(x, 1) : 0; }
__TD_FN float __frsqrt_rn(float x) { return rsqrtf(x); }
__TD_FN float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
__TD_FN double __fma_rn(double x, double y, double z) { return fma(x, y, z); }
__TD_FN int __isnanf(float x) { return isnan(x); }
__TD_FN int __isinff(float x) { return isinf(x); }

// CUDA never fuses these into a multiply-add.
template <class T> __TD T __td_op_unfused(T);
#define __TD_NEAREST(T, letter) \
    __TD_FN T __##letter##add_rn(T x, T y) { return __td_op_unfused(x) + __td_op_unfused(y); } \
    __TD_FN T __##letter##sub_rn(T x, T y) { return __td_op_unfused(x) - __td_op_unfused(y); } \
    __TD_FN T __##letter##mul_rn(T x, T y) { return __td_op_unfused(x * y); } \
    __TD_FN T __##letter##div_rn(T x, T y) { return x / y; } \
    __TD_FN T __##letter##rcp_rn(T x) { return 1 / x; } \
    __TD_FN T __##letter##sqrt_rn(T x) { return sqrt(x); }
__TD_NEAREST(float, f) __TD_NEAREST(double, d)

#define __TD_ROUNDINGS(From, from, To, to) \
    __TD_FN To __##from##2##to##_rn(From x) { return (To)rint(x); } \
    __TD_FN To __##from##2##to##_rz(From x) { return (To)x; } \
    __TD_FN To __##from##2##to##_ru(From x) { return (To)ceil(x); } \
    __TD_FN To __##from##2##to##_rd(From x) { return (To)floor(x); } \
    __TD_FN From __##to##2##from##_rn(To x) { return (From)x; }
#define __TD_CONVERSIONS(T) \
    __TD_ROUNDINGS(T, T, int, int) __TD_ROUNDINGS(T, T, unsigned, uint) \
    __TD_ROUNDINGS(T, T, long long, ll) __TD_ROUNDINGS(T, T, unsigned long long, ull)
__TD_CONVERSIONS(float) __TD_CONVERSIONS(double)
__TD_FN float __double2float_rn(double x) { return x; }
__TD_FN int __float_as_int(float x) { return __td_bitcast<int>(x); }
__TD_FN unsigned __float_as_uint(float x) { return __td_bitcast<unsigned>(x); }
__TD_FN float __int_as_float(int x) { return __td_bitcast<float>(x); }
__TD_FN float __uint_as_float(unsigned x) { return __td_bitcast<float>(x); }
__TD_FN long long __double_as_longlong(double x) { return __td_bitcast<long long>(x); }
__TD_FN double __longlong_as_double(long long x) { return __td_bitcast<double>(x); }
__TD_FN int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
__TD_FN int __double2loint(double x) { return __double_as_longlong(x); }
__TD_FN double __hiloint2double(int high, int low) {
    return __longlong_as_double((long long)high << 32 | (unsigned)low);
}

#define __TD_BITS(T, ll) \
    __TD_FN int __popc##ll(unsigned T x) { return __td_op_popcount(x); } \
    __TD_FN int __clz##ll(T x) { return __td_op_clz(x); } \
    __TD_FN int __ffs##ll(T x) { return x ? __td_op_ctz(x) + 1 : 0; } \
    __TD_FN unsigned T __brev##ll(unsigned T x) { return __td_op_bit_reverse(x); }
__TD_BITS(int, ) __TD_BITS(long long, ll)
__TD_FN int __mulhi(int x, int y) { return __td_op_mulhi(x, y); }
__TD_FN unsigned __umulhi(unsigned x, unsigned y) { return __td_op_mulhi(x, y); }
__TD_FN long long __mul64hi(long long x, long long y) { return __td_op_mulhi(x, y); }
__TD_FN unsigned long long __umul64hi(unsigned long long x, unsigned long long y) {
    return __td_op_mulhi(x, y);
}
__TD_FN int __mul24(int x, int y) { return (x << 8 >> 8) * (y << 8 >> 8); }
__TD_FN unsigned __umul24(unsigned x, unsigned y) { return (x & 0xffffff) * (y & 0xffffff); }
__TD_FN unsigned __sad(int x, int y, unsigned z) { return max(x, y) - min(x, y) + z; }
__TD_FN unsigned __usad(unsigned x, unsigned y, unsigned z) { return max(x, y) - min(x, y) + z; }
__TD_FN int __hadd(int x, int y) { return (x & y) + ((x ^ y) >> 1); }
__TD_FN int __rhadd(int x, int y) { return (x | y) - ((x ^ y) >> 1); }
__TD_FN unsigned __uhadd(unsigned x, unsigned y) { return (x & y) + ((x ^ y) >> 1); }
__TD_FN unsigned __urhadd(unsigned x, unsigned y) { return (x | y) - ((x ^ y) >> 1); }
__TD_FN unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned n) {
    return high << min(n, 32u) | low >> (32 - min(n, 32u));
}
__TD_FN unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned n) {
    return __funnelshift_lc(low, high, 32 - min(n, 32u));
}
__TD_FN unsigned __funnelshift_l(unsigned low, unsigned high, unsigned n) {
    return __funnelshift_lc(low, high, n & 31);
}
__TD_FN unsigned __funnelshift_r(unsigned low, unsigned high, unsigned n) {
    return __funnelshift_rc(low, high, n & 31);
}
__TD_FN unsigned __byte_perm(unsigned x, unsigned y, unsigned choice) {
    unsigned result = 0;
    for (int i = 0; i < 4; ++i, choice >>= 4)
        result |= ((choice & 4 ? y : x) >> 8 * (choice & 3) & 255) << 8 * i;
    return result;
}
#define __TD_DOT(T) \
    __TD_FN T __dp4a(T x, T y, T sum) { \
        for (int i = 0; i < 32; i += 8) sum += (x << i >> 24) * (y << i >> 24); \
        return sum; \
    }
__TD_DOT(int) __TD_DOT(unsigned)

// Keeps a sum from being reassociated. It costs less than __td_op_unfused, but may not stop fusion.
template <class T> __TD T __td_rounded(T x) { return __td_op_isnan(x) ? T(NAN) : x; }

// a * b + c for narrow floats, whose product is exact. An inexact sum gets an odd last bit, so
// that rounding it again, to the narrow type, gives what one rounding would.
__TD_FN float __td_fma_to_odd(float a, float b, float c) {
    float product = a * b, sum = __td_rounded(product + c);
    float seen = __td_rounded(sum - product);
    float error = __td_rounded(product - __td_rounded(sum - seen)) + __td_rounded(c - seen);
    int bits = __float_as_int(sum);
    bool is_inexact = error < 0 || error > 0;
    return is_inexact ? __int_as_float(bits - ((error < 0) != (sum < 0)) | 1) : sum;
}
