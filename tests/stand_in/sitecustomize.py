"""With this folder on PYTHONPATH, TREADLE_STAND_IN=cuda, rocm or metal imitates that GPU's driver.

The plugin's own code then runs against doubles, and g++ builds the text that it generates. That
checks logic and calls. It says nothing about a real GPU's compiler, memory model or speed.
"""

import os
from importlib import import_module

if backend := os.environ.get("TREADLE_STAND_IN"):
    import_module("metal_double" if backend == "metal" else "cupy_double").install(backend)
