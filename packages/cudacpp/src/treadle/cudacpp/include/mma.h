// nvcuda::wmma in ordinary arithmetic. The lanes form 8 rows of 4. Each holds its share of the
// accumulator, with the rows of A and the columns of B which that share needs.
// Programs often define M, N, K and T as macros, hence the underscores.
#pragma once
#include <cuda_bf16.h>

__TD void __td_fragments();  // notes that the kernel could use tensor cores

namespace nvcuda {
namespace wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
namespace precision {
struct tf32;
}
enum layout_t { mem_row_major, mem_col_major };

template <class _T> struct _Element { typedef _T type; };
template <> struct _Element<precision::tf32> { typedef float type; };
template <class _T> struct _Sum { typedef _T type; };
template <> struct _Sum<half> { typedef float type; };

template <class Use, int _M, int _N, int _K> struct _Share;
template <int _M, int _N, int _K> struct _Share<matrix_a, _M, _N, _K> {
    enum { rows = _M / 8, columns = _K, down = 1, across = 0 };
};
template <int _M, int _N, int _K> struct _Share<matrix_b, _M, _N, _K> {
    enum { rows = _K, columns = _N / 4, down = 0, across = 1 };
};
template <int _M, int _N, int _K> struct _Share<accumulator, _M, _N, _K> {
    enum { rows = _M / 8, columns = _N / 4, down = 1, across = 1 };
};

template <class Use, int _M, int _N, int _K, class _T, class Layout = void> struct fragment {
    static_assert(_M > 0 && _M % 8 == 0 && _N > 0 && _N % 8 == 0, "no fragment has this shape");
    typedef _Share<Use, _M, _N, _K> _Part;
    typedef typename _Element<_T>::type element_type;
    typedef element_type storage_element_type;
    enum { num_elements = _Part::rows * _Part::columns, num_storage_elements = num_elements };
    element_type x[num_elements];
};

__TD_FN void _gather() {
    unsigned threads = blockDim.x * blockDim.y * blockDim.z;
    __td_check(threads % 32 == 0, "matrix fragments need a block of a multiple of 32 threads");
    __td_fragments();
    __syncwarp();
}

template <class _S> __TD int _offset(int i, int ldm, bool by_rows) {
    int row = _S::down * int(__td_lane() >> 2) * _S::rows + i / _S::columns;
    int column = _S::across * int(__td_lane() & 3) * _S::columns + i % _S::columns;
    return by_rows ? row * ldm + column : column * ldm + row;
}

template <class _F>
__TD void _load(_F& f, const typename _F::element_type* p, unsigned ldm, bool by_rows) {
    _gather();
    for (int i = 0; i < _F::num_elements; i++)
        f.x[i] = p[_offset<typename _F::_Part>(i, ldm, by_rows)];
    __syncwarp();
}

template <class Use, int _M, int _N, int _K, class _T>
__TD void load_matrix_sync(
    fragment<Use, _M, _N, _K, _T, row_major>& f, const typename _Element<_T>::type* p,
    unsigned ldm) {
    _load(f, p, ldm, true);
}

template <class Use, int _M, int _N, int _K, class _T>
__TD void load_matrix_sync(
    fragment<Use, _M, _N, _K, _T, col_major>& f, const typename _Element<_T>::type* p,
    unsigned ldm) {
    _load(f, p, ldm, false);
}

template <int _M, int _N, int _K, class _T>
__TD void load_matrix_sync(
    fragment<accumulator, _M, _N, _K, _T>& f, const _T* p, unsigned ldm, layout_t layout) {
    _load(f, p, ldm, layout == mem_row_major);
}

template <int _M, int _N, int _K, class _T>
__TD void store_matrix_sync(
    _T* p, const fragment<accumulator, _M, _N, _K, _T>& f, unsigned ldm, layout_t layout) {
    _gather();
    for (int i = 0; i < _M * _N / 32; i++)
        p[_offset<_Share<accumulator, _M, _N, _K>>(i, ldm, layout == mem_row_major)] = f.x[i];
    __syncwarp();
}

template <class _F> __TD void fill_fragment(_F& f, const typename _F::element_type& value) {
    for (int i = 0; i < _F::num_elements; i++) f.x[i] = value;
}

template <int _M, int _N, int _K, class _D, class _T, class LayoutA, class LayoutB, class _C>
__TD void mma_sync(
    fragment<accumulator, _M, _N, _K, _D>& d, const fragment<matrix_a, _M, _N, _K, _T, LayoutA>& a,
    const fragment<matrix_b, _M, _N, _K, _T, LayoutB>& b,
    const fragment<accumulator, _M, _N, _K, _C>& c) {
    typedef typename _Sum<_D>::type Sum;
    for (int i = 0; i < _M * _N / 32; i++) {
        Sum sum = Sum(c.x[i]);
        for (int k = 0; k < _K; k++)
            sum += Sum(a.x[i / (_N / 4) * _K + k]) * Sum(b.x[k * (_N / 4) + i % (_N / 4)]);
        d.x[i] = _D(sum);
    }
}

// Rounds to 10 bits of fraction, with ties away from zero.
__TD_FN float __float_to_tf32(float x) {
    return x != x ? x : __uint_as_float((__float_as_uint(x) + 0x1000u) & ~0x1FFFu);
}

}  // namespace wmma
}  // namespace nvcuda
