// Asynchronous copies, with their pipelines and barriers. Each copy is done at once, but for
// those of the primitives on a device that has the instruction. As in CUDA, a pipeline's and a
// group's commits and waits cover those too.
#pragma once
#include <cooperative_groups.h>
#include <cuda/version>

template <class _Group, class _T, class _S>
__device__ void __td_copy_together(const _Group& group, _T* target, const _S* source,
                                   size_t bytes) {
    typedef __td_word<(std::min)(__td_alignment<_T>, __td_alignment<_S>)> _Word;
    size_t whole = bytes / sizeof(_Word);
    for (size_t i = group.thread_rank(); i < whole; i += group.size())
        ((_Word*)target)[i] = ((const _Word*)source)[i];
    if (bytes % sizeof(_Word) && group.thread_rank() == 0)
        memcpy((char*)target + whole * sizeof(_Word), (const char*)source + whole * sizeof(_Word),
               bytes % sizeof(_Word));
}

template <int _Count> struct __td_words { unsigned __td_word[_Count]; };
template <class _T, class _S>
__device__ void __pipeline_memcpy_async(_T* target, const _S* source, size_t bytes,
                                        size_t zeros = 0) {
    if (!zeros && bytes == 16) return __td_copy_async((__td_words<4>*)target, source);
    if (!zeros && bytes == 8) return __td_copy_async((__td_words<2>*)target, source);
    if (!zeros && bytes == 4) return __td_copy_async((__td_words<1>*)target, source);
    memcpy(target, source, bytes - zeros);
    if (zeros) memset((char*)target + bytes - zeros, 0, zeros);
}
__TD_FN void __pipeline_commit() { __td_hint_commit(); }
__TD_FN void __pipeline_wait_prior(size_t prior) { __td_hint_wait(prior); }

namespace cuda {
template <size_t _Alignment> struct aligned_size_t {
    size_t value;
    constexpr explicit aligned_size_t(size_t bytes) : value(bytes) {}
    constexpr operator size_t() const { return value; }
};

template <thread_scope _Scope> struct barrier {
    static_assert(_Scope == thread_scope_block, "only a block's cuda::barrier is supported");
    int __td_expected;
    __device__ friend void init(barrier* self, int expected) { self->__td_expected = expected; }
    __device__ void arrive_and_wait() {
        __td_check(__syncthreads_count(1) == __td_expected,
                   "a cuda::barrier is supported only where all its threads wait on one line");
    }
};

// Every thread both produces and consumes.
template <thread_scope _Scope, unsigned char _Stages> struct pipeline_shared_state {};
template <thread_scope _Scope> struct pipeline {
    __device__ void producer_acquire() { if (_Scope != thread_scope_thread) __syncthreads(); }
    __device__ void producer_commit() { __td_hint_commit(); }
    __device__ void consumer_wait() { __td_hint_wait(0); producer_acquire(); }
    __device__ void consumer_release() {}
};
__TD_FN pipeline<thread_scope_thread> make_pipeline() { return {}; }
template <unsigned char _Stages> __device__ pipeline<thread_scope_block> make_pipeline(
    const cooperative_groups::thread_block&, pipeline_shared_state<thread_scope_block, _Stages>*) {
    return {};
}
template <int _Prior>
__device__ void pipeline_consumer_wait_prior(pipeline<thread_scope_thread>&) {
    __td_hint_wait(_Prior);
}

template <class _T, class _S, class _Waiter>
__device__ void memcpy_async(_T* target, const _S* source, size_t bytes, _Waiter&) {
    memcpy(target, source, bytes);
}
template <class _Group, class _T, class _S, class _Waiter>
__device__ void memcpy_async(const _Group& group, _T* target, const _S* source, size_t bytes,
                             _Waiter&) {
    __td_copy_together(group, target, source, bytes);
}
}  // namespace cuda

namespace cooperative_groups {
template <class _Group, class _T, class _S>
__device__ void memcpy_async(const _Group& group, _T* target, const _S* source, size_t bytes) {
    __td_copy_together(group, target, source, bytes);
    __td_hint_commit();
}
template <class _Group, class _T> __device__ void memcpy_async(
    const _Group& group, _T* target, size_t room, const _T* source, size_t count) {
    __td_copy_together(group, target, source, (room < count ? room : count) * sizeof(_T));
    __td_hint_commit();
}
template <unsigned _Prior, class _Group> __device__ void wait_prior(const _Group& group) {
    __td_hint_wait(_Prior);
    group.sync();
}
template <class _Group> __device__ void wait(const _Group& group) { wait_prior<0>(group); }
}  // namespace cooperative_groups
