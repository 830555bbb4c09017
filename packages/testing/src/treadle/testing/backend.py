"""What a conformance test is given, and the comparison that most of them use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest

from treadle.core import Device
from treadle.core.dtypes import numbers_in
from treadle.runtime import Event, Kernel, empty

Shape = int | tuple[int, ...]
LaunchObserver = Callable[[Kernel, tuple[Any, ...], Shape], object]


class Backend:
    """The device under test, with what its driver declares."""

    def __init__(self, device: Device, on_launch: LaunchObserver | None = None) -> None:
        driver = empty(0, np.uint8, device=device).runtime.driver
        self.device = device
        self.capabilities = driver.capabilities
        self.limits = driver.limits
        self.survives_fork = driver.survives_fork
        self._on_launch = on_launch

    def require(self, *capabilities: str) -> None:
        """Skip the test unless the driver declares these fields of `Capabilities`."""
        for name in capabilities:
            if not getattr(self.capabilities, name):
                pytest.skip(f"{self.device} does not declare the capability {name}")

    def has_dtype(self, dtype: Any) -> bool:
        return all(getattr(self.capabilities, name) for name in _needed_for(dtype))

    def require_dtype(self, dtype: Any) -> None:
        self.require(*_needed_for(dtype))

    def launch(
        self, kernel: Kernel, grid: Shape, block: Shape, *args: Any, **options: Any
    ) -> Event:
        """`kernel.launch`, but a block beyond the declared limit skips the test."""
        limit = self.limits.threads_per_block
        if limit is not None and np.prod(block) > limit:
            pytest.skip(f"{self.device} declares a limit of {limit} threads a block")
        if self._on_launch:
            self._on_launch(kernel, args, block)
        return kernel.launch(*args, grid=grid, block=block, **options)


def _needed_for(dtype: Any) -> tuple[str, ...]:
    wide = (number for number in numbers_in(np.dtype(dtype)) if number.itemsize == 8)
    return tuple("float64" if number.kind == "f" else "int64" for number in wide)


def assert_same(actual: Any, expected: Any, what: str = "") -> None:
    """Equal in shape, dtype and bits, except that any NaN matches any other.

    An `expected` that is no NumPy array or scalar takes the dtype of `actual`.
    """
    __tracebackhide__ = True
    actual = np.asarray(actual)
    if not isinstance(expected, np.ndarray | np.generic):
        expected = np.array(expected, actual.dtype)
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        raise AssertionError(
            f"{what} is {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}".strip()
        )
    actual, expected = np.atleast_1d(actual, expected)
    bits = f"u{actual.itemsize}"
    with np.errstate(invalid="ignore"):
        both_nan = (actual != actual) & (expected != expected)
    wrong = np.argwhere((actual.view(bits) != expected.view(bits)) & ~both_nan).tolist()
    if wrong:
        lines = [f"  {i}: {actual[*i]!r}, expected {expected[*i]!r}" for i in wrong[:8]]
        title = f"{what or 'the result'} differs in {len(wrong)} of {actual.size} places:"
        raise AssertionError("\n".join([title, *lines]))
