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

TARGET = "--target=x86_64-unknown-linux-gnu"  # on every system, so `long` has 64 bits

_CLASS_BITS = 8
# libclang calls all of these unexposed. The numbers are clang's own, from a node's first byte.
_EXPRESSION_CLASSES = {
    **dict.fromkeys((19, 48, 59, 77, 114), "IMPLICIT_EXPR"),  # a cast, a temporary or __func__
    **dict.fromkeys((7, 26), "CXX_UNARY_EXPR"),  # a type trait or offsetof, which fold like sizeof
    **dict.fromkeys((54, 98), "VALUE_INIT_EXPR"),
    97: "STD_INITIALIZER_LIST_EXPR",
    109: "DEFAULT_MEMBER_EXPR",
    122: "ARRAY_COPY_EXPR",
    110: "DEFAULT_ARGUMENT_EXPR",
    126: "GNU_CONDITIONAL_OPERATOR",
}
_TEMPORARY, _INHERITED_CALL, _COMPOUND = 48, 105, 227
_CAST_KINDS = {6: "down", 7: "up", 8: "up"}
_DECLARATION, _BASE, _BLOCK = 1, 44, 202  # values of CXCursorKind
_PROBE_OPTIONS = ["-std=c++17", TARGET]
_PROBE = """template <class T> void f(T t, int n, const int c) {
    t; n; c; n ?: 1; __is_pod(int);
    for (n = 0;;) {} for (; n; ++n) {}
    if (n = 0; n) {} if (n) {} else {}
    switch (n = 0; n) {} switch (n) {}
    asm("a" : "=r"(n) : "i"(1));
}"""
_CLASSES_PROBE = """struct A { int a; A(); }; struct P { int p; };
struct B : P, A { virtual void v(); union { int u; }; B() : u(1) {} };
void f(B b) { P p[2] = {3}; new int[4](); auto [x] = P(); (A&)b; }"""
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
    unit = cindex.Index.create().parse("probe.cpp", _PROBE_OPTIONS, [("probe.cpp", _PROBE)])
    *_, function = unit.cursor.get_children()
    *_, body = function.get_children()
    t, n, c, choice, trait, for1, for2, if1, if2, switch1, switch2, asm = body.get_children()
    facts = [
        [is_unresolved(each) for each in (t, n)] == [True, False],
        [is_glvalue(each) for each in (n, trait)] == [True, False],
        [*map(unexposed_kind, (choice, trait))] == ["GNU_CONDITIONAL_OPERATOR", "CXX_UNARY_EXPR"],
        _type_word(c) == c.type.data[0] != n.type.data[0],
        type_identity(c.type) == type_identity(n.type) != type_identity(t.type),
        [*for_has(for1), *for_has(for2)] == [True, False, False, False, True, True],
        [*if_has(if1), *if_has(if2)] == [True, False, False, True],
        [each.spelling for each in asm_strings(asm)] == ['"a"', '"=r"', '"i"'],
        [switch_start(each) is None for each in (switch1, switch2)] == [False, True],
    ]
    return all(facts) and _reads_classes_right()


def _reads_classes_right() -> bool:
    unit = cindex.Index.create().parse("probe.cpp", _PROBE_OPTIONS, [("probe.cpp", _CLASSES_PROBE)])
    *_, plain, derived, function = unit.cursor.get_children()
    *_, body = function.get_children()
    if [class_traits(each) for each in (plain, derived)] != [(True, False), (False, True)]:
        return False
    array, new, binding, cast = body.get_children()
    own = next(each for each in members(derived) if each.is_default_constructor())
    items, filler, _ = list_parts(list(declared(array)[0].get_children())[-1])
    name, _ = declared(binding)[0].get_children()
    facts = [
        [each.type.spelling for each in bases(derived)] == ["P", "A"],
        [len(path) for path, _ in member_initializers(own)] == [0, 0, 2],
        [is_trivial(each) for each in (own, members(plain)[2])] == [False, True],
        len(items) == 1 and filler is not None,
        [each is not None for each in new_parts(new)[:3]] == [True] * 3,
        bound_to(name).spelling == "p",
        "up" in map(cast_direction, (cast, list(cast.get_children())[-1])),
    ]
    return all(facts)


def _flags(cursor: Any) -> int:
    return ctypes.c_uint32.from_address(cursor.data[1]).value >> _CLASS_BITS


def _class(cursor: Any) -> int:
    return ctypes.c_uint8.from_address(cursor.data[1]).value


def _word(address: int, index: int) -> int:
    return ctypes.c_uint64.from_address(address + 8 * index).value


def _type_word(cursor: Any) -> int | None:
    return ctypes.c_void_p.from_address(cursor.data[1] + 8).value


def unexposed_kind(cursor: Any) -> str:
    return _EXPRESSION_CLASSES.get(_class(cursor), "UNEXPOSED_EXPR")


def is_glvalue(cursor: Any) -> bool:
    return _flags(cursor) & 0b11 != 0


def is_unresolved(cursor: Any) -> bool:
    return _flags(cursor) >> 5 & 0b11111 != 0


def switch_start(cursor: Any) -> Any:
    return _statement(cursor, _word(cursor.data[1], 3) if _flags(cursor) & 1 else 0)


def if_has(cursor: Any) -> tuple[bool, bool]:
    """Whether it has an initialiser, and an `else`."""
    return bool(_flags(cursor) & 0b100000), bool(_flags(cursor) & 0b1000)


def for_has(cursor: Any) -> tuple[bool, bool, bool]:
    """Whether it has an initialiser, a condition and a step."""
    _, start, _, condition, step = (ctypes.c_void_p * 5).from_address(cursor.data[1])
    return bool(start), bool(condition), bool(step)


def asm_strings(cursor: Any) -> list[Any]:
    """The string literals of an `asm` statement: its text, and each operand's constraint."""
    count = sum((ctypes.c_uint32 * 2).from_address(cursor.data[1] + 16))
    text, constraints = (ctypes.c_uint64 * 2).from_address(cursor.data[1] + 48)
    literals = []
    for address in (text, *(ctypes.c_uint64 * count).from_address(constraints)):
        literals.append(literal := cindex.Cursor.from_buffer_copy(cursor))
        literal._tu, literal._kind_id = cursor._tu, cindex.CursorKind.STRING_LITERAL.value
        literal.data[1] = address
    return literals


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


def _cursor(like: Any, kind: int, first: int | None, second: int) -> Any:
    made = cindex.Cursor.from_buffer_copy(like)
    made._tu, made._kind_id, made.xdata, made.data[0], made.data[1] = (
        like._tu,
        kind,
        0,
        first,
        second,
    )
    return made


def _declaration(like: Any, address: int) -> Any:
    """Asking for the canonical one has libclang fill in the kind."""
    return _cursor(like, _DECLARATION, address, 1).canonical if address else None


def _statements(like: Any, addresses: list[int]) -> list[Any]:
    """libclang makes their cursors as it visits a block that we put them in."""
    block = (ctypes.c_uint64 * (2 + len(addresses)))(
        _COMPOUND | len(addresses) << 32, 0, *addresses
    )
    return list(_cursor(like, _BLOCK, like.data[0], ctypes.addressof(block)).get_children())


def _statement(like: Any, address: int) -> Any:
    return _statements(like, [address])[0] if address else None


def _words(address: int, count: int) -> list[int]:
    return list((ctypes.c_uint64 * count).from_address(address)) if count else []


def _expression_bit(cursor: Any, number: int) -> bool:
    """Of those that follow the bits that all expressions have."""
    return bool(_flags(cursor) >> 10 + number & 1)


def members(record: Any) -> list[Any]:
    found, address = [], _word(record.data[0], 10)
    while address:
        found.append(_declaration(record, address))
        address = _word(address, 1) & ~7
    return found


def class_traits(record: Any) -> tuple[bool, bool]:
    """Whether it is plain old data as C++03 has it, and whether it has virtual functions."""
    bits = _word(_word(record.data[0], 16), 0)
    return bool(bits >> 8 & 1), bool(bits >> 10 & 1)


def bases(record: Any) -> list[Any]:
    counts, first = _words(_word(record.data[0], 16) + 16, 2)
    return [_cursor(record, _BASE, first + 24 * n, 0) for n in range(counts & 0xFFFFFFFF)]


def is_trivial(function: Any) -> bool:
    return bool(_word(function.data[0], 10) >> 23 & 1)


def member_initializers(constructor: Any) -> list[tuple[list[Any], Any]]:
    found, count = [], _word(constructor.data[0], 10) >> 44 & 0x1FFFF
    for each in _words(_word(constructor.data[0], 21), count):
        target, value = _words(each, 2)
        path = [target & ~7] if target & 2 else []
        if target & 4:  # a member of an anonymous one
            path = _words(_word(target & ~7, 7), _word(target & ~7, 8) & 0xFFFFFFFF)
        found.append(([_declaration(constructor, a) for a in path], _statement(constructor, value)))
    return found


def list_parts(braces: Any) -> tuple[list[Any], Any, Any]:
    """Clang keeps a list both as it is written and as it is meant. libclang shows the first."""
    address, other = braces.data[1], _word(braces.data[1], 6)
    if not other & 4 and other:
        address = other
    first, end, extra = (_word(address, index) for index in (2, 3, 7))
    filler, chosen = (0, extra & ~7) if extra & 7 else (extra, 0)
    items = _statements(braces, [each or filler for each in _words(first, (end - first) // 8)])
    return items, _statement(braces, filler), _declaration(braces, chosen)


def new_parts(new: Any) -> tuple[Any, Any, Any, list[Any]]:
    address, present = new.data[1], [_expression_bit(new, number) for number in (1, 4)]
    operands = _statements(new, _words(address + 56, sum(present) + (_word(address, 0) >> 32)))
    count, initializer = (operands.pop(0) if is_present else None for is_present in present)
    return named_by(new), count, initializer, operands


def deletes_array(delete: Any) -> bool:
    return _expression_bit(delete, 1)


def zeroes_first(construction: Any) -> bool:
    return not is_inherited_call(construction) and _expression_bit(construction, 4)


def is_inherited_call(construction: Any) -> bool:
    """Whether it passes on the arguments of the inheriting constructor that it stands in."""
    return _class(construction) == _INHERITED_CALL


def cast_direction(cast: Any) -> str | None:
    """Of one that goes "up" to a base class, or "down" from one."""
    is_cast = _class(cast) == 77 or cast.kind.name.endswith("CAST_EXPR")
    return _CAST_KINDS.get(_flags(cast) >> 10 & 0x7F) if is_cast else None


def is_extended(temporary: Any) -> bool:
    """Whether it is one that lives as long as the reference that is bound to it."""
    return _class(temporary) == _TEMPORARY and bool(_word(temporary.data[1], 2) & 4)


def is_returned_in_place(variable: Any) -> bool:
    return bool(_word(variable.data[0], 12) >> 10 & 1)


def returned_variable(statement: Any) -> Any:
    return _declaration(statement, _word(statement.data[1], 2) if _flags(statement) & 1 else 0)


def range_parts(loop: Any) -> list[Any]:
    return [_statement(loop, address) for address in _words(loop.data[1] + 16, 8)]


def declared(statement: Any) -> list[Any]:
    group = _word(statement.data[1], 1)
    addresses = _words(group + 7, _word(group - 1, 0) & 0xFFFFFFFF) if group & 1 else [group]
    return [_declaration(statement, address) for address in addresses]


def named_by(expression: Any) -> Any:
    return _declaration(expression, _word(expression.data[1], 2))


def object_of(access: Any) -> Any:
    return _statement(access, _word(access.data[1], 2))


def bound_to(binding: Any) -> Any:
    return _statement(binding, _word(binding.data[0], 8))


def captures(closure: Any) -> list[Any]:
    return _statements(
        closure, _words(closure.data[1] + 32, _word(closure.data[1], 0) >> 32 & 0xFFFF)
    )
