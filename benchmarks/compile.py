"""The time to compile a kernel for the CPU, beside that of its Numba twin.

Each shape of compile_shapes.py is compiled at size n and at 10n, with bounds checks and without.
A figure is the process's CPU time from a new function to its first result, on 64 threads, with the
disk cache off. Each side first compiles a few small kernels, so neither pays for starting up.

The twin is the same text in an `njit` loop over the threads, with `boundscheck` to match. A barrier
ends one such loop and starts another, and an atomic is `+=`. Both sides' results are compared with
those of the twin run by Python.
"""

import functools
import gc
import importlib.util
import itertools
import os
import re
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import harness
import numpy as np
from compile_shapes import HELPERS, LENGTH, SHAPES, THREADS
from harness import Case, Goal, Row, Unavailable

GROWTH = 15  # the most time that ten times the code should take, as a multiple
CHECKS = 2  # the same, for checks
_numbers = itertools.count()


def body_text(name, n):
    return "\n".join(["v = x[i]", *SHAPES[name].lines(n), "out[i] = v"])


def treadle_text(body, checked):
    helpers = HELPERS.replace("\ndef ", "\n@td.func\ndef ")
    return (
        f"import math\nimport treadle as td\n{helpers}\n@td.kernel(checked={checked})\n"
        f"def kernel(x, picks, out):\n    i = td.global_idx.x\n{textwrap.indent(body, '    ')}\n"
    )


def twin_text(body, decorator=""):
    body = re.sub(r"td\.(?:local|shared)\(", "np.empty(", body).replace("td.float32", "np.float32")
    body = re.sub(r"td\.atomic\.add\((\w+), (.*), (\w+)\)", r"\1[\2] += \3", body)
    shared = re.search(r"^s = .*$", body, re.M)
    lines = [shared[0]] if shared else []
    for stretch in body.replace(lines[0] if shared else "", "").split("td.sync_threads()"):
        lines += [f"for i in range({THREADS}):", textwrap.indent(stretch, "    ")]
    functions = f"{HELPERS}\ndef kernel(x, picks, out):\n" + textwrap.indent("\n".join(lines), "  ")
    return "import math\nimport numpy as np\n" + functions.replace("\ndef ", f"\n{decorator}\ndef ")


def imported(text, folder):
    """The function `kernel` of a new module."""
    path = Path(folder, f"shape{next(_numbers)}.py")
    path.write_text(text + "\n")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.kernel


def arguments():
    random = np.random.default_rng(0)
    picks = random.integers(0, 1000, LENGTH, np.int32)
    picks[:3] = 70, 3, 300
    return random.random(LENGTH, np.float32), picks, np.zeros(LENGTH, np.float32)


@functools.cache
def expected(body):
    args = arguments()
    with tempfile.TemporaryDirectory() as folder:
        imported(twin_text(body), folder)(*args)
    return args[-1]


def timed(side, body, checked):
    """The seconds from a new function to its first result, and that result."""
    args = arguments()
    with tempfile.TemporaryDirectory() as folder:
        launch = side(body, checked, folder)
        gc.collect()
        start = time.process_time()
        launch(*args)
        return time.process_time() - start, args[-1]


@functools.cache
def warm_up(side):
    for name in ("maths calls", "lu", "helpers"):
        timed(side, body_text(name, 5), True)


def case(side, body, checked):
    warm_up(side)
    first, result = timed(side, body, checked)
    known = [first, first]  # the harness's trial run and its first round need no compile more

    def check():
        np.testing.assert_allclose(result, expected(body), rtol=1e-3, atol=1e-4)

    return Case(lambda: known.pop() if known else timed(side, body, checked)[0], check, True)


def treadle_side(body, checked, folder):
    os.environ.update(TREADLE_CACHE_SIZE_MB="0", TREADLE_DEVICE="cpu", TREADLE_NUM_THREADS="1")
    return imported(treadle_text(body, checked), folder)[1, THREADS]


def numba_side(body, checked, folder):
    if not importlib.util.find_spec("numba"):
        raise Unavailable("numba is not installed")
    return imported(
        f"import numba\n{twin_text(body, f'@numba.njit(boundscheck={checked})')}", folder
    )


def row_name(name, scale, checked):
    return f"{name}, {'10n' if scale > 1 else 'n'}{'' if checked else ', unchecked'}"


def rows(options):
    for (name, shape), scale, checked in itertools.product(SHAPES.items(), (1, 10), (True, False)):
        body = body_text(name, min(shape.n, 2) if options.quick else shape.n * scale)
        sides = {"treadle": treadle_side} | ({} if options.alone else {"numba": numba_side})
        sides = {
            label: functools.partial(case, side, body, checked) for label, side in sides.items()
        }
        yield Row(row_name(name, scale, checked), sides, at_least=1)


def summary(results):
    seconds = {
        name: min(result.seconds["treadle"])
        for name, result in results.items()
        if result.seconds.get("treadle")
    }
    for name in SHAPES:
        for label, more, less, most in (
            ("10n / n", (10, True), (1, True), GROWTH),
            ("10n / n, unchecked", (10, False), (1, False), GROWTH),
            ("checked / unchecked, n", (1, True), (1, False), CHECKS),
            ("checked / unchecked, 10n", (10, True), (10, False), CHECKS),
        ):
            pair = [seconds.get(row_name(name, *row)) for row in (more, less)]
            if all(pair):
                yield Goal(f"{name}, {label}", pair[0] / pair[1], at_most=most)


def add_arguments(parser):
    parser.add_argument("--alone", action="store_true", help="leave Numba out")
    parser.set_defaults(rounds=1)


if __name__ == "__main__":
    harness.main(rows, summary, add_arguments)
