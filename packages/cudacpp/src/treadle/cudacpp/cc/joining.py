"""Links the device code of several files, by reading them as one."""

from __future__ import annotations

import hashlib
import itertools
import re
from collections.abc import Sequence

from treadle.core import CompileError
from treadle.cudacpp import CudaModule
from treadle.cudacpp.parsing.launches import without_comments_and_strings
from treadle.cudacpp.program import Program
from treadle.cudacpp.source import Switches
from treadle.cudacpp.variables import Variables

_DEFINITION = re.compile(r"^\s*#\s*define\s+(\w+)((?:.*\\\r?\n)*.*)", re.MULTILINE)


class _File:
    """A source file and its headers. `own` has the macros that it or its flags define."""

    def __init__(self, module: CudaModule) -> None:
        self.program = program = Program(**module.__getstate__()["program"])
        self.switches = module._switches
        self.headers = {
            path: _code(text) for path, text in program.headers.items() if text is not None
        }
        self.text = _code(program.text)
        self.own = _definitions(self.text)
        self.own |= {name.partition("(")[0]: value for name, value in program.defines}


def join(modules: Sequence[CudaModule]) -> CudaModule:
    files = sorted(map(_File, modules), key=lambda file: file.program.path)
    for earlier, later in itertools.combinations(files, 2):
        _refuse_leaks(earlier, later)
    lines: list[str] = []
    headers: dict[str, bytes | None] = {}
    for file in files:
        program = file.program
        lines += [f"#define {name} {value}" for name, value in program.defines]
        lines += [f'#include "{program.path}"', *(f"#undef {name}" for name in file.own)]
        headers |= {**program.headers, program.path: program.text}
    text = "\n".join([*lines, ""]).encode(errors="surrogateescape")
    folders = dict.fromkeys(folder for file in files for folder in file.program.include_dirs)
    path = f"<linked-{hashlib.sha256(text).hexdigest()[:8]}>"
    program = Program(text, path, tuple(folders), (), headers)
    # The files now share their switches, so none may lose what it asked for.
    switches = Switches(
        checked=any(file.switches.checked for file in files),
        strict=any(file.switches.strict for file in files),
    )
    joined = CudaModule.__new__(CudaModule)
    joined._start(program, switches, Variables({}))
    return joined


def _refuse_leaks(earlier: _File, later: _File) -> None:
    """Read as one, a shared header is read once, and the other headers' macros live on."""
    differing = {
        name for name in earlier.own | later.own if earlier.own.get(name) != later.own.get(name)
    }
    later_text = "\n".join([later.text, *later.headers.values()])
    later_words, later_macros = _words(later_text), _definitions(later_text)
    for path, text in earlier.headers.items():
        if path in later.headers:
            leaks = differing & _words(text)
        else:
            macros = _definitions(text).items()
            leaks = {n for n, value in macros if n in later_words and later_macros.get(n) != value}
        if leaks:
            raise CompileError(
                f"{min(leaks)}, in {path}, does not mean the same for {earlier.program.path} and "
                f"{later.program.path}, whose device code is linked. Define it alike, or rename it."
            )


def _code(text: bytes) -> str:
    return without_comments_and_strings(text).decode(errors="replace")


def _words(code: str) -> set[str]:
    return set(re.findall(r"\w+", code))


def _definitions(code: str) -> dict[str, str]:
    return {name: " ".join(value.split()) for name, value in _DEFINITION.findall(code)}
