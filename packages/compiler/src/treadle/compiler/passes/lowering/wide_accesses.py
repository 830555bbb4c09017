"""Merges a thread's accesses to neighbouring elements into one of up to 16 bytes.

A load moves up to the first of its group, and a store down to the last, but never past anything
that could touch the same memory. A group is merged if its address is a multiple of its size from
the array's start, or if it is one expression of the source, whose alignment is then tested.

An access that is wider than its argument's elements is a wide one by itself, since the argument's
start may be misaligned for it.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from treadle.compiler import ir
from treadle.compiler.ir import U32, U64, bitcast, cast, op
from treadle.compiler.passes.analysis.affine import Forms
from treadle.compiler.passes.common.simplify import remove_dead_code

WORDS = {size: ir.Type(f"bytes{size}", "fragment", 8 * size) for size in (16, 8, 4, 2)}
"""Made by the operation `native:` and the type's name, and read by `native:word`."""


class Width(NamedTuple):
    """`is_aligned` holds if the array's start is. Otherwise it may go by elements of `unit`."""

    size: int
    unit: ir.Type
    is_aligned: bool


@dataclass(frozen=True, eq=False, slots=True, kw_only=True)
class WideLoad(ir.Load):
    width: Width


@dataclass(frozen=True, eq=False, slots=True, kw_only=True)
class WideStore(ir.Store):
    width: Width


class _Access(NamedTuple):
    at: int  # in its body
    stmt: ir.Load | ir.Store
    byte: int  # from an address that its neighbours share
    alignment: int  # which that address is a multiple of

    @property
    def type(self) -> ir.Type:
        return (self.stmt.var if isinstance(self.stmt, ir.Load) else self.stmt.value).type


def merge_accesses(kernel: ir.Kernel) -> ir.Kernel:
    """For a kernel that every other pass has seen. Only a printer takes the result."""
    merger = _Merger(Forms(kernel.body))
    body = merger.body(kernel.body)
    return replace(kernel, body=remove_dead_code(body)) if merger.has_merged else kernel


def _memory_of(buffer: ir.Buffer) -> Hashable:
    return "global" if buffer.space == "global" else buffer


class _Merger:
    def __init__(self, forms: Forms) -> None:
        self.forms = forms
        self.has_merged = False

    def body(self, body: ir.Body) -> ir.Body:
        forms, out = self.forms, [[stmt] for stmt in body]
        groups: list[list[_Access]] = []
        growing: dict[tuple[Hashable, type, Hashable], list[_Access]] = {}
        for at, stmt in enumerate(body):
            if isinstance(stmt, ir.Load | ir.Store) and not stmt.volatile:
                base, access = self.locate(at, stmt)
                own = _memory_of(stmt.address.buffer), type(stmt), base
                for key in [key for key in growing if key[0] == own[0]]:
                    repeats = key == own and any(_overlap(access, old) for old in growing[key])
                    if repeats or (key != own and ir.Store in (key[1], own[1])):
                        del growing[key]
                if own not in growing:
                    groups.append(growing.setdefault(own, []))
                growing[own].append(access)
            elif not isinstance(stmt, ir.Assign):
                growing.clear()
            if inner := ir.bodies(stmt):
                changing = ir.assigned(sum(inner, ()))
                forms.forget(changing if isinstance(stmt, ir.Loop) else ())
                out[at] = [ir.map_bodies(stmt, self.branch)]
                forms.forget(changing)
            forms.step(stmt)
        for run, width in (run for group in groups for run in _runs(group)):
            self.has_merged = True
            (_merge_loads if isinstance(run[0].stmt, ir.Load) else _merge_stores)(run, width, out)
        return tuple(stmt for part in out for stmt in part)

    def branch(self, body: ir.Body) -> ir.Body:
        before = dict(self.forms.known)
        body = self.body(body)
        self.forms.known = before
        return body

    def locate(self, at: int, stmt: ir.Load | ir.Store) -> tuple[Hashable, _Access]:
        address = stmt.address
        index = self.forms.of(address.index)
        byte = address.index.type.wrap(index.constant) * address.scale + address.offset
        # Two valid indices cannot differ by a wrap, so the constants say how far apart they are.
        base = address.buffer, index.terms, address.index.type, address.scale
        return base, _Access(at, stmt, byte, index.alignment * address.scale)


def _overlap(a: _Access, b: _Access) -> bool:
    return a.byte < b.byte + b.type.size and b.byte < a.byte + a.type.size


def _runs(group: list[_Access]) -> Iterator[tuple[list[_Access], Width]]:
    """Accesses that together fill a width, by their address."""
    buffer = group[0].stmt.address.buffer
    if buffer.space not in ("global", "shared", "dynamic_shared") or buffer.arg is ir.Hidden.STATUS:
        return
    left = {access.byte: access for access in group if access.type is not ir.BOOL}
    for first in sorted(left.values(), key=lambda access: access.byte):
        for size in (16, 8, 4) if first.byte in left else ():
            run, end = [], first.byte
            while (
                end - first.byte < size
                and end in left
                and (end - first.byte) % left[end].type.size == 0
            ):
                run.append(left[end])
                end += left[end].type.size
            if end - first.byte != size or len(run) < 2:
                continue
            is_aligned = not (first.alignment % size or first.byte % size)
            is_one = first.alignment % size and all(a.stmt.pos == first.stmt.pos for a in run)
            shares_index = all(a.stmt.address.index is first.stmt.address.index for a in run)
            if is_aligned or (is_one and shares_index):
                for access in run:
                    del left[access.byte]
                unit = ir.integer_type(min(32, *(access.type.bits for access in run)), False)
                yield run, Width(size, unit, is_aligned)
                break
    for access in left.values():
        if isinstance(buffer.arg, int) and access.type.size > buffer.element.size:
            unit = ir.integer_type(min(32, access.type.bits), False)
            yield [access], Width(access.type.size, unit, True)


def _start(run: list[_Access], member: _Access) -> ir.Address:
    """The address of the run, in terms that are valid where this member stands."""
    address = member.stmt.address
    return address._replace(offset=address.offset + run[0].byte - member.byte)


def _unsigned(type: ir.Type) -> ir.Type:
    return ir.integer_type(type.bits, False)


def _merge_loads(run: list[_Access], width: Width, out: list[list[ir.Stmt]]) -> None:
    first, whole = min(run), ir.Var("words", WORDS[width.size])
    load = WideLoad(whole, _start(run, first), pos=first.stmt.pos, width=width)

    def word(byte: int) -> ir.Expr:
        return ir.make("native:word", U32, (whole, ir.const(ir.I32, byte // 4)))

    for access in run:
        assert isinstance(access.stmt, ir.Load)
        byte, type = access.byte - run[0].byte, access.type
        bits = cast(op("shr", word(byte), 8 * (byte % 4)), _unsigned(type))
        if type.bits == 64:
            bits = op("or", bits, op("shl", cast(word(byte + 4), U64), 32))
        out[access.at] = [ir.Assign(access.stmt.var, bitcast(bits, type), pos=access.stmt.pos)]
    out[first.at].insert(0, load)


def _merge_stores(run: list[_Access], width: Width, out: list[list[ir.Stmt]]) -> None:
    last, words = max(run), [ir.const(U32, 0)] * max(width.size // 4, 1)
    for access in run:
        assert isinstance(access.stmt, ir.Store)
        byte, kept = access.byte - run[0].byte, ir.Var("stored", access.type)
        out[access.at] = [ir.Assign(kept, access.stmt.value, pos=access.stmt.pos)]
        bits = bitcast(kept, _unsigned(access.type))
        words[byte // 4] = op("or", words[byte // 4], op("shl", cast(bits, U32), 8 * (byte % 4)))
        if access.type.bits == 64:
            words[byte // 4 + 1] = cast(op("shr", bits, 32), U32)
    type = WORDS[width.size]
    value = ir.make(f"native:{type.name}", type, tuple(words))
    out[last.at].append(WideStore(_start(run, last), value, pos=last.stmt.pos, width=width))
