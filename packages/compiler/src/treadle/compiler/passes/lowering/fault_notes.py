"""The variables in which a thread keeps its failure until it reports it."""

from __future__ import annotations

from treadle.compiler import ir
from treadle.compiler.abi import status
from treadle.compiler.ir import I32, U32, const, op, thread_number
from treadle.compiler.passes.lowering import records

QUIET = -1  # as a message or a fault: the thread stops, but another one reports

Fixed = tuple[tuple[int, ir.Expr], ...]  # values by their number
_MAX_GROUPS = 32


class Notes:
    """Each variable costs a register throughout, so values that never change are not kept."""

    def __init__(self, poison_words: status.PoisonWords, messages: int) -> None:
        self.poison_words = poison_words
        self.fault = ir.Var("fault", I32)  # 0, QUIET, or 1 + group * messages + message
        self.claims_at_once = False  # rather than when the thread ends
        self.messages = messages
        self.groups: dict[Fixed, int] = {(): 0}  # checks with the same values share their report
        self.kept: dict[int, ir.Var] = {}  # halves of values, by their place in the record

    def is_sound(self) -> ir.Expr:
        return op("eq", self.fault, 0)

    def take(self, check: ir.Check) -> ir.Body:
        """What a thread does when `check` fails."""
        b = ir.Builder(check.pos)
        if check.message == QUIET:
            b.assign(self.fault, const(I32, QUIET))
            return b.body()
        fixed = []
        for number, value in enumerate(check.values):
            if any(isinstance(part, ir.Var) for part in ir.subexpressions(value)):
                _put(b, self.kept, number, value)
            else:
                fixed.append((number, value))
        if len(self.groups) < _MAX_GROUPS:
            self.groups.setdefault((*fixed,), len(self.groups))
        if not (group := self.groups.get((*fixed,), 0)):
            for number, value in fixed:
                _put(b, self.kept, number, value)
        site = const(I32, 1 + group * self.messages + check.message)
        if self.claims_at_once:
            site = ir.select(records.claim(b), site, const(I32, QUIET))
        b.assign(self.fault, site)
        return b.body()

    def across_barrier(self, kernel: ir.Kernel) -> ir.Body:
        """A barrier that a compiler cannot move tests of the fault across, as flags of one bit."""
        faults = ir.Buffer("faults", "shared", I32, kernel.threads)
        own = thread_number(kernel.block)
        again = op("add", own, op("shr", status.RECORD, 31))  # + 0, so no pointer is carried over
        store = ir.Store(ir.Address(faults, own, 4), self.fault)
        return store, ir.Barrier(), ir.Load(self.fault, ir.Address(faults, again, 4))

    def report(self) -> ir.Body:
        b = ir.Builder()
        with b.if_(op("lt", 0, self.fault)):
            first = ir.TRUE if self.claims_at_once else records.claim(b)
            with b.if_(first):
                site = b.let(ir.cast(op("sub", self.fault, 1), U32), "site")
                message, group = (b.let(op(name, site, self.messages)) for name in ("rem", "div"))
                words = {place: b.var(word, "word") for place, word in self.kept.items()}
                for fixed, number in self.groups.items():
                    with b.if_(op("eq", group, number)):
                        for value in fixed:
                            _put(b, words, *value)
                records.report(b, self.poison_words, message, words)
        return b.body()


def _put(b: ir.Builder, words: dict[int, ir.Var], number: int, value: ir.Expr) -> None:
    for place, half in enumerate(records.halves(value), 2 * number):
        b.assign(words.setdefault(place, ir.Var("fault_value", U32)), half)
