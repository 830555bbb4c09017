"""Runs the system's compiler on the host's code, and Treadle's on the device's."""

from __future__ import annotations

import codecs
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import warnings
from importlib import metadata
from pathlib import Path

from treadle.core import ArgumentError, UnsupportedError
from treadle.cudacpp import CudaModule
from treadle.cudacpp.cc import rewriting, units
from treadle.cudacpp.cc.flags import Options

_HERE = Path(__file__).parent
_INCLUDES = ["-isystem", str(_HERE / "include"), "-isystem", str(_HERE.parent / "include")]
_LANGUAGES = {".cu": "cu", ".c": "c"} | dict.fromkeys((".cpp", ".cc", ".cxx", ".c++", ".C"), "c++")
_TAG_NAME = re.compile(rb"(?<=_ZTS)Z\w+E%d%b" % (len(rewriting.TAG), rewriting.TAG.encode()))
# The headers that device code shares, which need C++17.
_LIBRARY = re.compile(rb'^# 1 ".*/treadle/cudacpp/include/(?!assert|treadle_vectors)', re.MULTILINE)
_UNDECLARED = re.compile(
    r"\b(cu(?:da|blas|rand|fft|sparse|solver|dnn)?[A-Z]\w+)\W+ (?:was not declared|does not name)"
    r"|undeclared identifier .(cu[a-z]*[A-Z]\w+)"
    r"|fatal error: .?((?:cu(?:fft|rand|sparse|solver|dnn|blas|da)|nccl|nvrtc|npp|thrust/)[\w/.]+)"
)


class _Failed(Exception):
    """A tool has printed why."""


def run(options: Options) -> int:
    if "-V" in options.switches:
        version = metadata.version("treadle-cudacpp")
        print(f"treadle cc {version}, for programs written for CUDA release 12.4")
        return 0
    if not options.files:
        raise ArgumentError("Name a file to build, as in: treadle cc program.cu -o program")
    for file in options.files:
        os.stat(file)
        if options.output and os.path.realpath(options.output) == os.path.realpath(file):
            raise ArgumentError(f"-o {file} would overwrite an input. Name another file.")
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.showwarning = lambda text, *_: print(f"warning: {text}", file=sys.stderr)
        try:
            output = _Build(options, Path(scratch)).run()
        except _Failed:
            return 1
    return subprocess.call([os.path.abspath(output)]) if "-run" in options.switches else 0


class _Build:
    def __init__(self, options: Options, scratch: Path) -> None:
        self.options, self.scratch = options, scratch
        self.compiler = _compiler(options.compiler)
        self.lists_only = bool({"-M", "-MM"} & {*options.dependencies})

    def run(self) -> str:
        options, switches = self.options, self.options.switches
        sources = [file for file in options.files if self.language(file)]
        if "-c" in switches or self.lists_only:
            if not sources or (options.output and len(sources) > 1):
                raise ArgumentError("Give -c source files, and only one if there is an -o.")
            for source in sources:
                default = os.path.join(options.folder, Path(source).stem + ".o")
                self.compile(source, options.output or default)
            return ""
        objects = {source: str(self.scratch / f"{n}.o") for n, source in enumerate(sources)}
        for source, target in objects.items():
            self.compile(source, target)
        inputs = [objects.get(each, each) for each in options.inputs]
        default = "a.a" if "-lib" in switches else "a_dlink.o" if "-dlink" in switches else "a.out"
        output = options.output or default
        if "-lib" in switches:
            Path(output).unlink(missing_ok=True)
            self.call(["ar", "qcs", output, *(each for each in inputs if each[0] != "-")])
        elif "-dlink" in switches:  # device code is linked with the program, so this is empty
            self.call([self.compiler, "-c", "-x", "c++", os.devnull, "-o", output])
        else:
            self.link(inputs, output)
        return output

    def language(self, file: str) -> str | None:
        if re.search(r"\.(o|obj|a|dylib|so[.\d]*)$", file):
            return None
        suffix = Path(file).suffix
        language = self.options.language or _LANGUAGES.get(suffix, _LANGUAGES.get(suffix.lower()))
        if language is None:
            raise ArgumentError(f"{file} is no source, object or library. For CUDA, add -x cu.")
        return language

    def compile(self, source: str, target: str) -> None:
        options, language = self.options, self.language(source)
        if Path(source).read_bytes().startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise ArgumentError(f"{source} is in UTF-16, which compilers cannot read. Use UTF-8.")
        standard = [] if language == "c" else [f"-std={options.standard}"]
        command = [self.compiler, *standard, *options.host]
        flags = [*_INCLUDES, *options.dependencies]
        flags += [f"-D{name}={value}" for name, value in options.defines.items()]
        if language == "cu":
            flags += ["-D__CUDACC__", "-D__NVCC__", "-include", "cuda_runtime.h"]
            flags += ["-D__CUDACC_RDC__"] * options.is_relocatable
        flags += [word for header in options.pre_includes for word in ("-include", header)]
        flags += ["-x", "c" if language == "c" else "c++", source]
        if self.lists_only:
            self.call([*command, *flags, *(["-o", target] if options.output else [])])
        elif language == "cu":
            self.compile_cuda(source, target, command, flags)
        else:
            self.call([*command, "-c", *flags, "-o", target])

    def compile_cuda(self, source: str, target: str, command: list[str], flags: list[str]) -> None:
        options = self.options
        host, built = self.scratch / "host.ii", self.scratch / "host.o"
        if options.dependencies:
            flags += ["-MQ", target] * ("-MT" not in flags)
            flags += ["-MF", str(Path(target).with_suffix(".d"))] * ("-MF" not in flags)
        self.call([*command, "-E", *flags, "-o", str(host)])
        if re.search(r"\+\+(0.|1[1y4])$", options.standard) and _LIBRARY.search(host.read_bytes()):
            command = [*command, "-std=c++17"]
            self.call([*command, "-E", *flags, "-o", str(host)])
        preprocessed = host.read_bytes()
        text = rewriting.rewrite(os.fsdecode(preprocessed), options.is_relocatable)
        identity = ascii((os.path.abspath(source), options.defines)).encode() + preprocessed
        name = f"__td_unit_{hashlib.sha256(identity).hexdigest()[:16]}"
        host.write_bytes(os.fsencode(text.replace("__td_unit", name)))
        self.call([*command, "-frtti", "-fno-lto", "-c", str(host), "-o", str(built)])
        # The object's symbols say which instances of templates there are.
        mangled = b"\n".join(sorted(set(_TAG_NAME.findall(built.read_bytes()))))
        demangled = subprocess.check_output(["c++filt", "-t"], input=mangled).decode()
        kernels = [line.rpartition("::")[0] for line in demangled.splitlines()]

        module = self.device_code(source)
        if not options.is_relocatable:
            units.check(module, kernels)
        unit = units.Unit(module, kernels, options.is_relocatable, "--sanitize" in options.switches)
        data = self.scratch / "unit.c"
        data.write_text(f'const char {name}[] = "{unit.encoded()}";\n')
        self.call([self.compiler, "-r", "-nostdlib", str(built), "-xc", str(data), "-o", target])

    def device_code(self, source: str) -> CudaModule:
        options = self.options
        defines = options.defines | ({"__CUDACC_RDC__": "1"} if options.is_relocatable else {})
        switches = {"checked": "--unchecked" not in options.switches, "strict": options.is_strict}
        if not options.pre_includes:
            return CudaModule.from_file(source, options.include_dirs, defines, **switches)
        files = [*options.pre_includes, source]
        text = "".join(
            f'#include "{os.path.abspath(f) if os.path.exists(f) else f}"\n' for f in files
        )
        return CudaModule(text, options.include_dirs, defines, **switches)

    def link(self, inputs: list[str], output: str) -> None:
        from find_libpython import find_libpython

        library = find_libpython()
        if library is None:
            raise UnsupportedError(
                f"Programs load Python as a library, and {sys.executable} has none. Install "
                f"libpython{sys.version_info.major}.{sys.version_info.minor}, or use a Python from "
                "uv, conda or python.org."
            )
        options, runtime = self.options, str(self.scratch / "runtime.o")
        settings = {
            "PYTHON": _string(sys.executable),
            "PYTHON_WIDE": 'L"' + "".join(f"\\x{ord(each):x}" for each in sys.executable) + '"',
            "LIBPYTHON": _string(library),
            "VERSION": units.VERSION,
            "SANITIZE": int("--sanitize" in options.switches),
        }
        flags = [f"-DTREADLE_{name}={value}" for name, value in settings.items()]
        flags += ["-std=c++17", "-O1", "-fPIC", "-c", *_INCLUDES]
        self.call([self.compiler, *flags, str(_HERE / "runtime.cpp"), "-o", runtime])
        program, shared = self.scratch / "program", ["-shared"] * ("-shared" in options.switches)
        command = [self.compiler, *options.host, *shared, runtime, *inputs, "-pthread", "-ldl"]
        if "++" not in os.path.basename(self.compiler):  # as with -ccbin gcc
            command += ["-lstdc++", "-lm"]
        self.call([*command, "-o", str(program)])
        found = [unit for unit in units.units_in(program.read_bytes()) if unit.is_relocatable]
        for unit, module in zip(found, units.linked(found), strict=True):
            units.check(module, unit.kernels)
        if os.path.isfile(output):
            os.unlink(output)  # it may be running
        shutil.copy(program, output)

    def call(self, command: list[str]) -> None:
        if "-v" in self.options.switches:
            print(shlex.join(command), file=sys.stderr)
        result = subprocess.run(command, stderr=subprocess.PIPE, text=True, errors="replace")
        sys.stderr.write(result.stderr)
        if result.returncode:
            if lacking := sorted({"".join(each) for each in _UNDECLARED.findall(result.stderr)}):
                print(
                    f"treadle: Treadle's CUDA runtime lacks {', '.join(lacking)}.", file=sys.stderr
                )
            raise _Failed


def _compiler(asked: str | None) -> str:
    if sys.platform == "win32":
        raise UnsupportedError(
            "`treadle cc` needs Linux or macOS, with g++ or clang++ for host code. Run it in WSL, "
            "or launch the file's kernels here with `treadle run` or treadle.cudacpp.CudaModule."
        )
    candidates = [asked] if asked else ["c++", "g++", "clang++"]
    for candidate in candidates:
        if found := shutil.which(candidate):
            return found
    raise UnsupportedError(
        f"`treadle cc` needs a C++ compiler for host code, and found no {' or '.join(candidates)}. "
        "Install one: `apt install g++`, `dnf install gcc-c++` or `xcode-select --install`."
    )


def _string(path: str) -> str:
    """A C literal in which no character has a meaning."""
    return '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(path)) + '"'
