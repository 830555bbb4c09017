"""Parses a program, and keeps its errors, its declarations and the files that it depends on."""

from __future__ import annotations

import ctypes
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from clang import cindex

from treadle.core import CompileError
from treadle.cudacpp.parsing import clang18, extra_headers, launches, trial_parse
from treadle.cudacpp.parsing.layouts import Layouts
from treadle.cudacpp.parsing.nodes import Node, Tree, library
from treadle.cudacpp.parsing.standard_headers import HOST_CLASSES, STANDARD
from treadle.cudacpp.program import Program, read_if_present

HEADERS = os.path.join(os.path.dirname(os.path.dirname(__file__)), "include")
PROBE = "__td_probe"

_OPTIONS = (
    *("-x", "cuda", "--cuda-device-only", "--cuda-gpu-arch=sm_80", "-nocudainc", "-nocudalib"),
    *("-nostdinc", clang18.TARGET, "-ferror-limit=0", "-fno-spell-checking"),
    *("-fno-builtin", "-Wno-everything", "-Wno-c++11-narrowing"),
    *("-Xclang", "-fcuda-allow-variadic-functions", "-isystem", HEADERS),
    "-Wundef",
)
_NUMBER_TYPES = "#include <cuda_bf16.h>\n#include <cuComplex.h>\n"
_FFT_TYPES = """#include <cuComplex.h>
typedef float cufftReal; typedef double cufftDoubleReal;
typedef cuComplex cufftComplex; typedef cuDoubleComplex cufftDoubleComplex;
"""
# Headers that need no file: for device code, they only bring in others.
_FORWARDING = {
    **dict.fromkeys(("cublas_v2.h", "cublasLt.h", "cusparse.h"), _NUMBER_TYPES),
    **dict.fromkeys(("cufft.h", "cufftXt.h"), _FFT_TYPES),
    **dict.fromkeys(("cuda.h", "cuda_runtime.h", "stdio.h", "stdlib.h", "stdint.h", "math.h"), ""),
    **HOST_CLASSES,
    "cassert": "#include <assert.h>\n",
}
_MACRO_RECORD, _KEEP_GOING = 0x1, 0x200
_SCOPES = ("NAMESPACE", "LINKAGE_SPEC", "UNEXPOSED_DECL")
INCLUDED = re.compile(rb'(?:#\s*include(?:_next)?|__has_include\s*\()\s*[<"]([^>"\n]+)[>"]')
_NOT_READ = re.compile(
    r"'(.+)' file not found|.* byte order mark detected in '(.+)', but|cannot open file '(.+)':"
)
_UNDEFINED = re.compile(r"'(\w+)' is not defined, evaluates to 0")
_INSTANCE = re.compile(r"in instantiation of function template specialization '(.+)' requested")
_CPP20_MESSAGE = re.compile(r"'auto' not allowed in function prototype|before C\+\+20")
_CPP20_WORD = re.compile(rb".?\s*\b(concept|requires|consteval|constinit)\b", re.DOTALL)
_WORD = re.compile(rb"\w+")


class Problem(NamedTuple):
    """An error that clang reported."""

    message: str
    file: str
    offset: int
    line: int
    column: int
    clashes_with_prelude: bool
    instance: str  # the function, such as k<int>, that was last being instantiated


class Unit:
    """A parsed program. `probe`, a declaration of `PROBE`, is appended to its text.

    One that `is_risky` is first parsed in another process, which it may safely crash. It starts
    with the headers and the standard that an earlier one, `like`, turned out to need.
    """

    def __init__(
        self, program: Program, probe: str = "", is_risky: bool = False, like: Unit | None = None
    ) -> None:
        self.program = program
        self.probe_offset = len(program.text)
        self._text = program.text + (f"\n\n{probe};\n".encode() if probe else b"")
        self._redefinitions: Sequence[str] = ()
        self._extras: set[str] = set(like._extras if like else ())
        self._standard: str = like._standard if like else "c++17"
        self._parse((), is_risky)
        if self._standard == "c++17" and any(map(self._needs_cpp20, self.problems)):
            self._standard = "c++20"
            self._extras.add("treadle_concepts.h")
            self._parse((), is_risky)
        while extras := self._extras_wanted():
            self._extras |= extras
            self._parse((), is_risky)
        # A program may define uint64_t or float3 for itself. Ours then step aside.
        if clashes := {self._word_at(p) for p in self.problems if p.clashes_with_prelude}:
            self._parse(sorted(clashes))
        if self.problems and launches.are_refused(self.tree.unit.diagnostics):
            text = launches.as_calls(program.text)
            self._text, self.probe_offset = text + self._text[self.probe_offset :], len(text)
            self._redefinitions = launches.KERNELS_AS_FUNCTIONS
            self._parse(sorted(clashes))
        self.layouts = Layouts(self.tree)

    def _needs_cpp20(self, problem: Problem) -> bool:
        if _CPP20_MESSAGE.search(problem.message):
            return True
        start = max(problem.offset - 1, 0)  # an error may stand at the space before the word
        return bool(problem.file and _CPP20_WORD.match(self.contents(problem.file), start))

    def _extras_wanted(self) -> set[str]:
        wanted = extra_headers.wanted(problem.message for problem in self.problems) - self._extras
        read = {each.include.name for each in self.tree.unit.get_includes()} if wanted else ()
        return {name for name in wanted if os.path.join(HEADERS, name) not in read}

    def _parse(self, hidden: Sequence[str], is_risky: bool = False) -> None:
        library()
        start = os.path.join(HEADERS, "treadle_start.h")
        # The program's macros come last, or one named T would change our templates.
        defines = self.program.defines
        prelude = "\n".join(
            [
                *(f"#define {name} __td_hidden_{name}" for name in hidden),
                *(f"#include <{name}>" for name in ("treadle_prelude.h", *sorted(self._extras))),
                *(f"#undef {name}" for name in hidden),
                *self._redefinitions,
                *(f"#define {name} {value}" for name, value in defines),
                "#include <assert.h>\n",
            ]
        )
        includes = [
            f"-I{d}" for d in self.program.include_dirs if not extra_headers.are_replaced(d)
        ]
        virtual = [(os.path.join(HEADERS, name), text + "\n") for name, text in _FORWARDING.items()]
        brought = [
            (path, text)
            for path, text in self.program.headers.items()
            if path != self.program.path and text is not None and text != read_if_present(path)
        ]
        request = trial_parse.Request(
            self.program.path,
            [*_OPTIONS, f"-std={self._standard}", "-include", start, *includes],
            [(self.program.path, self._text), (start, prelude), *virtual, *brought],
            _MACRO_RECORD | _KEEP_GOING,
        )
        if is_risky and not trial_parse.survives(request):
            raise CompileError(
                f"clang runs out of stack, of memory or of its {trial_parse.SECONDS} seconds on "
                "this text. Write a loop in place of a very long expression, a very long chain of "
                "`else if`, or macros or templates that multiply",
                self.program.path,
            )
        try:
            unit = cindex.Index.create().parse(*request)
        except cindex.TranslationUnitLoadError:
            raise CompileError(f"libclang could not read {self.program.path}") from None
        self.tree = Tree(unit)
        self._contents: dict[str, bytes] = {}
        self.problems: list[Problem] = []
        self._zeros: list[tuple[str, Problem]] = []
        instance = ""
        for diagnostic in unit.diagnostics:
            instance = _instance(diagnostic, instance)
            if undefined := _UNDEFINED.match(diagnostic.spelling):
                self._zeros.append((undefined[1], _problem(diagnostic, "")))
            elif _matters(diagnostic):
                self.problems.append(_problem(diagnostic, instance))

    def _word_at(self, problem: Problem) -> str:
        word = _WORD.match(self.contents(problem.file), problem.offset)
        return word.group().decode() if word else PROBE

    def contents(self, path: str) -> bytes:
        """A file as it was parsed, whatever has happened to it since."""
        if path not in self._contents:
            size, unit = ctypes.c_size_t(), self.tree.unit
            data = library().clang_getFileContents(unit, unit.get_file(path), ctypes.byref(size))
            self._contents[path] = ctypes.string_at(data, size.value) if data else b""
        return self._contents[path]

    @cached_property
    def _unread(self) -> dict[str, Problem]:
        found: dict[str, Problem] = {}
        for problem in self.problems:
            if match := _NOT_READ.match(problem.message):
                found.setdefault(match[1] or match[2] or match[3], problem)
        return found

    @cached_property
    def missing_headers(self) -> dict[str, Problem]:
        """Those of the program's own that were not found or not readable."""
        return {name: at for name, at in self._unread.items() if not STANDARD.fullmatch(name)}

    def taken_as_zero(self, file: str, start: int, end: int) -> list[str]:
        """The undefined names that conditions in this stretch evaluated."""
        return [name for name, at in self._zeros if at.file == file and start <= at.offset <= end]

    def dependencies(self) -> dict[str, bytes | None]:
        """The headers that were read, and the other places where one may have been looked for."""
        included = {each.include.name for each in self.tree.unit.get_includes()}
        read = {path: self.contents(path) for path in included if not path.startswith(HEADERS)}
        places: set[str] = set()
        for path, text in {**read, self.program.path: self.program.text}.items():
            names = [*map(os.fsdecode, INCLUDED.findall(text)), *self._unread]
            folders = (os.path.dirname(path), *self.program.include_dirs)
            places.update(os.path.join(folder, name) for folder in folders for name in names)
        return {**{path: self.program.read(path) for path in places - read.keys()}, **read}

    @cached_property
    def declarations(self) -> list[Node]:
        """The program's own macros and declarations outside classes and functions."""

        def inside(scope: Node) -> Iterator[Node]:
            for child in scope.children:
                if child.kind in ("MACRO_INSTANTIATION", "INCLUSION_DIRECTIVE") or child.in_prelude:
                    continue
                if child.kind in _SCOPES:
                    yield from inside(child)
                else:
                    yield child

        return list(inside(self.tree.node(self.tree.unit.cursor)))

    @cached_property
    def kernels(self) -> dict[str, Node]:
        """By name. Overloads are told apart by their parameter lists."""
        found = [node for node in self.declarations if is_kernel(node)]
        templates = {node.qualified_name for node in found if node.kind == "FUNCTION_TEMPLATE"}
        plain = [node for node in found if node.kind == "FUNCTION_DECL" and not node.template]
        uses = Counter([*templates, *(node.qualified_name for node in plain)])
        kernels: dict[str, Node] = {}
        for node in found:
            name, is_template = node.qualified_name, node.kind == "FUNCTION_TEMPLATE"
            if node.template and not is_template:
                continue
            if name in kernels if is_template else uses[name] > 1:
                name += node.cursor.displayname.removeprefix(node.name)
            if name in kernels:  # as when clang took two unknown types for int
                name += f"(line {node.position.line})"
            kernels[name] = node
        return kernels

    @property
    def probe(self) -> Node | None:
        return next((node for node in reversed(self.declarations) if node.name == PROBE), None)

    def problems_in(self, node: Node) -> list[Problem]:
        file, start, end = node.span
        if file and node.kind in ("VAR_DECL", "FIELD_DECL"):  # a bad initialiser is cut off
            end = max(end, self.contents(file).find(b";", end))
        return [p for p in self.problems if p.file == file and start <= p.offset <= end]


def is_kernel(node: Node) -> bool:
    """Whether it defines one, or would but for an error."""
    is_function = node.kind in ("FUNCTION_DECL", "FUNCTION_TEMPLATE")
    return is_function and node.has("CUDAGLOBAL_ATTR") and bool(node.body or node.is_invalid)


def _matters(diagnostic: Any) -> bool:
    """nvcc takes a register such as %laneid as it stands."""
    is_error: bool = diagnostic.severity >= diagnostic.Error
    return is_error and not diagnostic.spelling.endswith("in inline assembly string")


def _instance(diagnostic: Any, last: str) -> str:
    """Clang names an instance only in the first of its diagnostics."""
    for note in diagnostic.children:
        if note.spelling.startswith("in instantiation"):
            return match[1] if (match := _INSTANCE.match(note.spelling)) else ""
    return last


def _problem(diagnostic: Any, instance: str) -> Problem:
    where, message = diagnostic.location, diagnostic.spelling
    clashes = "redefinition" in message and any(
        note.location.is_in_system_header for note in diagnostic.children
    )
    if where.is_in_system_header:  # blame the line that made a template of ours fail
        outside = (n.location for n in diagnostic.children if not n.location.is_in_system_header)
        where = next(outside, where)
    file = where.file.name if where.file else ""
    return Problem(message, file, where.offset, where.line, where.column, clashes, instance)
