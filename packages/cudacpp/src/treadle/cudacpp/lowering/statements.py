"""Statements."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from treadle.compiler import ir
from treadle.cudacpp import cpp_types as t
from treadle.cudacpp.lowering import arithmetic, expressions, initializers, memory, pointers
from treadle.cudacpp.lowering.context import Context, Exit
from treadle.cudacpp.parsing import clang18, statement_parts
from treadle.cudacpp.parsing.nodes import Node

_LABELS = ("CASE_STMT", "DEFAULT_STMT")
_RETURN_COPIES = ("std::min", "std::max", "std::clamp")
_REFUSED = {
    "ASM_STMT": "inline PTX (asm) is not supported",
    "GOTO_STMT": "goto is not supported. Use break, continue, return or a flag",
    "CXX_TRY_STMT": "'try' is not supported in a kernel",
    **dict.fromkeys(_LABELS, "a case label must stand directly in its switch"),
}


def statement(cx: Context, node: Node) -> None:
    cx.at(node)
    cx.step()
    cx.descend()
    if node.is_expression:
        expressions.discard(cx, node)
    elif handler := _HANDLERS.get(node.kind):
        handler(cx, node)
    else:
        unknown = f"this kind of statement ({node.kind.lower()}) is not supported"
        raise cx.error(_REFUSED.get(node.kind, unknown))
    cx.levels -= 1


def block(cx: Context, nodes: Sequence[Node]) -> None:
    for node in nodes:
        if not cx.has_left:
            statement(cx, node)


def branch(
    cx: Context, condition: ir.Expr, then: Callable[[], None], otherwise: Callable[[], None]
) -> None:
    if isinstance(condition, ir.Const):
        (then if condition.value else otherwise)()
        return
    with cx.b.if_(condition):
        then()
    with cx.b.else_():
        otherwise()


def declare(cx: Context, node: Node, is_counter: bool = False) -> None:
    if node.kind == "UNEXPOSED_DECL" and node.name.startswith("["):
        raise cx.error("structured bindings are not supported")
    if node.kind != "VAR_DECL" or node.has_static_storage or node.has("CUDASHARED_ATTR"):
        return
    cx.at(node)
    if node.is_invalid:
        raise cx.facts.error_reach.unexplained(node)
    _refuse_cleanup(cx, node)
    type, initial = cx.layouts.of(node), node.initializer
    if isinstance(type, t.PointerType) and type.is_reference and initial:
        _refuse_copy_for_reference(cx, initial)
        cx.frame.variables[node] = initializers.bind(cx, type, initial)
        return
    made = cx.frame.variables[node] = memory.new_object(cx, node, type, node.name)
    if is_counter:
        memory.expect_changes(cx, made)
    if initial:
        is_plain = initial.kind == "CALL_EXPR" and not node.has_written_initializer
        initializers.initialize(cx, made, initial, zeroing=not is_plain)


def _refuse_cleanup(cx: Context, variable: Node) -> None:
    if variable.has_cleanup:
        raise cx.error("the cleanup attribute is not supported. Call the function yourself")


def _refuse_copy_for_reference(cx: Context, initial: Node) -> None:
    """Our std::min and its kin return copies, which keeps their arguments out of memory."""
    call = expressions.unwrapped(cx, initial)
    callee = call.referenced if call.kind == "CALL_EXPR" else None
    if callee and callee.in_prelude and callee.qualified_name in _RETURN_COPIES:
        raise cx.error(f"a reference to what {callee.name} returns is not supported. Drop the &")


def _declarations(cx: Context, node: Node, is_counter: bool = False) -> None:
    for child in node.children:
        declare(cx, child, is_counter)


def _condition(cx: Context, variable: Node | None, test: Node | None) -> ir.Expr:
    if variable:
        declare(cx, variable)
    return expressions.number(cx, test) if test else ir.TRUE


def _if(cx: Context, node: Node) -> None:
    start, variable, test, then, otherwise = statement_parts.if_parts(node)
    if start:
        statement(cx, start)
    branch(
        cx,
        _condition(cx, variable, test),
        lambda: statement(cx, then),
        lambda: block(cx, [otherwise] if otherwise else []),
    )


@contextmanager
def _breaking_to(cx: Context, exit: Exit) -> Iterator[None]:
    frame = cx.frame
    outer, frame.on_break = frame.on_break, exit
    yield
    frame.on_break = outer


def _iteration(cx: Context, body: Node, done: Exit) -> None:
    frame, again = cx.frame, Exit()
    outer, frame.on_continue = frame.on_continue, again
    with _breaking_to(cx, done), cx.b.collect() as steps:
        statement(cx, body)
    frame.on_continue = outer
    cx.close(again, steps)


def _loop(
    cx: Context, variable: Node | None, test: Node | None, step: Node | None, body: Node
) -> None:
    with cx.b.loop() as label:
        condition = _condition(cx, variable, test)
        branch(cx, ir.op("not", condition), lambda: cx.b.break_(label), lambda: None)
        if not cx.has_left:
            _iteration(cx, body, Exit(label))
            block(cx, [step] if step else [])


def _for(cx: Context, node: Node) -> None:
    start, variable, test, step, body = statement_parts.for_parts(node)
    if start and start.kind == "DECL_STMT":
        _declarations(cx, start, is_counter=True)
    elif start:
        statement(cx, start)
    _loop(cx, variable, test, step, body)


def _while(cx: Context, node: Node) -> None:
    *variable, test, body = node.children
    _loop(cx, variable[0] if variable else None, test, None, body)


def _do(cx: Context, node: Node) -> None:
    (body, test), done = node.children, Exit()
    with cx.b.collect() as steps:
        _iteration(cx, body, done)
        condition = ir.FALSE if cx.has_left else expressions.number(cx, test)
        is_once = isinstance(condition, ir.Const) and not condition.value
        if not is_once:
            cx.b.break_unless(condition, done.label)
    if is_once:
        cx.close(done, steps)
    else:
        cx.b.emit(ir.Loop(done.label, tuple(steps), pos=cx.b.pos))


def _for_each(cx: Context, node: Node) -> None:
    variable, over, body = node.children
    if not isinstance(cx.layouts.of(over), t.ArrayType):
        raise cx.error("a range-based for is supported only over an array")
    array = expressions.place(cx, over)
    assert isinstance(array.type, t.ArrayType) and variable.initializer
    # The variable starts as `*__begin`, where the iterator is one that libclang does not show.
    uses = variable.initializer.descendants("DECL_REF_EXPR")
    iterator = next(use.referenced for use in uses if use.name.startswith("__begin"))
    assert iterator
    counter = cx.b.var(ir.const(ir.I32, 0), "i")
    with cx.b.loop() as label:
        cx.b.break_unless(ir.op("lt", counter, array.type.count), label)
        at = pointers.advance(cx, array.pointer, cx.let(counter), array.type.element.size)
        cx.frame.variables[iterator] = memory.holding(cx, iterator, cx.layouts.of(iterator), at)
        declare(cx, variable)
        _iteration(cx, body, Exit(label))
        cx.b.assign(counter, ir.op("add", counter, 1))


def _switch(cx: Context, node: Node) -> None:
    """Numbers the stretches between labels, and finds the one at which control enters."""
    if clang18.switch_has_initializer(node.cursor):
        raise cx.error("an initialiser in a switch is not supported. Put it before the switch")
    *variable, test, body = node.children
    selector = cx.named(arithmetic.promoted(_condition(cx, next(iter(variable), None), test)))
    stretches: list[list[Node]] = []
    cases: list[tuple[ir.Expr, int]] = []
    default = -1
    for child in body.children if body.kind == "COMPOUND_STMT" else [body]:
        if child.kind in _LABELS:
            stretches.append([])
        while child.kind in _LABELS:
            *values, child = child.children
            if len(values) > 1:
                raise cx.error("case ranges are not supported")
            if not values:
                default = len(stretches) - 1
            elif (constant := values[0].constant) is None:
                raise cx.facts.error_reach.unexplained(values[0])
            else:
                cases.append((ir.const(selector.type, constant), len(stretches) - 1))
        if stretches:
            stretches[-1].append(child)
        elif child.kind == "DECL_STMT":
            statement(cx, child)
    entry = ir.const(ir.I32, default)
    for label, number in cases:
        entry = cx.named(ir.select(ir.op("eq", selector, label), ir.const(ir.I32, number), entry))
    _run_stretches(cx, stretches, entry)


def _run_stretches(cx: Context, stretches: list[list[Node]], entry: ir.Expr) -> None:
    done = Exit()
    first = 0  # the earliest stretch from which control can fall into this one
    with _breaking_to(cx, done), cx.b.collect() as whole:
        for number, stretch in enumerate(stretches):
            runs = ir.op("in_range", ir.op("sub", entry, first), number - first + 1)
            if isinstance(runs, ir.Const) and not runs.value:
                continue
            with cx.b.collect() as steps:
                block(cx, stretch)
                if cx.has_left:
                    first = number + 1
            if steps and isinstance(steps[-1], ir.Break) and steps[-1].label is done.label:
                steps.pop()  # no later stretch runs for these entries
            if isinstance(runs, ir.Const):
                cx.b.emit(*steps)
            else:
                cx.b.emit(ir.If(runs, tuple(steps), pos=cx.b.pos))
    cx.close(done, whole)


def _jump(cx: Context, node: Node) -> None:
    exit = cx.frame.on_break if node.kind == "BREAK_STMT" else cx.frame.on_continue
    assert exit
    cx.leave(exit)


def _return(cx: Context, node: Node) -> None:
    frame = cx.frame
    for operand in node.operands:
        if frame.result:
            initializers.initialize(cx, frame.result, operand)
        else:
            expressions.discard(cx, operand)
    if frame.on_return:
        cx.leave(frame.on_return)
    else:
        cx.b.emit(ir.Return(pos=cx.b.pos))


def _wrapper(cx: Context, node: Node) -> None:
    """A label, or attributes such as `#pragma unroll`."""
    if not node.children:
        raise cx.error("this kind of statement is not supported")
    statement(cx, node.children[-1])


_HANDLERS: dict[str, Callable[[Context, Node], None]] = {
    "COMPOUND_STMT": lambda cx, node: block(cx, node.children),
    "NULL_STMT": lambda cx, node: None,
    "DECL_STMT": _declarations,
    "IF_STMT": _if,
    "FOR_STMT": _for,
    "WHILE_STMT": _while,
    "DO_STMT": _do,
    "CXX_FOR_RANGE_STMT": _for_each,
    "SWITCH_STMT": _switch,
    "BREAK_STMT": _jump,
    "CONTINUE_STMT": _jump,
    "RETURN_STMT": _return,
    "LABEL_STMT": _wrapper,
    "UNEXPOSED_STMT": _wrapper,
}
