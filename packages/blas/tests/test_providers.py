import contextlib
import threading

import numpy as np
import pytest

from treadle import blas
from treadle.blas.provider import Provider, plugins
from treadle.compiler import func
from treadle.core import DomainError, UnsupportedError, hookimpl
from treadle.runtime import Runtime, asarray
from treadle.runtime.execution import tracing

SQUARE = np.ones((2, 2), np.float32)


class Sevens(Provider):
    """Fills square results with 7, so that a test sees who ran."""

    name, priority, vendor = "sevens", 100, True

    def __init__(self, runtime):
        self.runtime = runtime

    def matmul(self, problem):
        def run(*arguments):
            out = arguments[9]
            assert out.runtime is self.runtime
            out.fill(7)

        return run if problem.m == problem.n else None


class Plugin:
    TREADLE_PLUGIN_API = 1

    def __init__(self, offer):
        self.offer = offer

    @hookimpl
    def treadle_blas_providers(self, runtime):
        return self.offer(runtime)


@pytest.fixture
def install(cpu):
    yield lambda offer: plugins.register("test", Plugin(offer))
    plugins.unregister("test")


def who_multiplies(a=SQUARE):
    return blas.matmul(a, SQUARE).numpy()[0, 0], blas.last_provider()


def test_a_provider_is_not_asked_about_features_that_it_does_not_declare(install):
    weight = np.ones((2, 64), np.float32)
    q, words = blas.quantize(weight, "q4_0"), blas.pack(blas.quantize(weight, "int4"))
    install(lambda runtime: [Sevens(runtime)])
    for newer in (q, words):
        assert blas.linear(weight, newer).numpy()[0, 0] == pytest.approx(64)
    assert blas.linear(weight, blas.pack(blas.quantize(weight, "int4"))).numpy()[0, 0] == 7


def test_the_best_provider_that_accepts_runs(install):
    assert who_multiplies() == (2, "cpu")
    install(lambda runtime: [Sevens(runtime)])
    assert blas.providers() == ["sevens", "cpu", "portable"]
    assert who_multiplies() == (7, "sevens")
    assert who_multiplies(SQUARE[:1]) == (2, "cpu")


def test_attention_of_the_first_release_meets_no_extension(install):
    class Released(Provider):
        name, priority = "released", 100

        def attention(self, problem):
            return lambda q, k, v, mask, page_table, lengths, out, scale: out.fill(7)

    install(lambda runtime: [Released()])
    x = np.ones((1, 1, 1, 4), np.float32)
    assert blas.attention(x, x, x, causal=True).tolist() == [[[[7] * 4]]]
    int8 = {"v": x.astype(np.int8), "v_scales": x[..., 0]}
    for extension in ({"window": 1}, {"softcap": 1}, {"return_lse": True}, int8):
        with blas.use_provider("released"), pytest.raises(UnsupportedError, match="declines"):
            blas.attention(**{"q": x, "k": x, "v": x} | extension)


def test_forcing(install):
    install(lambda runtime: [Sevens(runtime)])
    with blas.use_provider("portable"):
        assert who_multiplies() == (2, "portable")
    with blas.use_provider("sevens"):
        with pytest.raises(UnsupportedError, match="declines"):
            who_multiplies(SQUARE[:1])
        blas.softmax(SQUARE)
        assert blas.last_provider() == "portable"
        with blas.inhibit_vendor_providers(), pytest.raises(UnsupportedError, match="inhibited"):
            who_multiplies()
    with (
        blas.use_provider("nobody"),
        pytest.raises(UnsupportedError, match="sevens, cpu, portable"),
    ):
        who_multiplies()


def test_a_scope_belongs_to_its_thread(install):
    install(lambda runtime: [Sevens(runtime)])
    square, entered, seen = asarray(SQUARE), threading.Event(), []
    other = threading.Thread(target=lambda: entered.wait() and seen.append(who_multiplies(square)))
    other.start()
    with blas.inhibit_vendor_providers():
        assert who_multiplies() == (2, "cpu")
        entered.set()
        other.join()
        assert blas.last_provider() == "cpu"
    assert seen == [(7, "sevens")]
    assert who_multiplies() == (7, "sevens")


def test_each_runtime_has_its_own_providers(install):
    install(lambda runtime: [Sevens(runtime)])
    outside = asarray(SQUARE)
    assert who_multiplies(outside) == (7, "sevens")
    with Runtime("cpu"):
        inside = asarray(SQUARE)
        assert who_multiplies(inside) == (7, "sevens")
        with pytest.raises(DomainError):
            blas.matmul(inside, outside)


@pytest.mark.parametrize("offer", [lambda runtime: 1 / 0, lambda runtime: ["sevens"]])
def test_a_broken_plugin_is_reported_and_harms_nothing(install, offer):
    install(offer)
    assert who_multiplies() == (2, "cpu")
    assert "test" in [failure.name for failure in plugins.failures()]


def test_new_batch_sizes_compile_nothing(on):
    class Compiles(tracing.Observer):
        count = 0

        def span(self, kind, name):
            return contextlib.nullcontext()

        def host(self, kind, name, start, end, details):
            self.count += kind in ("compile", "load")

    weight, bias = blas.pack(on.normal(80, 24)), asarray(on.normal(80))

    def compiles(*sizes):
        tracing.observers.append(observer := Compiles())
        try:
            for size in sizes:
                blas.linear(on.normal(size, 24), weight, bias, activation=halve)
        finally:
            tracing.observers.remove(observer)
        return observer.count

    @func
    def halve(x):
        return x / 2

    assert compiles(1, 10, 50) > 0
    assert compiles(*range(1, 70), 500) == 0
