"""Calls of functions, methods, operators and constructors, all of which are inlined."""

from __future__ import annotations

import re
from collections.abc import Sequence

from treadle.compiler import ir
from treadle.cudacpp import cpp_types as t
from treadle.cudacpp.lowering import (
    children,
    expressions,
    initializers,
    intrinsics,
    memory,
    statements,
)
from treadle.cudacpp.lowering.context import Context, Exit, Fact, Frame
from treadle.cudacpp.lowering.values import Place, Value
from treadle.cudacpp.parsing.nodes import FUNCTIONS, Node

_ASSIGNMENT = re.compile(r"operator([-+*/%&|^]|<<|>>)?=")


def call(
    cx: Context, node: Node, into: Place | None = None, zeroing: bool = True
) -> Value | Place | None:
    """A result of class type is made in `into`."""
    callee, arguments = node.referenced, node.arguments
    if into and callee and callee.kind == "CONSTRUCTOR":
        _construct(cx, node, callee, into, zeroing)
        return None
    if into and callee is None and len(arguments) == len(node.operands) == 1:
        initializers.initialize(cx, into, arguments[0])  # a copy that may be elided
        return None
    this: Place | Node | None = None
    is_operator = callee and callee.kind in FUNCTIONS and callee.name.startswith("operator")
    if callee and callee.kind in FUNCTIONS[1:] and not callee.cursor.is_static_method():
        if callee.name == "operator=" and callee.cursor.is_default_method():
            return _assign(cx, node, callee)
        if len(arguments) > len(callee.arguments):
            this, *arguments = arguments
        else:
            this = _receiver(cx, node)
    elif not is_operator:
        function = expressions.pointer(cx, node.operands[0]).base
        if not isinstance(function, Node):
            raise cx.error("a call through a function pointer must be known at compile time")
        callee = _lambda_behind(cx, function) if function.name == "__invoke" else function
    assert callee
    cx.at(node)
    if callee.name.startswith(intrinsics.PREFIX) and callee.definition is None:
        return intrinsics.call(cx, node, callee.name.removeprefix(intrinsics.PREFIX))
    if callee.has("CUDAGLOBAL_ATTR"):
        here, pairs = cx.b.pos, zip(callee.arguments, arguments, strict=True)
        given = [_pass(cx, each, _or_default(cx, argument, each)) for each, argument in pairs]
        cx.b.pos = here
        children.launch(cx, callee, given)
        return None
    if cx.facts.knows(Fact.RECURSIVE, callee.definition):
        return _fold_recursion(cx, node, callee)
    return inline(cx, node, callee, arguments, this, into)


def _lambda_behind(cx: Context, invoker: Node) -> Node:
    """A lambda becomes a pointer to a function whose body clang leaves to its code generator."""
    for method in invoker.parent.children if invoker.parent else ():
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
    initializers.require_plain_copy(cx, type, is_resolved=True)
    if expressions.unwrapped(cx, right).kind == "CONDITIONAL_OPERATOR":
        source = memory.new_object(cx, node, type)
        initializers.initialize(cx, source, right)
    else:
        source = expressions.place(cx, right)
    is_infix = len(node.arguments) == 2
    target = expressions.place(cx, node.arguments[0]) if is_infix else _receiver(cx, node)
    cx.at(node)
    memory.copy(cx, target._replace(type=type), source)
    return target


def _construct(cx: Context, node: Node, constructor: Node, into: Place, zeroing: bool) -> None:
    if isinstance(into.type, t.ArrayType):
        for (element,) in memory.elements(cx, into):
            _construct(cx, node, constructor, element, zeroing)
    elif not constructor.cursor.is_default_method():
        inline(cx, node, constructor, node.arguments, into, None)
    elif node.arguments:
        initializers.require_plain_copy(cx, into.type, is_resolved=True)
        source = node.arguments[0]
        if expressions.unwrapped(cx, source).kind == "CONDITIONAL_OPERATOR":
            initializers.initialize(cx, into, source)
        else:
            memory.copy(cx, into, expressions.place(cx, source))
    else:
        if zeroing:
            memory.clear(cx, into)
        initializers.construct_members(cx, into, {})


def _fold_recursion(cx: Context, node: Node, callee: Node) -> Value:
    type = cx.layouts.of(node)
    written = [each for each in node.arguments if each.kind != "DEFAULT_ARGUMENT_EXPR"]
    given = [expressions.evaluate(cx, each) for each in written]
    cx.at(node)
    is_constant = all(isinstance(each, ir.Const) for each in given)
    if is_constant and isinstance(type, t.Scalar) and node.constant is not None:
        return ir.const(type.type, node.constant)
    raise cx.error(f"recursion is not supported: '{callee.name}' calls itself. Use a loop")


def inline(
    cx: Context,
    node: Node,
    callee: Node,
    arguments: Sequence[Node],
    this: Place | Node | None,
    into: Place | None,
) -> Value | Place | None:
    """For an operator, `this` is its left operand, not yet evaluated."""
    function = _definition(cx, callee)
    assert function.body
    if any(frame.function is function for frame in cx.frames):
        cx.facts.learn(Fact.RECURSIVE, function)
        raise cx.error(f"recursion is not supported: '{function.name}' calls itself. Use a loop")
    cx.step()
    cx.descend()
    frame = Frame(cx.site(node), function, on_return=Exit())
    here = cx.b.pos
    is_assignment = _ASSIGNMENT.fullmatch(callee.name)  # which evaluates its right side first
    if isinstance(this, Node) and not is_assignment:
        this = expressions.place(cx, this)
    passed = list(zip(function.arguments, callee.arguments, arguments, strict=True))
    for parameter, declared, argument in reversed(passed) if is_assignment else passed:
        frame.variables[parameter] = _pass(cx, parameter, _or_default(cx, argument, declared))
    if isinstance(this, Node):
        this = expressions.place(cx, this)
    cx.b.pos = here
    if this and function.parent:
        this = this._replace(type=cx.layouts.of(function.parent))
        if this.type in cx.facts.captures:
            initializers.enter_closure(cx, frame, this)
        else:
            frame.this = this
    returned = cx.layouts.convert(function.type.get_result())
    if returned is not t.VOID:
        frame.result = into or memory.new_object(cx, node, returned, function.name)
    cx.frames.append(frame)
    with cx.b.collect() as body:
        if function.kind == "CONSTRUCTOR":
            _run_initializer_list(cx, function)
        statements.block(cx, function.body.children)
    cx.frames.pop()
    cx.levels -= 1
    cx.b.pos = here
    assert frame.on_return
    cx.close(frame.on_return, body)
    if frame.result is None or into:
        return None
    if isinstance(returned, t.PointerType) and returned.is_reference:
        volatile = node.is_volatile
        return expressions.referent(cx, frame.result)._replace(volatile=volatile)
    return memory.load(cx, frame.result)


def _definition(cx: Context, callee: Node) -> Node:
    function = callee.definition
    cx.facts.error_reach.require(function or callee)
    if function is None or function.body is None:
        if callee.in_prelude:
            raise cx.error(f"'{callee.name}' is not supported in a kernel")
        raise cx.error(f"'{callee.name}' is declared, but this module does not define it")
    if function.type.is_function_variadic():
        raise cx.error(f"'{callee.name}' takes '...', which is not supported")
    return function


def _or_default(cx: Context, argument: Node, parameter: Node) -> Node:
    if argument.kind != "DEFAULT_ARGUMENT_EXPR":
        return argument
    if not parameter.operands:
        raise cx.error(f"the default value of '{parameter.name}' cannot be read")
    return parameter.operands[-1]


def _pass(cx: Context, parameter: Node, argument: Node) -> Place:
    type = cx.layouts.of(parameter)
    if isinstance(type, t.PointerType) and type.is_reference:
        return initializers.bind(cx, type, argument)
    copy = memory.new_object(cx, parameter, type, parameter.name)
    initializers.initialize(cx, copy, argument)
    return copy


def _run_initializer_list(cx: Context, constructor: Node) -> None:
    this = expressions.this(cx)
    assert constructor.parent
    if constructor.name.partition("<")[0] != constructor.parent.name:
        raise cx.error("inherited constructors are not supported")
    written: dict[Node | t.CppType, Node] = {}
    member = None
    for child in constructor.children:
        if child.kind == "MEMBER_REF":
            member = child.referenced
        elif child.is_expression:
            if member or isinstance(cx.layouts.of(child), t.Record):
                written[member or cx.layouts.of(child)] = child
            member = None
    if this.type in written:  # it delegates
        initializers.initialize(cx, this, written[this.type])
    else:
        initializers.construct_members(cx, this, written)
