"""treadle.xp on the CPU, beside the faster of NumPy and PyTorch, and a solver beside SciPy's."""

import os
import subprocess
import sys
import tempfile
import time
from functools import cached_property

import harness
import numpy as np
from harness import Case, Goal, Probe, Row

# Each row is one expression for all sides, or those of Treadle, NumPy and PyTorch.
LARGE = {
    "add": "x + y",
    "axpy": "2.0 * x + y",
    "add in place": "iadd(z, y)",
    "exp": "xp.exp(x)",
    "compare": "x > y",
    "where": "xp.where(mask, x, y)",
    "add a row": "m + m[0]",
    "add the transpose": "m + m.T",
    "sum": "x.sum()",
    "sum of rows": "m.sum(1)",
    "sum of columns": "m.sum(0)",
    "sum of triples": "points.sum(1)",
    "max": "x.max()",
    "argmax": "x.argmax()",
    "std": ("xp.std(x)", "x.std()", "x.std(correction=0)"),
    "dot": "x @ y",
    "matvec": "m @ m[0]",
    "matmul": "square @ square",
    "cumulative sum": ("xp.cumulative_sum(x)", "x.cumsum()", "x.cumsum(0)"),
    "cumulative columns": ("xp.cumulative_sum(m, axis=0)", "m.cumsum(0)", "m.cumsum(0)"),
    "concat": "xp.concat([x, y])",
    "mask": "x[mask]",
    "nonzero": ("xp.nonzero(mask)[0]", "mask.nonzero()[0]", "mask.nonzero()[:, 0]"),
    "gather": "x[order]",
    "scatter": "assigned(z, order, x)",
    "sort": ("xp.sort(x)", "np.sort(x)", "x.sort().values"),
    "sort rows": ("xp.sort(m)", "np.sort(m)", "m.sort().values"),
    "argsort": ("xp.argsort(x)", "x.argsort(stable=True)", "x.argsort(stable=True)"),
    "top 100": (
        "xp.top_k(x, 100).values",
        "np.sort(x[x.argpartition(-100)[-100:]])[::-1]",
        "x.topk(100).values",
    ),
    "unique counts": (
        "xp.unique_counts(keys).counts",
        "np.unique_counts(keys).counts",
        "keys.unique(return_counts=True)[1]",
    ),
    "searchsorted": "xp.searchsorted(edges, x)",
}
VECTOR_SORTS = ("sort", "sort rows")
SMALL = {
    **{name: LARGE[name] for name in ("add", "add in place", "exp", "where", "add a row", "sum")},
    **{name: LARGE[name] for name in ("argmax", "dot", "matmul", "cumulative sum", "concat")},
    **{name: LARGE[name] for name in ("mask", "gather", "scatter", "sort", "unique counts")},
    "scale": "2.0 * x",
    "zeros": "xp.zeros(1024)",
    "blas fuse": ("fused(x, y)", "x + y", "x + y"),
    "blas sum": ("blas.sum(x)", "x.sum()", "x.sum()"),
    "blas matmul": ("blas.matmul(square, square)", "square @ square", "square @ square"),
    "blas softmax": ("blas.softmax(m)", "np.exp(m) / np.exp(m).sum(1)[:, None]", "m.softmax(1)"),
}
FIRST_SCRIPT = """
import treadle as td
xp = td.xp
x = xp.linspace(-1, 1, 100_000, device="cpu")
y = xp.where(x > 0, xp.exp(x), x * x)
print(xp.mean(y), xp.argmax(y), xp.cumulative_sum(y)[-1], xp.sort(y)[0], y[x > 0].shape)
"""


def assigned(array, index, values):
    array[index] = values
    return array


class Data(dict):
    """Makes each array when an expression first names it."""

    def __init__(self, side, upload, **names):
        super().__init__(names, assigned=assigned, iadd=lambda a, b: a.__iadd__(b), np=np)
        self.side, self.size, self.upload = side, side * side, upload

    def __missing__(self, name):
        random, side, size = np.random.default_rng(list(name.encode())), self.side, self.size
        shapes = {"m": (side, side), "square": (side // 2,) * 2, "points": (size // 4, 3)}
        if name in ("x", "y", "z", *shapes):
            values = random.random(shapes.get(name, size), np.float32)
        else:
            values = {
                "mask": lambda: random.random(size) < 0.5,
                "order": lambda: random.permutation(size).astype(np.int32),
                "keys": lambda: random.integers(size // 16, size=size, dtype=np.int32),
                "edges": lambda: np.sort(random.random(size // 16, np.float32)),
            }[name]()
        self[name] = self.upload(values)
        return self[name]

    def function(self, expression):
        eval(expression, {}, self)  # makes the arrays
        return eval(f"lambda: {expression}", dict(self))


def side_of(library, expressions, side, calls):
    """A turn makes `calls` calls, and then waits."""
    texts = (expressions,) * 3 if isinstance(expressions, str) else expressions

    def set_up():
        wait = int
        if library == "treadle":
            import treadle as td

            os.environ["TREADLE_DEVICE"] = "cpu"
            fused = td.blas.fuse(lambda a, b: a + b)
            data = Data(side, td.asarray, xp=td.xp, blas=td.blas, fused=fused)
            wait = td.current_stream().synchronize
        elif library == "torch":
            import torch

            data = Data(side, torch.from_numpy, xp=torch)
        else:
            data = Data(side, np.asarray, xp=np)
        text = texts[("treadle", "numpy", "torch").index(library)]
        got = np.array(eval(text, {}, data).tolist() if side < 99 else eval(text, {}, data))
        call = data.function(text)

        def run():
            for _ in range(calls):
                call()
            wait()

        def check():
            wanted = eval(texts[1], {}, Data(side, exact if "sum" in text else np.asarray, xp=np))
            is_serial = library == "numpy" and "cum" in text  # and so far from exact
            np.testing.assert_allclose(got, wanted, 0.1 if is_serial else 1e-3)

        return Case(run, check)

    return set_up


def exact(values):
    return values.astype(np.float64)


def conjugate_gradients(multiply, b, xp, tolerance):
    x, r, p = xp.zeros_like(b), +b, +b
    residual = r @ r
    enough = tolerance**2 * residual
    while residual > enough:
        q = multiply(p)
        alpha = residual / (p @ q)
        x += alpha * p
        r -= alpha * q
        residual, last = r @ r, residual
        p *= residual / last
        p += r
    return x


class Poisson:
    """The five-point Laplacian on a square, as a sparse matrix or a dense one."""

    tolerance = 1e-8

    def __init__(self, side, is_dense):
        self.side, self.is_dense = side, is_dense
        self.b = np.random.default_rng(0).random(side * side)

    @cached_property
    def matrix(self):
        from scipy import sparse

        line = sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(self.side,) * 2)
        matrix = sparse.kronsum(line, line, "csr")
        return matrix.toarray() if self.is_dense else matrix

    def case(self, solve):
        def check():
            error = np.linalg.norm(self.matrix @ np.asarray(solve()) - self.b)
            return bool(error < 2 * self.tolerance * np.linalg.norm(self.b))

        return Case(solve, check)

    def scipy(self):
        from scipy.sparse.linalg import cg

        return self.case(lambda: cg(self.matrix, self.b, rtol=self.tolerance)[0])

    def treadle(self):
        import treadle as td

        b = td.asarray(self.b, "cpu")
        if self.is_dense:
            multiply = td.asarray(self.matrix, "cpu").__matmul__
        else:

            @td.kernel
            def spmv(starts, columns, values, x, y):
                row = td.global_idx.x
                if row < y.size:
                    total = 0.0
                    for k in range(starts[row], starts[row + 1]):
                        total += values[k] * x[columns[k]]
                    y[row] = total

            parts = self.matrix.indptr, self.matrix.indices, self.matrix.data
            starts, columns, values = (td.asarray(part, "cpu") for part in parts)
            launch, y = spmv[td.ceil_div(b.size, 256), 256], td.xp.empty_like(b)

            def multiply(x):
                launch(starts, columns, values, x, y)
                return y

        return self.case(lambda: conjugate_gradients(multiply, b, td.xp, self.tolerance).numpy())


def first_script():
    with tempfile.TemporaryDirectory() as cache:
        start = time.perf_counter()
        environment = os.environ | {"TREADLE_CACHE_DIR": cache}
        command = [sys.executable, "-c", FIRST_SCRIPT]
        subprocess.run(command, env=environment, check=True, capture_output=True)
        return time.perf_counter() - start


def rows(options):
    for name, expressions in LARGE.items():
        side = 64 if options.quick else 4096
        sides = {
            each: side_of(each, expressions, side, 1) for each in ("treadle", "numpy", "torch")
        }
        yield Row(name, sides, None if name in VECTOR_SORTS else 0.6)
    for name, expressions in SMALL.items():
        sides = {each: side_of(each, expressions, 32, 100) for each in ("treadle", "torch")}
        yield Row(f"100 small: {name}", sides, 0.25)
    for kind in ("sparse", "dense"):
        problem = Poisson(8 if options.quick else 32, kind == "dense")
        sides = {"treadle": problem.treadle, "scipy": problem.scipy}
        yield Row(f"conjugate gradients, {kind}", sides, 0.5)
    yield Probe("A first script of ten functions", first_script, "s", 3)


def summary(results):
    if mean := harness.geometric_mean(results, LARGE):
        yield Goal("Geometric mean of the large rows", mean, 1.3)


if __name__ == "__main__":
    harness.main(rows, summary)
