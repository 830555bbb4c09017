#pragma once
#include <cooperative_groups.h>
namespace cooperative_groups {

#define __TD_FUNCTOR(name, ...) \
    template <class _T> struct name { \
        __device__ _T operator()(_T a, _T b) const { return __VA_ARGS__; } \
    };
__TD_FUNCTOR(plus, a + b) __TD_FUNCTOR(less, b < a ? b : a) __TD_FUNCTOR(greater, a < b ? b : a)
__TD_FUNCTOR(bit_and, a & b) __TD_FUNCTOR(bit_or, a | b) __TD_FUNCTOR(bit_xor, a ^ b)

template <class _Group, class _T, class _Combine = plus<_T>>
__device__ auto inclusive_scan(const _Group& group, _T value, _Combine combine = _Combine()) {
    decltype(combine(value, value)) total = value;
    // Groups of different sizes may share a warp, and must take the same steps.
    unsigned limit = __is_same(_Group, coalesced_group) ? 32 : group.size();
    for (unsigned by = 1; by < limit; by *= 2) {
        auto before = group.shfl_up(total, by);
        if (group.thread_rank() >= by) total = combine(before, total);
    }
    return total;
}
template <class _Group, class _T, class _Combine = plus<_T>>
__device__ auto exclusive_scan(const _Group& group, _T value, _Combine combine = _Combine()) {
    auto before = group.shfl_up(inclusive_scan(group, value, combine), 1);
    return group.thread_rank() == 0 ? decltype(before)() : before;
}

template <unsigned _Size, class _Parent, class _T, class _Combine>
__device__ auto reduce(const thread_block_tile<_Size, _Parent>& tile, _T value, _Combine combine) {
    decltype(combine(value, value)) total = value;
    for (unsigned bits = _Size / 2; bits > 0; bits /= 2)
        total = combine(total, tile.shfl_xor(total, bits));
    return total;
}
template <class _T, class _Combine>
__device__ auto reduce(const coalesced_group& group, _T value, _Combine combine) {
    return group.shfl(inclusive_scan(group, value, combine), group.size() - 1);
}

}  // namespace cooperative_groups
