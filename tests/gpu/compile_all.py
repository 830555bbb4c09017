"""`compile_all.py FOLDER ARCHITECTURE` gives the texts that the stand-in kept to a real compiler.

It has a process of its own because hiprtc's LLVM cannot share one with other drivers'.
"""

import re
import sys
from pathlib import Path

from treadle_cuda import nvrtc
from treadle_rocm import hiprtc

BATCH = 24  # hiprtc takes as long to start as to compile three kernels


def together(texts):
    """One program, in which each text has a namespace and its kernel a number."""
    renamed = [re.sub(r"td_\w+_entry", f"k{n}_entry", text) for n, text in enumerate(texts)]
    return "\n".join(f"namespace k{n} {{\n{text}}}" for n, text in enumerate(renamed)).encode()


def main(folder, architecture):
    if architecture.startswith("sm_"):
        compiler, pattern = nvrtc.compiler_for(int(architecture[3:]))[0], f"*.{architecture}"
    else:
        compiler, pattern = hiprtc.compiler_for(architecture), "*.gfx*"  # all get the same text
    texts = sorted({file.read_text() for file in Path(folder).glob(pattern)})
    for start in range(0, len(texts), BATCH):
        batch = texts[start : start + BATCH]
        image = compiler.compile(together(batch)).image
        assert image.startswith(b"\x7fELF")
        assert all(b"k%d_entry" % n in image for n in range(len(batch)))
    print(len(texts))


if __name__ == "__main__":
    main(*sys.argv[1:])
