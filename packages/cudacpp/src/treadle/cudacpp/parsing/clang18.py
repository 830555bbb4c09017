"""Loads libclang, and holds every read of clang's private memory.

A cursor points at clang's own node, whose first words tell what the API does not: whether `(T)x` is
an lvalue, say, or which parts of `for (;;)` are present. Their layout is that of clang 18, so
`load` checks the library's version, and then each read on a short text.
"""

from __future__ import annotations

import ctypes
import re
from typing import Any

from clang import cindex

from treadle.core import UnsupportedError

_CLASS_BITS = 8
# libclang calls all of these unexposed. The numbers are clang's own, from a node's first byte.
_EXPRESSION_CLASSES = {
    **dict.fromkeys((19, 48, 59, 77, 114), "IMPLICIT_EXPR"),  # a cast, a temporary or __func__
    **dict.fromkeys((7, 26), "CXX_UNARY_EXPR"),  # a type trait or offsetof, which fold like sizeof
    **dict.fromkeys((54, 98), "VALUE_INIT_EXPR"),
    66: "DESIGNATED_INIT_EXPR",
    110: "DEFAULT_ARGUMENT_EXPR",
    126: "GNU_CONDITIONAL_OPERATOR",
}
_PROBE = """template <class T> void f(T t, int n, const int c) {
    t; n; c; n ?: 1; __is_pod(int);
    for (n = 0;;) {} for (; n; ++n) {}
    if (n = 0; n) {} if (n) {} else {}
    switch (n = 0; n) {} switch (n) {}
}"""
_REMEDY = (
    "Unset LIBCLANG_LIBRARY_PATH and drop any call of clang.cindex.Config.set_library_file or "
    'set_library_path. If there is none, run `pip install --force-reinstall "libclang>=18.1,<19"`.'
)


def load() -> Any:
    """The library, or an UnsupportedError if the functions below would misread it."""
    try:
        version = _version()
        if not re.search(r"clang version 18\.", version):
            problem = f"is {version}"
        elif not _reads_right():
            problem = f"is a build of {version} whose nodes have another layout"
        else:
            return cindex.conf.lib
    except (cindex.LibclangError, cindex.TranslationUnitLoadError, AttributeError) as error:
        problem = f"cannot be used ({str(error).partition('. ')[0]})"
    path = cindex.conf.get_filename()
    raise UnsupportedError(f"CUDA C++ needs libclang 18, but {path} {problem}. {_REMEDY}")


class _String(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("flags", ctypes.c_uint))


def _version() -> str:
    """Through a handle of its own, since the bindings refuse an older library unasked."""
    lib = cindex.conf.get_cindex_library()
    lib.clang_getClangVersion.restype, lib.clang_getCString.restype = _String, ctypes.c_char_p
    string = lib.clang_getClangVersion()
    text: bytes = lib.clang_getCString(string)
    lib.clang_disposeString(string)
    return text.decode(errors="replace")


def _reads_right() -> bool:
    unit = cindex.Index.create().parse("probe.cpp", ["-std=c++17"], [("probe.cpp", _PROBE)])
    *_, function = unit.cursor.get_children()
    *_, body = function.get_children()
    t, n, c, choice, trait, for1, for2, if1, if2, switch1, switch2 = body.get_children()
    facts = [
        [is_unresolved(each) for each in (t, n)] == [True, False],
        [is_glvalue(each) for each in (n, trait)] == [True, False],
        [*map(unexposed_kind, (choice, trait))] == ["GNU_CONDITIONAL_OPERATOR", "CXX_UNARY_EXPR"],
        _type_word(c) == c.type.data[0] != n.type.data[0],
        type_identity(c.type) == type_identity(n.type) != type_identity(t.type),
        [*for_has(for1), *for_has(for2)] == [True, False, False, False, True, True],
        [*if_has(if1), *if_has(if2)] == [True, False, False, True],
        [switch_has_initializer(each) for each in (switch1, switch2)] == [True, False],
    ]
    return all(facts)


def _flags(cursor: Any) -> int:
    return ctypes.c_uint32.from_address(cursor.data[1]).value >> _CLASS_BITS


def _type_word(cursor: Any) -> int | None:
    return ctypes.c_void_p.from_address(cursor.data[1] + 8).value


def unexposed_kind(cursor: Any) -> str:
    number = ctypes.c_uint8.from_address(cursor.data[1]).value
    return _EXPRESSION_CLASSES.get(number, "UNEXPOSED_EXPR")


def is_glvalue(cursor: Any) -> bool:
    return _flags(cursor) & 0b11 != 0


def is_unresolved(cursor: Any) -> bool:
    return _flags(cursor) >> 5 & 0b11111 != 0


def switch_has_initializer(cursor: Any) -> bool:
    return _flags(cursor) & 1 != 0


def if_has(cursor: Any) -> tuple[bool, bool]:
    """Whether it has an initialiser, and an `else`."""
    return bool(_flags(cursor) & 0b100000), bool(_flags(cursor) & 0b1000)


def for_has(cursor: Any) -> tuple[bool, bool, bool]:
    """Whether it has an initialiser, a condition and a step."""
    _, start, _, condition, step = (ctypes.c_void_p * 5).from_address(cursor.data[1])
    return bool(start), bool(condition), bool(step)


def expression_type(cursor: Any) -> Any:
    """The type as clang has it, before libclang turns a parameter's pointer back into an array."""
    type = cindex.Type.from_buffer_copy(cursor.type)
    type._tu, type.data[0] = cursor._tu, _type_word(cursor)
    return type


def type_identity(type: Any) -> int:
    """The same for types that differ only in const, volatile and restrict: the low bits."""
    return int(type.data[0] or 0) & ~0xF


def declaration_identity(cursor: Any) -> int:
    return int(cursor.data[0] or 0)
