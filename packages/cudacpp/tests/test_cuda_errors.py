"""What is refused, what faults, and what an error elsewhere in the file may not do."""

import numpy as np
import pytest

from treadle.core import CompileError, KernelError
from treadle.cudacpp import CudaModule

# Declarations (on line 1), the kernel's body (on line 3), the message, and its line.
REFUSALS = [
    ("#include <cub/cub.cuh>", "cub::BlockHistogram<int, 32, 1, 8> s;", "own headers", 3),
    ("#include <curand_kernel.h>", "curandStateSobol32 s;", "cuRAND", 3),
    ("", "*out = *out ?: 2;", r"a \?: b", 3),
    ("", "switch (*out) { case 0: do { case 1: ++*out; } while (0); }", "case label", 3),
    ("", "__int128 n = *out; *out = n;", "__int128", 3),
    ("", 'printf("%d", 1.5);', "%d needs an integer", 3),
    ("", 'printf("%d %d", 1);', "no argument", 3),
    ("__device__ int f(int);", "*out = f(1);", "does not define it", 3),
    ("extern __device__ int n;", "*out = n;", "does not define it", 3),
    ("__device__ void f(), g();", "(*out ? f : g)();", "address of no __device__ function", 3),
    *(
        ("__device__ void f(int*);", body, "cleanup attribute", 3)
        for body in (
            "int n __attribute__((cleanup(f))) = 1;",
            "[[gnu::cleanup(f)]] int n;",
            "[[__gnu__::__cleanup__(f)]] int n;",
            "int a[2]; for (__attribute__((__cleanup__(f))) int n : a) {}",
        )
    ),
    ("struct __attribute__((packed)) S { char c; int* p; };", "*((S*)out)->p = 1;", "packed", 3),
    (
        "struct A { virtual void f(); }; struct B { virtual void g(); };"
        "struct S : A, B { int n; };",
        "((S*)out)->n = 1;",
        "several bases with virtual",
        3,
    ),
    ("struct S { __device__ virtual int f() = 0; };", "*out = ((S*)out)->f();", "no class", 3),
    ("struct E {}; struct A { E e; int n; }; struct S : E, A {};", "((S*)out)->n++;", "repeats", 3),
    ("struct A { int a; }; struct S : virtual A {};", "A& a = *(S*)out; a.a++;", "virtual", 3),
    ("", "const int& most = std::max(out[0], out[1]);", "Drop the &", 3),
    ("", "void (*f)(int) = [](auto) {}; f(1);", "generic lambda", 3),
    ("", "*out = std::gcd(4, 6);", "Treadle's own headers", 3),
    ("constexpr int n = 3; static_assert(n % 2 == 0);", "*out = n;", "assertion failed", 1),
    # Clang reports nothing inside the kernel for these, and would make something up.
    ("typedef missing_t real;", "real x = 0.5; *out = x * 2;", "missing_t", 1),
    ("struct S { missing_t a; int b; };", "((S*)out)->b = 1;", "missing_t", 1),
    ("struct S { typedef missing_t real; };", "*out = (S::real)0.5 * 2;", "missing_t", 1),
    ("const int n = MISSING;", "*out = n;", "MISSING", 1),
    ("__device__ int n = MISSING;", "*out = n;", "MISSING", 1),
    ("struct S { int n = MISSING; };", "*out = S().n;", "MISSING", 1),
    ("enum { a = MISSING, b };", "*out = b;", "MISSING", 1),
    ("__device__ missing_t g;", "*out = g;", "missing_t", 1),
    (
        "__device__ int f(missing_t) { return 1; } __device__ int f(long) { return 2; }",
        "*out = f(0.5f);",
        "missing_t",
        1,
    ),
    ("template <class T> __device__ T f(T x) { return x.y; }", "*out = f(1);", "not a struct", 1),
    ("#include <absent.h>", "*out = ABSENT;", r"not found \(absent.h\)", 3),
]


@pytest.mark.parametrize(("before", "body", "message", "line"), REFUSALS, ids=lambda x: str(x)[:24])
def test_refusals_name_the_construct_and_line(launch, before, body, message, line):
    with pytest.raises(CompileError, match=message) as raised:
        launch(f"{before}\n__global__ void k(int* out) {{\n{body}\n}}", np.zeros(4, np.int32))
    assert raised.value.line == line
    assert (body if line == 3 else before) in str(raised.value)


def test_a_broken_type_is_noticed_behind_macros_and_template_arguments(launch):
    text = """typedef missing_t real;
    #define HALVED(x) ((real)(x) / 2)
    template <class T> __global__ void halve(float* x) { *x = (T)*x / 2; }
    __global__ void k(float* x) { *x = HALVED(*x); }"""
    for name in ("k", "halve<real>"):
        with pytest.raises(CompileError, match="missing_t"):
            launch(text, np.ones(1, np.float32), name=name)
    launch(text, x := np.ones(1, np.float32), name="halve<float>")
    assert x[0] == 0.5


def test_a_parameter_of_a_broken_type_is_a_compile_error(launch):
    with pytest.raises(CompileError, match="missing_t"):
        launch("struct S { missing_t a; };\n__global__ void k(S s) {}", 1)


def test_an_instance_is_not_blocked_by_the_errors_of_another(launch):
    text = """template <class T, unsigned N> __global__ void k(T* x) {
        static_assert(N > 1, "too few");
        static_assert(N > 2, "still too few");
        *x = *x % N;
    }
    void host() { k<float, 4><<<1, 1>>>(nullptr); k<int, 1><<<1, 1>>>(nullptr); }"""
    launch(text, x := np.array([7], np.int32), name="k<int, 4>")
    assert x[0] == 3
    for name, message in (
        ("k<int, 1>", "too few"),
        ("k<int, 2>", "still"),
        ("k<float, 4>", "operands"),
    ):
        with pytest.raises(CompileError, match=message):
            launch(text, x, name=name)


def test_errors_elsewhere_do_not_block_a_kernel(launch):
    noise = "".join(f"void host{n}() {{ undeclared{n}(); }}\n" for n in range(40))
    text = f"""#include <iostream>
    #include "absent.h"
    Timer count;
    {noise}
    struct Pair {{ int a, b; void show() {{ std::cout << a; }} }};
    __global__ void other(missing_t x) {{ nonsense; }}
    template <class T> __device__ T twice(T x) {{ return x + x; }}
    __global__ void k(int* out) {{
        int count = 2;
        if (sizeof(int) == 2) asm("brkpt;");
        *out = twice(Pair{{1, 20}}.b) + count;
    }}
    int main() {{ std::vector<int> v; k<<<1, 1>>>(v.data()); }}"""
    launch(text, out := np.zeros(1, np.int32))
    assert out[0] == 42


def test_a_program_may_define_what_the_prelude_has(launch):
    text = """typedef unsigned long long uint64_t;
    struct float3 { float r, g, b; };
    __device__ float rsqrtf(float x) { return 7; }
    __device__ int max(int a, int b) { return 100; }
    __global__ void k(uint64_t* out) {
        register float3 c{1, 2, 3};
        *out = rsqrtf(4) + max(1, 2) + c.b;
    }"""
    launch(text, out := np.zeros(1, np.uint64))
    assert out[0] == 110


FAULTS = """__constant__ int table[4];
__global__ void k(int* out, int* absent, int which, int n) {
    __shared__ int s[4];
    int own[4] = {}, *moved = out;
    switch (which) {
    case 6: out[n] = 1; break;
    case 7: *out = (out + 1)[-n]; break;
    case 8: s[n] = 1; break;
    case 9: *out = own[n]; break;
    case 10: *out = table[n]; break;
    case 11: *(int4*)(out + 1) = {1, 1, 1, 1}; break;
    case 12: out[(size_t)n << 32] = 1; break;
    case 13: while (n--) ++moved; *moved = 1; break;
    case 14: *absent = 1; break;
    case 15: (n ? s : out)[n] = 1; break;
    case 16: *(int*)((char*)out + n - 2) = 1; break;
    case 17: *out = 1 / (n - 4); break;
    case 18: assert(n < int{4}); break;
    case 19: __trap(); break;
    case 20: *(n ? (int*)table : out) = 1; break;
    case 21: atomicAdd(out + n, 1); break;
    case 22: *out = s - out; break;
    }
}"""
MESSAGES = {
    6: "index 4 is out of bounds for 'out', which has room for 4",
    7: "index -3",
    8: "'s'.*checked=False",
    9: "'own'",
    10: "'table'",
    14: "'absent', which has room for 0",
    16: "misaligned",
    17: "division by zero",
    18: r"assertion failed: n < int\{4\}",
    19: "__trap",
    20: "'table' is constant",
    22: "different arrays",
}


@pytest.fixture(scope="module")
def faulty():
    return CudaModule(FAULTS).kernel("k")


@pytest.mark.parametrize("line", range(6, 23))
def test_faults_name_their_line_and_touch_nothing(faulty, line):
    memory = np.zeros(12, np.int32)
    with pytest.raises(KernelError, match=MESSAGES.get(line, "out of bounds")) as raised:
        faulty[1, 1](memory[4:8], None, line, 4)
    assert raised.value.line == line
    assert not memory.any()


def test_too_little_dynamic_shared_memory_is_blamed_on_the_launch():
    text = "__global__ void k(int* out) { extern __shared__ int s[]; s[*out] = 1; }"
    with pytest.raises(KernelError, match="The launch sets its size"):
        CudaModule(text).kernel("k")[1, 1](np.zeros(1, np.int32))


def test_checks_can_be_dropped():
    text = "__global__ void k(int* out) { assert(*out); out[1] = 5; }"
    module = CudaModule(text, defines={"NDEBUG": None}, checked=False)
    program = module.kernel("k")._compile(out := np.zeros(2, np.int32), block=1)
    assert not program.fallible
    module.kernel("k")[1, 1](out)
    assert out[1] == 5
