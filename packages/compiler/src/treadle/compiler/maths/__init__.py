"""The functions of `ir.MATH`, written in the kernel language for float32 and float64.

Each takes a `formats.Format` and then its operands. None depends on whether `a * b + c` fuses, and
float32 uses no 64-bit type. `fma` marks arithmetic that may be reassociated without harm.
"""

MODULES = {
    name: module
    for module, names in {
        "exponentials": "exp exp2 expm1 sinh cosh tanh",
        "logarithms": "log log2 log1p asinh acosh atanh",
        "powers": "exp10 log10 pow cbrt rsqrt hypot",
        "trigonometry": "sin cos tan asin acos atan atan2",
        "error_function": "erf erfc",
        "gamma": "lgamma tgamma",
        "remainders": "fmod remainder",
    }.items()
    for name in names.split()
}
