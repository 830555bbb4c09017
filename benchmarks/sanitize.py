"""The seven workloads under td.sanitize beside their ordinary runs, on the CPU."""

from functools import partial

import harness
from harness import Case, Row
from workloads import WORKLOADS, treadle_case

import treadle as td

SLOWEST = 50  # the most time that a sanitized run should take, as a multiple of an ordinary one


def case(name, quick, sanitized):
    run, check = treadle_case(WORKLOADS[name](quick))[:2]

    def run_sanitized():
        with td.sanitize():
            run()

    return Case(run_sanitized if sanitized else run, check)


def rows(options):
    for name in WORKLOADS:
        side = partial(case, name, options.quick)
        sides = {"sanitized": partial(side, True), "ordinary": partial(side, False)}
        yield Row(name, sides, at_least=1 / SLOWEST)


if __name__ == "__main__":
    harness.main(rows)
