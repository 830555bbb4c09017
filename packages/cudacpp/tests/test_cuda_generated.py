"""Random programs, each from a seed, that must give what g++ gives.

They avoid undefined behaviour: divisors are positive, shifts short, floats small when they become
integers, effects sequenced, and g++ is told that signed integers wrap.
"""

import random

import pytest

INTEGERS = (
    *("bool", "signed char", "unsigned char", "short", "unsigned short", "int", "int"),
    *("unsigned", "long long", "unsigned long long"),
)
LITERALS = ("0", "1", "-1", "7", "255", "-128", "65535", "3u", "0x80000000", "2147483647", "-5ll")


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.name = f"program{seed}"
        self.counters = []

    def place(self, depth):
        index = f"({self.expression(depth - 1)}) & 3" if depth > 0 else self.pick("0123")
        simple = f"v{self.random.randrange(5)}"
        return self.pick([simple, simple, simple, f"a[{index}]", "s.low", "s.high", "(*p)"])

    def expression(self, depth):
        if depth <= 0:
            return self.pick([self.place(0), self.place(0), self.pick(LITERALS), *self.counters])

        def inner():
            return self.expression(depth - self.pick((1, 1, 2)))

        def real():
            return f"({self.pick(('float', 'double'))})(short)({inner()})"

        forms = (
            lambda: f"({inner()} {self.pick('+-*&|^')} {inner()})",
            lambda: f"({inner()} {self.pick('+-*&|^')} {inner()})",
            lambda: f"({inner()} {self.pick(('<', '<=', '==', '!=', '>', '&&', '||'))} {inner()})",
            lambda: f"({inner()} {self.pick('/%')} (({inner()} & 63) + 1))",
            lambda: f"({inner()} {self.pick(('<<', '>>'))} ({inner()} & 31))",
            lambda: f"({self.pick('-~!+')} {inner()})",
            lambda: f"({inner()} ? {inner()} : {inner()})",
            lambda: f"(({self.pick(INTEGERS)}){inner()})",
            lambda: f"((int)({real()} / 4 {self.pick('+-<')} {real()}))",
            lambda: f"in[{inner()} & 255]",
            lambda: self.place(depth),
        )
        return self.pick(forms)()

    def effect(self):
        target, value = self.place(1), self.expression(3)
        return self.pick(
            (
                f"{target} = {value};",
                f"{target} {self.pick(('+', '-', '*', '&', '|', '^'))}= {value};",
                f"{target} {self.pick('/%')}= ({value} & 63) + 1;",
                f"{target} {self.pick(('<<', '>>'))}= {value} & 7;",
                f"{self.pick(('s.low++', '--s.high', '(*p)--', '++a[t & 3]'))};",
                f"{value} {self.pick(('&&', '||'))} ({target} ^= 5);",
                f"p = {self.pick(('&s.high', 'a + (t & 3)', '&a[1]', 't & 2 ? p : a'))};",
                f"mix({target}, {value});",
            )
        )

    def block(self, depth, jumps):
        count = self.random.randint(1, 3)
        return "{\n" + "\n".join(self.statement(depth, jumps) for _ in range(count)) + "\n}"

    def loop(self, depth):
        counter, limit = f"i{len(self.counters)}", f"({self.expression(1)} & 3)"
        self.counters.append(counter)
        body = self.block(depth - 1, ("break", "continue", "return"))
        self.counters.pop()
        return self.pick(
            (
                f"for (int {counter} = 0; {counter} < {limit}; ++{counter}) {body}",
                f"for (int {counter} = 2; {counter}--;) {body}",
                f"{{ int {counter} = 0; while ({counter}++ < {limit}) {body} }}",
                f"{{ int {counter} = 0; do {body} while (++{counter} < {limit}); }}",
            )
        )

    def switch(self, depth, jumps):
        labels = self.random.sample(["case 0", "case 1", "case 2", "case 3", "default"], 3)
        arms = "".join(
            f"{label}: {self.block(depth - 1, (*jumps, 'break'))} {self.pick(('break;', ''))}\n"
            for label in labels
        )
        return f"switch ({self.expression(2)} & 3) {{\n{arms}}}"

    def statement(self, depth, jumps):
        if depth <= 0:
            return self.effect()
        forms = (
            self.effect,
            self.effect,
            lambda: f"if ({self.expression(2)} & 1) {self.pick(jumps)};",
            lambda: f"if ({self.expression(2)}) {self.block(depth - 1, jumps)}",
            lambda: (
                f"if ({self.expression(2)} & 2) {self.block(depth - 1, jumps)} "
                f"else {self.block(depth - 1, jumps)}"
            ),
            lambda: self.loop(depth),
            lambda: self.switch(depth, jumps),
            lambda: f"[&] {self.block(depth - 1, ('return',))}();",
        )
        return self.pick(forms)()

    def case(self):
        variables = "".join(
            f"{self.pick(INTEGERS)} v{n} = {self.pick([f'in[t + {32 * n}]'] * 3 + ['0'])};\n"
            for n in range(5)
        )
        body = "".join(f"[&] {self.block(2, ('return',))}();\n" for _ in range(2))
        reported = [f"v{n}" for n in range(5)] + [f"a[{n}]" for n in range(4)] + ["s.low", "s.high"]
        reported += [self.expression(4) for _ in range(3)]
        return (
            f"CASE({self.name}) {{\n{variables}"
            "int a[4] = {t, in[t + 200]}, *p = &a[2]; Pair s = {(short)in[t + 7], -t};\n"
            f"{body}{''.join(f'out({value});' for value in reported)}\n}}\n"
        )


SHARED = """
struct Pair { short low; int high; };
template <class T, class U> __device__ void mix(T& target, U value) {
    if (value & 4) return;
    target += value;
}
"""
QUICK, SLOW = range(20), range(20, 150)


def compiled(twins, seeds):
    return twins(SHARED + "".join(Writer(seed).case() for seed in seeds))


@pytest.fixture(scope="module")
def quick(twins):
    return compiled(twins, QUICK)


@pytest.fixture(scope="module")
def slow(twins):
    return compiled(twins, SLOW)


@pytest.mark.parametrize("seed", QUICK)
def test_generated_program_agrees_with_gcc(quick, seed):
    quick.assert_agree(f"program{seed}", seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", SLOW)
def test_more_generated_programs(slow, seed):
    slow.assert_agree(f"program{seed}", seed)
