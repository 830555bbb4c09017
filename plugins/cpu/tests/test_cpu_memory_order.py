"""The queue's orderings, in its code for Arm. No run on x86 or in an emulator shows them."""

import ast
import inspect
import re
from collections import Counter

import numpy as np
import pytest

from treadle import compiler as tc
from treadle import runtime as td
from treadle.core import KernelError
from treadle_cpu import jit
from treadle_cpu.queue import records as r
from treadle_cpu.queue import scheduler
from treadle_cpu.queue.threads import queue_modules, queue_text
from treadle_cpu.target import TARGETS, Target

ARM = [TARGETS["neon"], Target("arm64-apple-darwin23", "apple-m1", "+neon")]
KINDS = {
    **dict.fromkeys(("get", "get32", "put", "put32"), "relaxed"),
    "load": "acquire",
    "store": "release",
    "publish": "release",
    **dict.fromkeys(("add", "swap_if"), "both"),
}
INSTRUCTIONS = {
    "acquire": r"\bldar\b",  # ldapr would be too weak: it may pass an earlier stlr
    "release": r"\bstlu?r\b",
    "both": r"\b(ldaddal|casal)\b|\bldaxr\b(?:(?!\bstr\b|\bbl\b).)*?\bstlxr\b",
}

# The words by which threads tell each other something, and who may touch them without ordering.
SIGNALS = {
    "TAIL": {"submit"},  # its only writer
    "HEAD": set(),
    "BUSY": set(),
    "HALTED": set(),
    "CANCELLED": set(),
    "SKIPS": set(),
    "CLAIM": set(),
    "UNFINISHED": {"offer"},  # CLAIM then publishes it
    "JOB": {"end", "resume", "take_blocks"},  # they clear it, or have acquired CLAIM
    "BLOCKED_ON": {"advance"},  # clears it before HEAD
    "BLOCKED_UNTIL": set(),
    "WATCHED": set(),
    "WAKE_AT": set(),
    "HELPERS": set(),
    "STREAMS": set(),
    "SLEEPING_WORKERS": set(),
    "SLEEPING_CALLERS": set(),
    "RESERVE_ASLEEP": set(),
    "HALTS": set(),
    "LENDERS": set(),
    "MAIN": set(),
    "ARMED": set(),
    "HANDLERS": set(),
    "RUNNING": {"run"},  # clears it
    "STARTED": {"submit"},  # a hint before the swap
}
# Every other word, by what hands it over.
HANDED_OVER = {
    "TAIL": "STREAM KIND SIZE COST FUNCTION SCRATCH JOBS JOB_COUNT OTHER POSITION COMMANDS LAUNCH",
    "HEAD": "TIMES CAPACITIES",
    "BUSY": "CURSOR",
    "CLAIM": "BLOCKS GRAIN ROW",
    "STREAMS": "NEXT_STREAM",
    "MAIN": "DEADLINE",
    "a thread's start": "THREADS KEY GET_HANDLER SET_HANDLER SET_INTERRUPT AS_STRING FROM_LONG",
    "nothing: one thread owns it": "SEEN_TAIL CAPACITY TARGET MEMORY TIMESPEC",
}


def accesses(target):
    """(function, kind, field) of each access in the source."""
    for module in queue_modules(target):
        for function in ast.parse(inspect.getsource(module)).body:
            for node in ast.walk(function):
                if isinstance(node, ast.Call) and (kind := KINDS.get(ast.unparse(node.func))):
                    field = re.search(r"\br\.(\w+)( \+ \S+)?$", ast.unparse(node.args[0]))
                    yield function.name, kind, field and field[1]


@pytest.fixture(scope="module", params=ARM, ids=["linux", "macos"])
def compiled(request):
    """The target, and each function's instructions."""
    text = jit.assembly(queue_text(request.param), request.param)
    _, *parts = re.split(r"(?m)^_?queue_(\w+):", text)
    return request.param, dict(zip(parts[::2], parts[1::2], strict=True))


def test_every_word_is_a_signal_or_is_handed_over_by_one():
    relaxed = {(name, field) for name, kind, field in accesses(ARM[0]) if kind == "relaxed"}
    relaxed = {(name, field) for name, field in relaxed if field and name != "reset"}  # it is alone
    handed_over = " ".join(HANDED_OVER.values()).split()
    allowed = {(name, field) for field, names in SIGNALS.items() for name in names}
    assert {(name, field) for name, field in relaxed if field not in handed_over} == allowed


@pytest.mark.parametrize(
    ("function", "field"), [("begin", "JOB"), ("run", "RUNNING"), ("store_word", None)]
)
def test_what_is_cleared_plainly_is_set_with_a_release(function, field):
    assert (function, "release", field) in accesses(ARM[0])


def test_each_ordered_access_is_an_ordered_instruction(compiled):
    target, functions = compiled
    expected = Counter((name, kind) for name, kind, _ in accesses(target) if kind != "relaxed")
    found = Counter(
        (name, kind)
        for name, text in functions.items()
        for kind, pattern in INSTRUCTIONS.items()
        for _ in re.finditer(pattern, text, re.DOTALL)
    )
    assert found == expected and found["load_word", "acquire"] == 1


def test_a_thread_fetches_instructions_anew_before_it_calls_a_kernel(compiled):
    assert re.search(r"\bisb\b.*\bblr\b", compiled[1]["run"], re.DOTALL)


@td.kernel
def clear(x):
    x[tc.block_idx.x] = 0


def test_python_touches_no_signal_of_a_stream_with_a_plain_access(monkeypatch):
    touched = set()

    class Watched:
        def __init__(self, words):
            self.words = words

        def __getitem__(self, index):  # and there is no way to write
            touched.add(8 * index)
            return self.words[index]

    def watched(address, nbytes, words_at=scheduler.words_at):
        words = words_at(address, nbytes)
        return words if nbytes == 8 * scheduler.abi.FAULT_WORDS else Watched(words)

    monkeypatch.setattr(scheduler, "words_at", watched)
    with td.Runtime("cpu") as runtime:
        x = td.zeros(1 << 20, np.int32)
        with td.capture() as graph:
            clear[(1 << 20) + 1, 1](x)
            y = x.copy()
        with pytest.raises(KernelError):
            graph.replay()
            y.numpy()
        runtime._scheduler.cancel()
    assert r.JOB in touched and not touched & {r.HEAD, r.HALTED, r.CANCELLED}
