"""Describes a kernel to a backend that can compile it as written."""

from __future__ import annotations

from typing import TYPE_CHECKING

from treadle.compiler import ir
from treadle.compiler.abi.verbatim import Piece, Verbatim, VerbatimKernel
from treadle.compiler.passes.pipeline import prepare
from treadle.compiler.source import ArrayArg, Lowered, ScalarArg, Signature
from treadle.core import CompileError
from treadle.cudacpp import arguments, textures
from treadle.cudacpp import cpp_types as t
from treadle.cudacpp.entry import param_type
from treadle.cudacpp.program import read_if_present

if TYPE_CHECKING:
    from treadle.cudacpp.source import CudaSource, Switches

_BY_CHOICE = "With checked=False, a kernel runs as written. checked=True translates it."
_BY_ADDRESS = "A kernel that keeps pointers in global memory or uses the heap runs as written."


def lower_verbatim(
    source: CudaSource,
    signature: Signature,
    translated: ir.Kernel | None,
    switches: Switches,
) -> Lowered:
    """Without `translated` to tell, every array counts as written: C++ may cast `const` away."""
    for parameter in source.layout:
        if t.travels_in_memory(parameter.type):
            raise CompileError(
                f"{source.error}\nNor can it run as written: {parameter.name} is too large a "
                "struct to pass by value. Pass a pointer to it."
            )
    for path, text in source.program.headers.items():
        if text != read_if_present(path):
            raise CompileError(
                f"{source.name} would run as written, from the headers on disk, but {path} is not "
                "as it was when the module was pickled. Make the module here from its source."
            )
    buffers: list[ir.Buffer] = []
    params: list[ir.Param] = []
    pieces = []
    leaves = [
        (place, parameter, offset, leaf)
        for place, parameter in enumerate(source.layout)
        for offset, leaf in t.leaves(parameter.type)
    ]
    for number, (place, parameter, offset, leaf) in enumerate(leaves):
        if textures.is_handle(leaf) and isinstance(signature.args[number], ArrayArg):
            raise CompileError(
                f"{source.error}\nNor can it run as written: {parameter.name} then needs "
                "NVIDIA's own handle, as an integer, in place of a Texture."
            )
        if textures.is_handle(leaf) and isinstance(signature.args[number], ScalarArg):
            leaf = t.scalar(ir.U64)
        if isinstance(leaf, t.Scalar):
            pieces.append(Piece(place, offset, leaf.type.name, len(params)))
            params.append(ir.Param(parameter.name, param_type(leaf.type), number))
            continue
        label = f"{source.name}'s {parameter.name}{t.path_to(parameter.type, offset)}"
        if array := arguments.check_array(label, leaf, signature.args[number]):
            pieces.append(Piece(place, offset, "pointer", len(buffers)))
            buffers.append(ir.Buffer(parameter.name, "global", array.type, arg=number))
    reads = writes = tuple(buffers)
    if translated:
        body = prepare(translated).body
        read, written = ({b.arg for b in f(body)} for f in (ir.read_buffers, ir.written_buffers))
        reads, writes = (tuple(b for b in buffers if b.arg in each) for each in (read, written))
    program, sizes = source.program, tuple(parameter.type.size for parameter in source.layout)
    verbatim = Verbatim(
        program.text,
        program.path,
        (*program.options, *["-DNDEBUG"] * bool(translated and not switches.checked)),
        source.name,
        sizes,
        tuple(pieces),
        str(source.error or (_BY_CHOICE if translated else _BY_ADDRESS)),
        tuple(map(buffers.index, reads)),
    )
    kernel = VerbatimKernel(
        source.name,
        signature.block,
        tuple(buffers),
        tuple(params),
        (),
        strict=switches.strict,
        fast_math=switches.fast_math,
        verbatim=verbatim,
    )
    return Lowered(kernel, keep=True, reads=reads, writes=writes, digest=ascii(verbatim))
