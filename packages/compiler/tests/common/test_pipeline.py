"""The IR knows each of its statements, and the pipeline shows and checks each pass."""

import dataclasses
import os
import typing

import pytest

from treadle.compiler import ir
from treadle.compiler.ir.nodes import Node
from treadle.compiler.passes import pipeline

OUT = ir.Buffer("out", "global", ir.I32, arg=0)
STORE = ir.Store(ir.Address(OUT, ir.const(ir.I32, 0), 4), ir.const(ir.I32, 7))
KERNEL = ir.Kernel("k", (1, 1, 1), (OUT,), (), (STORE,))


@dataclasses.dataclass(frozen=True, eq=False)
class Unknown(Node):
    value: ir.Expr


@pytest.mark.parametrize(
    "function",
    [
        ir.bodies,
        ir.target,
        ir.address_of,
        ir.operands,
        lambda stmt: ir.map_operands(stmt, lambda expr: expr),
        lambda stmt: ir.map_bodies(stmt, lambda body: body),
        lambda stmt: ir.dump(dataclasses.replace(KERNEL, body=(stmt,))),
        lambda stmt: ir.verify(dataclasses.replace(KERNEL, body=(stmt,))),
    ],
)
def test_an_unknown_statement_is_never_ignored(function):
    with pytest.raises((AssertionError, ir.InvalidIRError), match="Unknown"):
        function(Unknown(STORE.value))


@pytest.mark.parametrize("kind", typing.get_args(ir.Stmt), ids=lambda kind: kind.__name__)
def test_each_statement_is_listed_by_the_fields_that_it_has(kind):
    fields = {field.name for field in dataclasses.fields(kind)} - {"pos"}
    stmt = kind(**{name: name for name in fields})
    assert (ir.target(stmt) == "var") == ("var" in fields)
    assert (ir.address_of(stmt) == "address") == ("address" in fields)
    assert set(ir.bodies(stmt)) == fields & {"body", "then", "otherwise"}


@pytest.mark.skipif(os.environ.get("TREADLE_VERIFY_IR") == "0", reason="TREADLE_VERIFY_IR is 0")
def test_the_tests_verify_after_each_pass(monkeypatch):
    def forget_buffers(kernel):
        return dataclasses.replace(kernel, buffers=())

    with pytest.raises(ir.InvalidIRError, match=r"after forget_buffers: .* list the buffer out"):
        pipeline.run(forget_buffers, KERNEL)
    monkeypatch.delenv("TREADLE_VERIFY_IR")
    assert pipeline.run(forget_buffers, KERNEL).buffers == ()


@pytest.mark.parametrize(
    ("setting", "shown"),
    [("", []), ("front_end,simplify", ["front_end", "simplify"]), ("1", None)],
)
def test_dumps_are_chosen_by_name(monkeypatch, capsys, setting, shown):
    monkeypatch.setenv("TREADLE_DUMP_IR", setting)
    pipeline.prepare(KERNEL)
    text = capsys.readouterr().err
    names = [line.split()[2] for line in text.splitlines() if line.startswith("# after")]
    assert names == shown if shown is not None else {"flatten_breaks", "simplify"} < set(names)
    assert text.count("int32(7)") == len(names)
