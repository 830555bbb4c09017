"""What Mesa's Vulkan drivers need from the process that loads them."""

from __future__ import annotations

import ctypes
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_DRIVERS_WITH_LLVM = ("lvp", "radeon")


@contextmanager
def no_wayland_search() -> Iterator[None]:
    """Tells Wayland that there is no display, where it has no folder in which to look for one.

    Mesa's layer that orders the adapters asks Wayland which of them has the screen, and without
    XDG_RUNTIME_DIR Wayland prints an error. Given a full path, it fails in silence. Turning the
    layer off would renumber the devices, and ignore DRI_PRIME.
    """
    display = os.environ.get("WAYLAND_DISPLAY")
    if os.path.isabs(os.environ.get("XDG_RUNTIME_DIR", "")) or os.path.isabs(display or ""):
        yield
        return
    os.environ["WAYLAND_DISPLAY"] = os.devnull
    try:
        yield
    finally:
        if display is None:
            os.environ.pop("WAYLAND_DISPLAY", None)
        else:
            os.environ["WAYLAND_DISPLAY"] = display


def isolate_llvm() -> None:
    """Load Mesa's drivers before the Vulkan loader does, so that their own symbols come first.

    PoCL makes its LLVM's symbols global. A Mesa driver loaded after that takes some of them in
    place of its own, and crashes at its first shader if the versions differ.
    """
    deep = getattr(os, "RTLD_DEEPBIND", 0)
    if not deep or not hasattr(ctypes.CDLL(None), "LLVMContextCreate"):
        return
    for manifest in _manifests():
        if manifest.name.startswith(_DRIVERS_WITH_LLVM):
            with suppress(OSError, ValueError, LookupError, TypeError):  # the loader skips it too
                library = json.loads(manifest.read_text())["ICD"]["library_path"]
                ctypes.CDLL(manifest.parent / library if "/" in library else library, deep)


def _manifests() -> Iterator[Path]:
    """Where the Vulkan loader looks for drivers."""

    def listed(variable: str, default: str = "") -> list[str]:
        return [part for part in (os.environ.get(variable) or default).split(":") if part]

    places = listed("VK_DRIVER_FILES") or listed("VK_ICD_FILENAMES")
    if not places:
        roots = [
            *listed("XDG_CONFIG_HOME", os.path.expanduser("~/.config")),
            *listed("XDG_CONFIG_DIRS", "/etc/xdg"),
            "/etc",
            *listed("XDG_DATA_HOME", os.path.expanduser("~/.local/share")),
            *listed("XDG_DATA_DIRS", "/usr/local/share:/usr/share"),
        ]
        places = [*listed("VK_ADD_DRIVER_FILES"), *(f"{root}/vulkan/icd.d" for root in roots)]
    for place in map(Path, places):
        yield from [place] if place.suffix == ".json" else sorted(place.glob("*.json"))
