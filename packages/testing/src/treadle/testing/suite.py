"""Gathers the modules of `cases` into a class that pytest collects."""

from __future__ import annotations

import os
import pkgutil
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import pytest

from treadle import core
from treadle.testing.backend import Backend, LaunchObserver

_CASES = "treadle.testing.cases"


def conformance_suite(device: str, *, on_launch: LaunchObserver | None = None) -> type:
    """The suite for the device with this selector. Assign it to a name that starts with `Test`.

    Without the device each test is skipped, or fails if the environment variable CI is set.
    `on_launch(kernel, args, block)` is called before each launch, so that a target that can only
    be compiled for sees every kernel while another device runs it.
    """

    @pytest.fixture
    def backend(self: object) -> Iterator[Backend]:
        try:
            found = core.device(device)
        except core.DeviceNotFoundError as error:
            if os.environ.get("CI"):
                raise
            pytest.skip(str(error))
        with core.use_device(found):
            yield Backend(found, on_launch)

    pytest.register_assert_rewrite(_CASES)
    members: dict[str, Any] = {"backend": backend}
    for module in pkgutil.iter_modules(import_module(_CASES).__path__):
        for name, test in vars(import_module(f"{_CASES}.{module.name}")).items():
            if name.startswith("test_"):
                members[name.replace("test", f"test_{module.name}", 1)] = staticmethod(test)
    return type("TestConformance", (), members)
