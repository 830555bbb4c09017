"""Reads nvcc's command line."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from treadle.core import ArgumentError
from treadle.cudacpp.parsing.extra_headers import are_replaced


def _aliases(text: str) -> dict[str, str]:
    """Maps each spelling in `-a|--all -b` to the first of its group."""
    return {name: group.split("|")[0] for group in text.split() for name in group.split("|")}


_VALUED = _aliases(
    """-o|--output-file -I|--include-path -isystem|--system-include -D|--define-macro
    -U|--undefine-macro -include|--pre-include -L|--library-path -l|--library -O|--optimize
    -std|--std -Xcompiler|--compiler-options -Xlinker|--linker-options -ccbin|--compiler-bindir
    -rdc|--relocatable-device-code -x|--x -MF|--dependency-output -MT|--dependency-target-name
    -odir|--output-directory -fmad|--fmad"""
)
_SWITCHES = _aliases(
    """-c|--compile -dc|--device-c -dlink|--device-link -shared|--shared -lib|--lib -run|--run
    -g|--debug -pg|--profile -w|--disable-warnings -v|--verbose -V|--version --sanitize --unchecked
    -M|--generate-dependencies -MM -MD -MMD -MP"""
)
# These choose or tune a GPU's code, or nvcc's own steps.
_IGNORED_VALUED = _aliases(
    """-arch|--gpu-architecture -code|--gpu-code -gencode|--generate-code -Xptxas|--ptxas-options
    -Xcudafe -Xnvlink|--nvlink-options -Xfatbin -maxrregcount|--maxrregcount -ftz|--ftz
    -prec-div|--prec-div -prec-sqrt|--prec-sqrt -t|--threads -cudart|--cudart
    -default-stream|--default-stream -diag-suppress|--diag-suppress -Werror|--Werror
    -m|--machine -dopt|--dopt -keep-dir|--keep-dir -split-compile|--split-compile"""
)
_IGNORED = _aliases(
    """-G|--device-debug -lineinfo|--generate-line-info -use_fast_math|--use_fast_math -m64
    -expt-relaxed-constexpr|--expt-relaxed-constexpr -extended-lambda|--extended-lambda
    -expt-extended-lambda|--expt-extended-lambda -res-usage|--resource-usage -keep|--keep
    -Wno-deprecated-gpu-targets|--Wno-deprecated-gpu-targets -restrict|--restrict -dlto|--dlto
    -forward-unknown-to-host-compiler|--forward-unknown-to-host-compiler -dw|--device-w
    -allow-unsupported-compiler|--allow-unsupported-compiler -src-in-ptx|--source-in-ptx
    -extra-device-vectorization|--extra-device-vectorization -Wreorder|--Wreorder"""
)
_ATTACHED = re.compile(r"(-isystem|-[IDULlOo])(.+)", re.DOTALL)
_PIECE = re.compile(r"""\\,|"(?:\\.|[^"\\])*"|'\\?.'|.""", re.DOTALL)
_MACRO = re.compile(r"(?!\d)[\w$]+([=(]|$)")
_FOR_THE_HOST = re.compile(r"-([Wfg]|m[a-z]|pthread$|pedantic).*")
_TOOLKIT_LIBRARY = re.compile(
    r"(cuda|cudart|cudadevrt|culibos|cublas(Lt)?|curand|cufft|cusparse|cusolver|nvToolsExt)"
    r"(_static)?"
)


@dataclass
class Options:
    """`inputs` has files and linker flags in their order. `host` is for the system's compiler."""

    inputs: list[str] = field(default_factory=list)
    host: list[str] = field(default_factory=list)
    dependencies: list[str] = field(default_factory=list)
    include_dirs: list[str] = field(default_factory=list)
    pre_includes: list[str] = field(default_factory=list)
    defines: dict[str, str] = field(default_factory=dict)
    switches: set[str] = field(default_factory=set)
    output: str | None = None
    folder: str = ""
    compiler: str | None = None
    language: str | None = None
    standard: str = "c++17"
    is_relocatable: bool = False
    is_strict: bool = False

    @property
    def files(self) -> list[str]:
        return [each for each in self.inputs if not each.startswith("-")]


def parse(words: Sequence[str]) -> Options:
    options = Options()
    for flag, value in _pairs(iter(words)):
        match flag:
            case "":
                options.inputs.append(value)
            case "-I" | "-isystem":
                # The toolkit's headers are written for nvcc, and ours take their place.
                folders = [f for f in value.split(",") if not are_replaced(f)]
                options.include_dirs += folders
                options.host += [word for folder in folders for word in (flag, folder)]
            case "-D":
                name, equals, text = value.partition("=")
                options.defines[name] = text if equals else "1"
            case "-U":
                options.defines.pop(value, None)
                options.host.append(flag + value)
            case "-include":
                options.pre_includes.append(value)
            case "-L":
                options.inputs += [flag + folder for folder in value.split(",")]
            case "-l":
                names = [n for n in value.split(",") if not _TOOLKIT_LIBRARY.fullmatch(n)]
                options.inputs += [flag + name for name in names]
            case "-Xlinker":
                options.inputs.append("-Wl," + ",".join(shlex.split(value)))
            case "-Xcompiler":
                options.host.append(value)
            case "-O" | "-g" | "-pg" | "-w":
                options.host.append(flag + value)
            case "-MF" | "-MT":
                options.dependencies += [flag, value]
            case "-M" | "-MM" | "-MD" | "-MMD" | "-MP":
                options.dependencies.append(flag)
            case "-o":
                options.output = value
            case "-odir":
                options.folder = value
            case "-ccbin":
                options.compiler = os.path.join(value, "g++") if os.path.isdir(value) else value
            case "-x":
                options.language = _choice(flag, value, "cu", "c++", "c")
            case "-std":
                options.standard = value
            case "-rdc":
                options.is_relocatable = _choice(flag, value, "true", "false") == "true"
            case "-fmad":
                options.is_strict = _choice(flag, value, "true", "false") == "false"
            case "-dc":
                options.switches.add("-c")
                options.is_relocatable = True
            case _:
                options.switches.add(flag)
    return options


def _pairs(words: Iterator[str]) -> Iterator[tuple[str, str]]:
    """Each flag, by its short name, with its value. A file's flag is empty."""
    for word in words:
        name, equals, value = word.partition("=")
        if not word.startswith("-"):
            yield "", word
        elif word in _SWITCHES:
            yield _SWITCHES[word], ""
        elif name in _VALUED or name in _IGNORED_VALUED:
            if not equals and not (value := next(words, "")):
                raise ArgumentError(f"{word} needs a value after it.")
            if _VALUED.get(name) == "-Xcompiler":
                yield from _host_pairs(shlex.split(value))
            elif name in _VALUED:
                yield from _listed(_VALUED[name], value)
        elif word in _IGNORED or re.fullmatch(r"-t\d+", word):
            continue
        elif word.startswith("-Wl,"):
            yield "-Xlinker", shlex.quote(word[4:])
        elif _FOR_THE_HOST.fullmatch(word) and word != "-fatbin":
            yield from _host_pairs([word])
        elif (attached := _ATTACHED.fullmatch(word)) and not word.startswith(("-opt", "-lto")):
            yield from _listed(attached[1], attached[2])
        else:
            raise ArgumentError(
                f"`treadle cc` has no flag {word}. It builds objects and programs, not PTX or "
                f"cubins. If the flag is for the host's compiler, write -Xcompiler {word}."
            )


def _listed(flag: str, value: str) -> list[tuple[str, str]]:
    r"""A flag for each item of a list. A comma in quotes or brackets, or as `\,`, parts none."""
    if flag not in ("-D", "-U", "-include"):
        return [(flag, value)]
    items, depth = [""], 0
    for piece in _PIECE.findall(value):
        depth += (piece in ("(", "[", "{")) - (piece in (")", "]", "}"))
        if piece == "," and depth <= 0:
            items.append("")
        else:
            items[-1] += piece.replace(r"\,", ",")
    if flag != "-include" and not all(_MACRO.match(item) for item in items):
        raise ArgumentError(
            f"{flag}{value} must be a list of macros, parted by commas. "
            "For a comma within a value, write '\\,'."
        )
    return [(flag, item) for item in items]


def _host_pairs(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """nvcc has the host's compiler preprocess device code too, so its macros count for both."""
    parts = (p for word in words for p in ([word] if word.startswith("-Wl,") else word.split(",")))
    for part in parts:
        if part.startswith(("-D", "-U", "-I")):
            yield part[:2], part[2:] or next(parts, "")
        else:
            yield "-Xcompiler", part


def _choice(flag: str, value: str, *allowed: str) -> str:
    if value not in allowed:
        raise ArgumentError(f"{flag} is {value!r}, but must be one of {', '.join(allowed)}.")
    return value
