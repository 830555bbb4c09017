"""Initialisation. libclang shows only what was written, so C++'s implicit steps are taken here."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping

from treadle.compiler import ir
from treadle.cudacpp import cpp_types as t
from treadle.cudacpp.lowering import arithmetic, calls, expressions, memory, statements, statics
from treadle.cudacpp.lowering.context import Context, Frame
from treadle.cudacpp.lowering.values import Place, Pointer
from treadle.cudacpp.parsing.nodes import Node

_LISTS = ("INIT_LIST_EXPR", "CXX_PAREN_LIST_INIT_EXPR")


def bind(cx: Context, reference: t.PointerType, node: Node) -> Place:
    return Place(expressions.place(cx, node).pointer, reference.to)


def initialize(cx: Context, target: Place, node: Node, zeroing: bool = True) -> None:
    """Give a new object its value. Without `zeroing`, a trivial constructor leaves it unset."""
    type = cx.usable(target.type)
    if isinstance(type, t.PointerType) and type.is_reference:
        memory.store(cx, target, bind(cx, type, node).pointer, is_first=True)
        return
    if isinstance(type, t.Scalar | t.PointerType):
        value = _folded(cx, node) or expressions.value(cx, node)
        memory.store(cx, target, arithmetic.convert(cx, value, type), is_first=True)
        return
    cx.at(node)
    if node.is_unresolved:
        raise cx.facts.error_reach.unexplained(node)
    kind, operands = node.kind, node.operands
    if kind in _LISTS:
        _from_list(cx, target, node)
    elif kind == "VALUE_INIT_EXPR":
        memory.clear(cx, target)
    elif kind == "STRING_LITERAL":
        _from_string(cx, target, node)
    elif kind == "CONDITIONAL_OPERATOR":
        statements.branch(
            cx,
            expressions.number(cx, operands[0]),
            lambda: initialize(cx, target, operands[1]),
            lambda: initialize(cx, target, operands[2]),
        )
    elif (inner := expressions.unwrapped(cx, node)) is not node:
        initialize(cx, target, inner, zeroing)
    elif kind == "COMPOUND_LITERAL_EXPR" or (kind in expressions.CASTS[2:] and not node.is_glvalue):
        initialize(cx, target, operands[-1])
    elif kind == "CALL_EXPR" and not node.is_glvalue:
        calls.call(cx, node, target, zeroing)
    elif kind == "LAMBDA_EXPR":
        _closure(cx, target, node)
    else:
        source = expressions.dispatch(cx, node, cx.layouts.of(node))
        if not isinstance(source, Place):
            raise cx.error(f"this way to make a '{type.name}' is not supported")
        memory.copy(cx, target, source)


def _folded(cx: Context, node: Node) -> ir.Expr | None:
    """Clang's value for a call in a static initialiser. Unlike us, it can run a loop."""
    if not cx.folding or len(cx.frames) > 1 or not node.descendants("DECL_REF_EXPR"):
        return None
    type = cx.layouts.of(node)
    if not isinstance(type, t.Scalar) or node.constant is None:
        return None
    return ir.const(type.type, node.constant)


def require_plain_copy(cx: Context, type: t.CppType, is_resolved: bool = False) -> None:
    """`is_resolved`: clang has shown that the class's own operation is the default one."""
    info = cx.layouts.classes.get(t.innermost(type))
    if info and (info.part_copies_itself if is_resolved else info.copies_itself):
        raise cx.error(
            f"this copy of a '{type.name}' is implicit, and the class or a member has its own "
            "copy or move operation, which is not supported. Write the copy out"
        )


def construct_default(cx: Context, target: Place) -> None:
    """Default-initialise an object for which the tree shows no constructor call."""
    type = target.type
    if not has_defaults(cx, type):
        return
    if isinstance(type, t.ArrayType):
        for (element,) in memory.elements(cx, target):
            construct_default(cx, element)
        return
    info = cx.layouts.classes[type]
    if info.hides_default:
        raise cx.error(
            f"an implicit call of a constructor template of '{type.name}' is not supported. "
            + _write_the_call(type)
        )
    if (constructor := info.default_constructor) is None:
        construct_members(cx, target, {})
    elif info.is_instance:
        raise cx.error(
            f"an implicit call of the constructor of '{type.name}', an instance of a template, "
            "is not supported. " + _write_the_call(type)
        )
    else:
        defaults = [parameter.operands[-1] for parameter in constructor.arguments]
        calls.inline(cx, constructor, constructor, defaults, target, None)


def _write_the_call(type: t.CppType) -> str:
    return (
        "In a constructor, name the member or base in the initialiser list. "
        f"In braces, give {type.name}() for each element"
    )


def has_defaults(cx: Context, type: t.CppType) -> bool:
    """Whether making such an object with no initialiser does anything."""
    type = t.innermost(type)
    if not isinstance(type, t.Record):
        return False
    info = cx.layouts.classes[type]
    if info.default_constructor or info.hides_default or info.base_may_act:
        return True
    if any(member and member.initializer for member in info.members):
        return True
    return any(has_defaults(cx, part.type) for part in type.fields)


def construct_members(cx: Context, target: Place, written: Mapping[Node | t.CppType, Node]) -> None:
    """Initialise bases and members in their order. `written` has a constructor's own list."""
    type = target.type
    assert isinstance(type, t.Record)
    members = cx.layouts.classes[type].members
    is_chosen = type.is_union and any(member in written for member in members)
    for part, member in zip(type.fields, members, strict=True):
        inner = target.part(part.type, part.offset)
        if (member or part.type) in written:
            initialize(cx, inner, written[member or part.type])
        elif member is None and isinstance(part.type, t.ArrayType):
            _construct_hidden_base(cx, target, written)
        elif member and not part.name and isinstance(part.type, t.Record):
            construct_members(cx, inner, written)
        elif not is_chosen:
            _construct_member(cx, target, inner, member)


def _construct_hidden_base(
    cx: Context, whole: Place, written: Mapping[Node | t.CppType, Node]
) -> None:
    assert isinstance(whole.type, t.Record)
    shown = [part.type for part in whole.type.fields]
    types = [key for key in written if isinstance(key, t.CppType) and key not in shown]
    for type in types:
        initialize(cx, whole.part(type, 0), written[type])
    if not types and cx.layouts.classes[whole.type].base_may_act:
        raise cx.error(
            "a base class that depends on a template parameter must be named in the "
            "constructor's initialiser list"
        )


def _construct_member(cx: Context, whole: Place, part: Place, member: Node | None) -> None:
    if member and member.initializer:
        cx.facts.error_reach.require(member)
        cx.frames.append(Frame(cx.site(member), this=whole))
        initialize(cx, part, member.initializer)
        cx.frames.pop()
    else:
        construct_default(cx, part)


def _from_list(cx: Context, target: Place, node: Node) -> None:
    type, items = target.type, deque(node.operands)
    if len(items) == 1 and (cx.layouts.of(items[0]) is type or _is_text(type, items[0])):
        _from_items(cx, target, items)
    elif isinstance(type, t.Record) and cx.layouts.classes[type].has_constructors:
        raise _hidden_constructor(cx, type)
    else:
        _fill(cx, target, items)
    if items:
        raise cx.error(f"this initialiser list for a '{type.name}' is not supported")


def _fill(cx: Context, target: Place, items: deque[Node]) -> None:
    """Initialise an aggregate from as many of `items` as it takes, and the rest as empty."""
    type = target.type
    if isinstance(type, t.ArrayType):
        index = 0
        while items and index < type.count:
            if _designated(items[0]):
                raise cx.error("array designators are not supported")
            _from_items(cx, target.part(type.element, index * type.element.size), items)
            index += 1
        _fill_rest(cx, target, index)
        return
    assert isinstance(type, t.Record)
    info = cx.layouts.classes[type]
    if info.hides_base:
        raise cx.error(f"a list cannot initialise '{type.name}', whose base is a template's")
    if type.is_union and not items:
        memory.clear(cx, target)
        construct_default(cx, target)
        return
    for part, member in zip(type.fields, info.members, strict=True):
        inner = target.part(part.type, part.offset)
        named = _designated(items[0]) if items else None
        if items and not named:
            _from_items(cx, inner, items)
        elif named and len(named) == 1 and named[0].referenced is member:
            _from_items(cx, inner, deque(items.popleft().operands))
        elif type.is_union:
            continue
        else:
            if not (member and member.initializer):
                memory.clear(cx, inner)
            _construct_member(cx, target, inner, member)
        if type.is_union:
            break


def _fill_rest(cx: Context, array: Place, start: int) -> None:
    if cx.folding and not has_defaults(cx, array.type):  # see `memory.clear`
        return
    for (element,) in memory.elements(cx, array, start=start):
        memory.clear(cx, element)
        construct_default(cx, element)


def _designated(item: Node) -> list[Node]:
    """The designators of `.x = 1` or `[2] = 1`."""
    return item.children[:-1] if item.kind == "DESIGNATED_INIT_EXPR" else []


def _is_text(type: t.CppType, item: Node) -> bool:
    is_characters = isinstance(type, t.ArrayType) and isinstance(type.element, t.Scalar)
    return is_characters and item.kind == "STRING_LITERAL"


def _from_items(cx: Context, target: Place, items: deque[Node]) -> None:
    type, item = target.type, items[0]
    given = cx.layouts.of(item)
    if isinstance(type, t.Scalar) and isinstance(given, t.Record) and (held := t.as_number(given)):
        number = memory.load(cx, expressions.place(cx, items.popleft()).part(t.scalar(held), 0))
        memory.store(cx, target, arithmetic.convert(cx, number, type))
    elif (
        not isinstance(type, t.Record | t.ArrayType) or item.kind in _LISTS or _is_text(type, item)
    ):
        initialize(cx, target, items.popleft())
    elif given is type and isinstance(type, t.Record):
        if item.is_glvalue:
            require_plain_copy(cx, type)
        initialize(cx, target, items.popleft())
    elif (narrow := t.as_number(type)) and narrow.bits == 16 and isinstance(given, t.Scalar):
        value = ir.cast(expressions.number(cx, items.popleft()), narrow)
        memory.store(cx, target.part(t.scalar(narrow), 0), value)
    elif isinstance(type, t.Record) and cx.layouts.classes[type].has_constructors:
        raise _hidden_constructor(cx, type)
    else:
        _fill(cx, target, items)  # its braces were left out


def _hidden_constructor(cx: Context, type: t.CppType) -> Exception:
    return cx.error(
        f"an implicit constructor call inside an initialiser list is not supported. "
        f"Write {type.name}(...)"
    )


def _from_string(cx: Context, target: Place, node: Node) -> None:
    text = statics.literal_bytes(cx, node)
    type = target.type
    assert isinstance(type, t.ArrayType) and isinstance(type.element, t.Scalar)
    for offset, character in enumerate(text[: type.count]):
        memory.store(cx, target.part(type.element, offset), ir.const(type.element.type, character))
    _fill_rest(cx, target, min(len(text), type.count))


def _closure(cx: Context, target: Place, node: Node) -> None:
    """A closure is a struct with a field for each capture."""
    type = target.type
    assert isinstance(type, t.Record)
    # libclang shows no implicit capture, but each field stands where its variable is first named.
    uses = (*node.descendants("DECL_REF_EXPR"), *node.descendants("VARIABLE_REF"))
    named = {use.token: use.referenced for use in uses}
    captured = cx.facts.captures[type] = {}
    for part, member in zip(type.fields, cx.layouts.classes[type].members, strict=True):
        assert member
        variable, field = named.get(member.token), target.part(part.type, part.offset)
        if variable in captured:
            raise cx.error("a lambda cannot capture a parameter pack")
        captured[variable] = part
        if variable and variable not in cx.frame.variables and variable.initializer:
            initialize(cx, field, variable.initializer)  # as in [n = 1]
            continue
        source = cx.frame.variables.get(variable) if variable else expressions.this(cx)
        if source is None:
            raise cx.error("this capture is not supported")
        if isinstance(part.type, t.PointerType) and (part.type.is_reference or not variable):
            memory.store(cx, field, source.pointer, is_first=True)
        else:
            require_plain_copy(cx, part.type)
            memory.copy(cx, field, source)


def enter_closure(cx: Context, frame: Frame, closure: Place) -> None:
    """Make the captures of `closure` the variables of the frame that runs its body."""
    for variable, part in cx.facts.captures[closure.type].items():
        held = expressions.referent(cx, closure.part(part.type, part.offset))
        if variable:
            frame.variables[variable] = held
        elif isinstance(held.type, t.PointerType):
            this = memory.load(cx, held)
            assert isinstance(this, Pointer)
            frame.this = Place(this, held.type.to)
        else:
            frame.this = held
