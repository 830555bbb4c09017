"""Calls of functions, methods and operators, all of which are inlined."""

from __future__ import annotations

import re
from collections.abc import Sequence

from treadle.compiler import ir
from treadle.cudacpp import cpp_types as t
from treadle.cudacpp.lowering import (
    allocation,
    children,
    cleanups,
    closures,
    dispatch,
    expressions,
    initializers,
    intrinsics,
    memory,
    recursion,
    statements,
)
from treadle.cudacpp.lowering.context import Context, Fact, Frame
from treadle.cudacpp.lowering.values import Place, Value
from treadle.cudacpp.parsing import clang18, implicit
from treadle.cudacpp.parsing.nodes import FUNCTIONS, Node

_ASSIGNMENT = re.compile(r"operator([-+*/%&|^]|<<|>>)?=")
_HEAP = f"{intrinsics.PREFIX}heap_"


def call(cx: Context, node: Node, into: Place | None = None) -> Value | Place | None:
    """A result of class type is made in `into`."""
    callee = node.referenced
    if into and callee and callee.kind == "CONSTRUCTOR":
        initializers.construct(cx, node, callee, into)
        return None
    if into and callee is None and len(node.arguments) == len(node.operands) == 1:
        initializers.initialize(cx, into, node.arguments[0])  # a copy that may be elided
        return None
    if node.operands and node.operands[0].kind == "MEMBER_REF_EXPR" and callee is None:
        expressions.discard(cx, node.operands[0].operands[0])  # as in n.~T(), for a number
        return None
    if not (callee and callee.kind in FUNCTIONS and _names_its_callee(cx, node, callee)):
        return _through_pointer(cx, node, into)
    if callee.kind in FUNCTIONS[1:] and not callee.cursor.is_static_method():
        return _call_method(cx, node, callee, into)
    cx.at(node)
    if callee.definition is None and callee.name.startswith(_HEAP):
        return allocation.builtin(cx, node, callee.name.removeprefix(_HEAP))
    if callee.definition is None and callee.name.startswith(intrinsics.PREFIX):
        return intrinsics.call(cx, node, callee.name.removeprefix(intrinsics.PREFIX))
    if callee.name in intrinsics.BIT_COUNTS:
        return intrinsics.call(cx, node, intrinsics.BIT_COUNTS[callee.name])
    if callee.name == "__builtin_memcpy" and _copy_member(cx, node):
        return None
    may_fold = callee.name.startswith("__builtin_") or cx.facts.knows(
        Fact.RECURSIVE, callee.definition
    )
    if may_fold and (value := _folded(cx, node)):
        return value
    if callee.has("CUDAGLOBAL_ATTR"):
        children.launch(cx, callee, passed(cx, callee, node.arguments))
        return None
    given = passed(cx, callee, node.arguments)
    result = result_of(cx, node, callee, into)
    inline(cx, node, callee, given, None, result)
    return None if into else _returned(cx, node, result)


def _names_its_callee(cx: Context, node: Node, callee: Node) -> bool:
    """For `f()(x)`, libclang names `f`. A static method may stand after an object."""
    if callee.name.startswith("operator") or not node.operands:
        return True
    written = node.operands[0]
    while written.kind in expressions.CASTS[:2]:
        written = written.operands[0]
    if written.kind == "MEMBER_REF_EXPR" and callee.cursor.is_static_method():
        expressions.discard(cx, implicit.object_of(written))
    return written.kind != "CALL_EXPR"


def _call_method(cx: Context, node: Node, method: Node, into: Place | None) -> Value | Place | None:
    arguments = node.arguments
    is_infix = len(arguments) > len(method.arguments) and not method.type.is_function_variadic()
    if method.name == "operator=" and clang18.is_trivial(method.cursor):
        return _assign(cx, node, method)
    if not is_infix:
        this = _receiver(cx, node)
        given = passed(cx, method, arguments)
    elif _ASSIGNMENT.fullmatch(method.name):  # which evaluates its right side first
        given = passed(cx, method, arguments[1:])
        this = expressions.place(cx, arguments[0])
    else:
        this = expressions.place(cx, arguments[0])
        given = passed(cx, method, arguments[1:])
    cx.at(node)
    result = result_of(cx, node, method, into)
    if method.cursor.is_virtual_method() and (is_infix or node.is_dynamic_call):
        dispatch.call_virtual(cx, node, method, given, this, result)
    elif method.kind == "DESTRUCTOR":
        cleanups.destroy(cx, this)
    else:
        inline(cx, node, method, given, this, result)
    return None if into else _returned(cx, node, result)


def _through_pointer(cx: Context, node: Node, into: Place | None) -> Value | Place | None:
    type = cx.layouts.of(node.operands[0])
    if not isinstance(type, t.FunctionType):
        raise cx.error("calls through pointers to members are not supported")
    pointer = cx.let(expressions.number(cx, node.operands[0]))
    cx.at(node)
    targets = dispatch.function_targets(cx, pointer, type)
    if not targets:
        raise cx.error(f"this file takes the address of no __device__ function of type {type.name}")
    if isinstance(pointer, ir.Const) and (kernel := next(iter(targets))).has("CUDAGLOBAL_ATTR"):
        children.launch(cx, kernel, passed(cx, kernel, node.arguments))
        return None
    first = _behind(cx, next(iter(targets)))
    given, result = passed(cx, first, node.arguments), result_of(cx, node, first, into)
    dispatch.choose(
        cx,
        pointer,
        targets,
        "call through a function pointer that is null, or to no __device__ function of this file",
        lambda target: inline(cx, node, _behind(cx, target), given, None, result),
    )
    return None if into else _returned(cx, node, result)


def _behind(cx: Context, function: Node) -> Node:
    """A lambda becomes a pointer to a function whose body clang leaves to its code generator."""
    if function.has("CUDAGLOBAL_ATTR"):
        raise cx.error(f"launch '{function.name}' by its name, not through a pointer")
    if function.name != "__invoke":
        return function
    for method in function.parent.children if function.parent else ():
        if method.kind == "CXX_METHOD" and method.name == "operator()":
            return method
    raise cx.error("a generic lambda cannot be used as a function pointer")


def _receiver(cx: Context, node: Node) -> Place:
    access = expressions.unwrapped(cx, node.operands[0])
    if access.kind != "MEMBER_REF_EXPR":
        raise cx.error("calls through pointers to members are not supported")
    return expressions.owner(cx, access)


def _assign(cx: Context, node: Node, operator: Node) -> Place:
    assert operator.parent
    type, right = cx.layouts.of(operator.parent), node.arguments[-1]
    if expressions.unwrapped(cx, right).kind == "CONDITIONAL_OPERATOR":
        source = memory.new_object(cx, node, type)
        initializers.initialize(cx, source, right)
        if not expressions.unwrapped(cx, right).is_glvalue:
            cleanups.register(cx, source)
    else:
        source = expressions.place(cx, right)
    is_infix = len(node.arguments) == 2
    target = expressions.place(cx, node.arguments[0]) if is_infix else _receiver(cx, node)
    cx.at(node)
    memory.copy(cx, target._replace(type=type), source)
    return target


def _copy_member(cx: Context, node: Node) -> bool:
    """Clang's own `operator=` copies an array with `__builtin_memcpy(&to, &from, size)`."""
    *addresses, size = node.arguments
    found = [each.operands[0] for each in addresses if each.kind == "IMPLICIT_EXPR"]
    if len(found) < 2 or any(e.kind != "UNARY_OPERATOR" or e.operator != "&" for e in found):
        return False
    to, source = (each.operands[0] for each in found)
    if cx.layouts.of(to).size != size.constant or not isinstance(
        cx.layouts.of(to), t.ArrayType | t.Record
    ):
        return False
    memory.copy(cx, expressions.place(cx, to), expressions.place(cx, source))
    return True


def _folded(cx: Context, node: Node) -> ir.Expr | None:
    """Clang's value for a call whose arguments are constants."""
    type = cx.layouts.of(node)
    if not isinstance(type, t.Scalar) or node.constant is None:
        return None
    written = [each for each in node.arguments if each.kind != "DEFAULT_ARGUMENT_EXPR"]
    with cx.b.collect() as steps:
        given = [expressions.evaluate(cx, each) for each in written]
    cx.at(node)
    is_constant = not steps and all(isinstance(each, ir.Const) for each in given)
    return ir.const(type.type, node.constant) if is_constant else None


def passed(cx: Context, callee: Node, arguments: Sequence[Node], skip: int = 0) -> list[Place]:
    """The objects of the callee's parameters, after the first `skip`."""
    cx.facts.error_reach.require(callee.definition or callee)
    if callee.type.is_function_variadic():
        raise cx.error(f"'{callee.name}' takes '...', which is not supported")
    here, parameters = cx.b.pos, (callee.definition or callee).arguments[skip:]
    pairs = list(zip(parameters, arguments, strict=True))
    step = -1 if _ASSIGNMENT.fullmatch(callee.name) else 1
    given = [_pass(cx, parameter, argument) for parameter, argument in pairs[::step]]
    cx.b.pos = here
    return given[::step]


def _pass(cx: Context, parameter: Node, argument: Node) -> Place:
    if argument.kind == "DEFAULT_ARGUMENT_EXPR":
        if not (default := implicit.named_by(argument).operands):
            raise cx.error(f"the default value of '{parameter.name}' cannot be read")
        argument = default[-1]
    type = cx.layouts.of(parameter)
    if isinstance(type, t.PointerType) and type.is_reference:
        return initializers.bind(cx, type, argument)
    copy = memory.new_object(cx, parameter, type, parameter.name)
    initializers.initialize(cx, copy, argument)
    cleanups.register(cx, copy)
    return copy


def result_of(cx: Context, node: Node, callee: Node, into: Place | None) -> Place | None:
    returned = cx.layouts.convert((callee.definition or callee).type.get_result())
    if returned is t.VOID:
        return None
    return into or memory.new_object(cx, node, returned, callee.name)


def _returned(cx: Context, node: Node, result: Place | None) -> Value | Place | None:
    if result and isinstance(result.type, t.PointerType) and result.type.is_reference:
        return expressions.referent(cx, result)._replace(volatile=node.is_volatile)
    return result and memory.load(cx, result)


def inline(
    cx: Context,
    node: Node,
    callee: Node,
    given: list[Place],
    this: Place | None,
    result: Place | None,
) -> None:
    function = _definition(cx, callee)

    def body(given: list[Place], this: Place | None, result: Place | None) -> None:
        assert function.body
        cx.step()
        cx.descend()
        here, exit = cx.b.pos, cx.exit()
        variables = dict(zip(function.arguments, given, strict=True))
        frame = Frame(cx.site(node), function, variables, result=result, on_return=exit)
        if this and function.parent:
            frame.this = this = this._replace(type=cx.layouts.of(function.parent))
            if closures.is_closure(cx, this.type):
                closures.enter(cx, frame, this)
        cx.frames.append(frame)
        with cx.b.collect() as steps:
            if function.kind == "CONSTRUCTOR":
                initializers.construct_members(cx, function)
            statements.block(cx, function.body.children)
        cx.frames.pop()
        cx.levels -= 1
        cx.b.pos = here
        cx.close(exit, steps)

    recursion.enter(cx, node, function, function, given, this, result, body)


def _definition(cx: Context, callee: Node) -> Node:
    function = callee.definition
    cx.facts.error_reach.require(function or callee)
    if function is None or function.body is None:
        if callee.in_prelude:
            raise cx.error(f"'{callee.name}' is not supported in a kernel")
        raise cx.error(f"'{callee.name}' is declared, but this module does not define it")
    return function
