"""LLVM text to object code, and object code to callable addresses."""

from __future__ import annotations

import ctypes
import functools
import itertools
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from treadle_cpu.target import Target, host_target

# With more basic blocks, a module is optimised at level 1. That lacks the passes that search back
# through every block for each condition, such as jump threading.
MAX_BLOCKS = 800

VECTORISE = "; vectorise scalar loops\n"  # as a first line. All else is vector code already.
UNOPTIMISED = "; compile quickly\n"  # as a first line

# Several libraries of a Windows process may have these names, each with a heap and signals of its
# own. The rest, such as kernel32's, are found by a search.
_C_FUNCTIONS = "malloc calloc free memcpy memmove memset fma fmaf signal raise"

# MCJIT forgets to reserve room for the addresses of what a module calls. This gives it a page.
_ROOM_FOR_IMPORTS = "@room_for_imports = global i64 0\n"

_LIBRARIES_A_LINKER = 64
_library_numbers = itertools.count()


class Library(NamedTuple):
    """Loaded code. Its addresses are valid for as long as this object lives."""

    addresses: dict[str, int]
    tracker: object


def compile_object(text: str, target: Target) -> bytes:
    with _optimised(text, target) as module:
        return bytes(_machine_for(text, target).emit_object(module))


def assembly(text: str, target: Target) -> str:
    with _optimised(text, target) as module:
        return str(_machine_for(text, target).emit_assembly(module))


def load_object(data: bytes, names: Iterable[str]) -> Library:
    """Link object code into this process, whose C library it may call."""
    names = list(names)
    if sys.platform == "win32":
        return _load_on_windows(data, names)
    builder = llvm.JITLibraryBuilder().add_object_img(data).add_current_process()
    for name in names:
        builder.export_symbol(name)
    number = next(_library_numbers)
    tracker = builder.link(_linker(number // _LIBRARIES_A_LINKER), f"treadle{number}")
    return Library({name: tracker[name] for name in names}, tracker)


def _load_on_windows(data: bytes, names: list[str]) -> Library:
    """llvmlite has no JITLink there, and ORC's other linker may put constants out of the code's
    reach. MCJIT with llvmlite's own memory manager keeps them in one mapping."""
    _name_c_functions()
    context = llvm.create_context()
    empty = llvm.parse_assembly("", context)
    engine = llvm.create_mcjit_compiler(empty, _new_machine(host_target()), use_lmm=True)
    engine.remove_module(empty)  # or it would be compiled
    empty.close()
    engine.add_object_file(llvm.ObjectFileRef.from_data(data))
    engine.finalize_object()
    return Library({name: engine.get_function_address(name) for name in names}, engine)


@functools.cache
def _name_c_functions() -> None:
    library = ctypes.CDLL("ucrtbase")
    for name in _C_FUNCTIONS.split():
        llvm.add_symbol(name, ctypes.cast(library[name], ctypes.c_void_p).value)


@contextmanager
def _optimised(text: str, target: Target) -> Iterator[Any]:
    machine = _machine_for(text, target)
    header = f'target triple = "{machine.triple}"\ntarget datalayout = "{machine.target_data}"\n'
    header += _ROOM_FOR_IMPORTS * target.is_windows
    # A context keeps every constant it has seen, so each module gets its own.
    with llvm.create_context() as context, llvm.parse_assembly(header + text, context) as module:
        module.verify()
        if not text.startswith(UNOPTIMISED):
            _optimise(module, text, machine)
        yield module


def _optimise(module: Any, text: str, machine: Any) -> None:
    options = llvm.create_pipeline_tuning_options(2 if text.count(":\n") <= MAX_BLOCKS else 1)
    options.loop_vectorization = options.loop_interleaving = text.startswith(VECTORISE)
    options.slp_vectorization = False
    with llvm.create_pass_builder(machine, options) as builder:
        passes = builder.getModulePassManager()
        try:
            passes.run(module, builder)
        finally:
            # llvmlite 0.50's `close` frees nothing. Once detached, no later one frees it twice.
            llvm.newpassmanagers.NewPassManager._dispose(passes)
            passes.detach()


def _machine_for(text: str, target: Target) -> Any:
    return _machine(target, 0 if text.startswith(UNOPTIMISED) else 2)


@functools.cache
def _machine(target: Target, level: int) -> Any:
    return _new_machine(target, level)


def _new_machine(target: Target, level: int = 2) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    triple = target.triple + "-elf" * target.is_windows  # MCJIT links nothing else
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=level, reloc="pic", codemodel="small"
    )


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    """A linker keeps 9 KiB of each library that it unloads, until its last tracker goes too."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # JITLink keeps code and constants in one mapping, as the small code model needs.
    return llvm.create_lljit_compiler(use_jit_link=True)
