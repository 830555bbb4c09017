"""The entry module. It imports PyTorch only when ranks are to be joined."""

from __future__ import annotations

import os
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING

from treadle.core import PluginError, hookimpl

if TYPE_CHECKING:
    from treadle.mesh.communicator import Communicator, Members

TREADLE_PLUGIN_API = 1


@hookimpl
def treadle_mesh_join(timeout: float) -> Communicator | None:
    if not all(map(os.environ.get, ("RANK", "WORLD_SIZE", "MASTER_ADDR"))):
        return None
    communicator: Communicator = _implementation().join(timeout)
    return communicator


@hookimpl
def treadle_mesh_connect(members: Members) -> Communicator:
    communicator: Communicator = _implementation().connect(members)
    return communicator


def _implementation() -> ModuleType:
    if find_spec("torch") is None:
        raise PluginError("PyTorch is not installed", "Install it with `pip install torch`.")
    from treadle_gloo import communicator

    return communicator
