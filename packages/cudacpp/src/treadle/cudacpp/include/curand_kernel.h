// Marsaglia's XORWOW, seeded and split so that it gives the stream of cuRAND's default generator.
#pragma once
typedef struct curandStateXORWOW {
    unsigned d, v[5];
    int boxmuller_flag, boxmuller_flag_double;
    float boxmuller_extra;
    double boxmuller_extra_double;
} curandStateXORWOW_t, curandState, curandState_t;

namespace __td_xorwow {
// 160 bits: the generator's linear part, or a polynomial over GF(2), lowest word first.
struct _Bits { unsigned a, b, c, d, e; };
constexpr unsigned weyl_step = 362437;

__TD_FN _Bits add_if(bool chosen, _Bits x, _Bits y) {
    unsigned all = -unsigned(chosen);
    return {x.a ^ y.a & all, x.b ^ y.b & all, x.c ^ y.c & all, x.d ^ y.d & all, x.e ^ y.e & all};
}
__TD_FN _Bits doubled(_Bits x) {
    return {x.a << 1, x.b << 1 | x.a >> 31, x.c << 1 | x.b >> 31, x.d << 1 | x.c >> 31,
            x.e << 1 | x.d >> 31};
}
__TD_FN _Bits next(_Bits x) {
    unsigned mixed = x.a ^ x.a >> 2;
    return {x.b, x.c, x.d, x.e, x.e ^ x.e << 4 ^ mixed ^ mixed << 1};
}
// Multiplies by z, modulo the characteristic polynomial of `next`.
__TD_FN _Bits times_z(_Bits x) {
    _Bits modulus = {0x00060001, 0x08610030, 0x00062121, 0x0f3c0035, 0x00000f0e};
    return add_if(x.e >> 31, doubled(x), modulus);
}
// polynomial(step) applied to x, by Horner's rule.
template <class _Step> __TD _Bits evaluate(_Bits polynomial, _Step step, _Bits x) {
    _Bits sum = {};
    for (int i = 0; i < 160; ++i, polynomial = doubled(polynomial))
        sum = add_if(polynomial.e >> 31, step(sum), x);
    return sum;
}
// Takes `count` jumps. A jump of n steps is the polynomial z**n.
__TD_FN void jump(unsigned long long count, _Bits polynomial, curandState* state) {
    _Bits& bits = *(_Bits*)state->v;
    for (; count; count >>= 1, polynomial = evaluate(polynomial, times_z<>, polynomial))
        if (count & 1) bits = evaluate(polynomial, next<>, bits);
}
__TD_FN double unit(unsigned low, unsigned high) {
    return (low ^ (unsigned long long)high << 21) * 0x1p-53 + 0x1p-54;
}
}  // namespace __td_xorwow

__TD_FN void skipahead(unsigned long long count, curandState* state) {
    __td_xorwow::jump(count, {2}, state);
    state->d += __td_xorwow::weyl_step * unsigned(count);
}
// Subsequences lie 2**67 steps apart.
__TD_FN void skipahead_sequence(unsigned long long count, curandState* state) {
    __td_xorwow::jump(count, {0x26294934, 0x77bbc248, 0x1a87dad0, 0x930052d4, 0x947e6dd2}, state);
}
__TD_FN void curand_init(unsigned long long seed, unsigned long long subsequence,
                         unsigned long long offset, curandState* state) {
    unsigned low = (unsigned(seed) ^ 0xaad26b49) * 1099087573u;
    unsigned high = (unsigned(seed >> 32) ^ 0xf7dcefdd) * 2591861531u;
    curandState made = {6615241 + low + high, {123456789 + low, 362436069 ^ low, 521288629 + high,
                                               88675123 ^ high, 5783321 + low}};
    skipahead_sequence(subsequence, &made);
    skipahead(offset, &made);
    *state = made;
}

__TD_FN unsigned curand(curandState* state) {
    auto& bits = *(__td_xorwow::_Bits*)state->v;
    bits = __td_xorwow::next(bits);
    return bits.e + (state->d += __td_xorwow::weyl_step);
}
__TD_FN float curand_uniform(curandState* state) { return curand(state) * 0x1p-32f + 0x1p-33f; }
__TD_FN double curand_uniform_double(curandState* state) {
    unsigned low = curand(state);
    return __td_xorwow::unit(low, curand(state));
}

// Box and Muller's method gives two values. A single draw keeps the second for the next one.
#define __TD_NORMAL(Real, suffix) \
    __TD_FN Real##2 curand_normal2##suffix(curandState* state) { \
        Real radius = sqrt(-2 * log(curand_uniform##suffix(state))); \
        Real turns = 2 * curand_uniform##suffix(state); \
        return {radius * sinpi(turns), radius * cospi(turns)}; \
    } \
    __TD_FN Real curand_normal##suffix(curandState* state) { \
        if (!(state->boxmuller_flag##suffix ^= 1)) return state->boxmuller_extra##suffix; \
        Real##2 both = curand_normal2##suffix(state); \
        state->boxmuller_extra##suffix = both.y; \
        return both.x; \
    }
__TD_NORMAL(float, ) __TD_NORMAL(double, _double)
