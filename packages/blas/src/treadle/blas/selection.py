"""Which provider takes a problem, and the scopes that change that."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from treadle.blas.portable import PortableProvider
from treadle.blas.problems import Attention, Matmul, Normalize, Problem, Provider, Run, Transpose
from treadle.blas.provider import plugins
from treadle.core import ArgumentError, PluginError, UnsupportedError
from treadle.core.scopes import needs_with
from treadle.runtime import Runtime, empty


class Policy(NamedTuple):
    forced: str | None = None
    vendors: bool = True


policy: ContextVar[Policy] = ContextVar("treadle.blas.policy", default=Policy())  # noqa: B039
last: ContextVar[str | None] = ContextVar("treadle.blas.last", default=None)


class Library:
    """One runtime's providers, best first, and the plans made with them."""

    def __init__(self, runtime: Runtime) -> None:
        self.device = runtime.device
        self.has_float64 = runtime.capabilities.float64
        self.generation = plugins.generation
        self.plans: dict[Any, Any] = {}
        found: list[Provider] = []
        for name, offered in plugins.call_all(_HOOK, runtime=runtime).items():
            if isinstance(offered, list | tuple) and all(map(_is_provider, offered)):
                found += offered
            else:
                reason = f"its {_HOOK} gave {offered!r}, not a list of named Providers"
                plugins.record_failure(name, _HOOK, PluginError(reason))
        found.append(PortableProvider(runtime.driver))
        self.providers = sorted(found, key=lambda provider: -provider.priority)

    def allowed(self) -> list[Provider]:
        """Those to ask under the current policy. The last is always the portable one."""
        forced, vendors = policy.get()
        usable = [provider for provider in self.providers if vendors or not provider.vendor]
        if forced is None:
            return usable
        chosen = [provider for provider in usable if provider.name == forced]
        if not chosen:
            inhibited = any(provider.name == forced for provider in self.providers)
            raise UnsupportedError(
                f"The provider {forced!r} is {'inhibited' if inhibited else 'not available'} on "
                f"{self.device}. Choose one of {', '.join(p.name for p in usable)}."
            )
        return chosen + [p for p in usable if isinstance(p, PortableProvider)]

    def solve(self, problem: Problem) -> tuple[str, Run]:
        for provider in self.allowed():
            understands = provider.extensions.issuperset(getattr(problem, "extensions", ()))
            if understands and (run := _method(provider, problem)(problem)):
                return provider.name, run
            offers = _method(type(provider), problem) is not _method(Provider, problem)
            if offers and provider.name == policy.get().forced:
                raise UnsupportedError(
                    f"The provider {provider.name!r} was forced, but declines {problem}. "
                    "Leave the use_provider scope to let another run it."
                )
        raise AssertionError("the portable provider takes every problem")


_HOOK = "treadle_blas_providers"


def _method(provider: Provider | type[Provider], problem: Problem) -> Callable[..., Run | None]:
    match problem:
        case Matmul():
            return provider.matmul
        case Attention():
            return provider.attention
        case Normalize():
            return provider.normalize
        case Transpose():
            return provider.transpose


def _is_provider(provider: object) -> bool:
    return isinstance(provider, Provider) and isinstance(getattr(provider, "name", None), str)


def library_of(runtime: Runtime) -> Library:
    # Kept on the runtime, so that its providers' handles last exactly as long as it does.
    library: Library | None = runtime.__dict__.get("_blas")
    if library is None or library.generation != plugins.generation:
        library = runtime.__dict__["_blas"] = Library(runtime)
    return library


def providers(device: Any = None) -> list[str]:
    """The names of a device's providers, in the order in which they are asked."""
    return [p.name for p in library_of(empty(0, "uint8", device).runtime).providers]


def last_provider() -> str | None:
    """The provider that took the latest operation of this thread or task."""
    return last.get()


@contextmanager
def _scope(**changes: Any) -> Iterator[None]:
    token = policy.set(policy.get()._replace(**changes))
    try:
        yield
    finally:
        policy.reset(token)


@needs_with("td.blas.use_provider")
@contextmanager
def use_provider(name: str) -> Iterator[None]:
    """Forces a provider, in this thread or task, for the operations that it offers.

    If the device lacks it, or it declines a call, the call raises UnsupportedError.
    """
    if not isinstance(name, str):
        raise ArgumentError(f"use_provider: name is {name!r}, but must be one of providers().")
    with _scope(forced=name):
        yield


@needs_with("td.blas.inhibit_vendor_providers")
@contextmanager
def inhibit_vendor_providers() -> Iterator[None]:
    """Keeps this thread or task to Treadle's own kernels."""
    with _scope(vendors=False):
        yield
