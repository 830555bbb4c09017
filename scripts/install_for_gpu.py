"""Installs into this environment what the back end for this machine's GPU needs."""

import ctypes
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

PLUGINS = Path(__file__).parents[1] / "plugins"
TORCH = "torch==2.13.0"  # the peer; its default build is for CUDA 13, or on a Mac for Metal


def wanted_extra():
    """The plugin and its extra. Metal needs none."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return ("rocm", "rocm7") if Path("/dev/kfd").exists() else None
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    return "cuda", "cu13" if version.value >= 13000 else "cu12"


def install(*requirements):
    return subprocess.call([sys.executable, "-m", "pip", "install", "--quiet", *requirements])


def main():
    if not (found := wanted_extra()):
        return install(TORCH) if sys.platform == "darwin" else 0
    settings = tomllib.loads((PLUGINS / found[0] / "pyproject.toml").read_text(encoding="utf-8"))
    wanted = settings["project"]["optional-dependencies"][found[1]]
    for other in metadata.packages_distributions().get("cupy", ()):
        if not any(text.startswith(other.replace("_", "-")) for text in wanted):
            return f"{other} is installed, and two builds of CuPy clash. Run `hatch env remove`."
    return install(*wanted, *[TORCH] * (found[1] == "cu13"))


if __name__ == "__main__":
    sys.exit(main())
