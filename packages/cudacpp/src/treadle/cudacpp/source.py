"""One kernel of a module, as the runtime launches it."""

from __future__ import annotations

import copy
import itertools
import operator
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from treadle.compiler import ir
from treadle.compiler.source import Arg, ArrayArg, ConstArg, Lowered, Parameter, Signature
from treadle.core import ArgumentError, CompileError, as_dtype, dtype_name
from treadle.cudacpp import accessors, arguments, sampling, textures
from treadle.cudacpp import cpp_types as t
from treadle.cudacpp.addresses import AddressSpace, Pointer, array_in
from treadle.cudacpp.entry import Entry
from treadle.cudacpp.indirect_launch import IndirectArguments
from treadle.cudacpp.program import ArraySlot, Translation, Variant
from treadle.cudacpp.query_cache import QueryCache
from treadle.cudacpp.variables import Variables
from treadle.runtime import Array, Kernel, Runtime, asarray
from treadle.runtime.extend import address_of, overlaps
from treadle.runtime.internal import choose_stream, host, imported, is_foreign, is_tensor

# Below this, byte counts and the steps added to them fit in 32 bits.
_LARGE_BYTES = 2**31 - 2**21
_NEEDS_ADDRESSES = "It keeps pointers in global memory or uses the heap, so it runs as written."

# How the messages start of the checks that a program asks for. The others find undefined behaviour.
_TRAPS = ("assertion failed", "__trap()", "__brkpt()")


class Switches(NamedTuple):
    checked: bool
    strict: bool
    fast_math: bool = False


class Module(Protocol):
    address_space: AddressSpace

    def kernel(self, name: str) -> Kernel: ...


class CudaSource:
    """A `KernelSource`.

    A backend with a CUDA compiler of its own can take the kernel as written, even if `error` is
    set: `program` has the text and options, `name` is a name expression, and `layout` has each
    parameter's C++ type. `convert` gives the parameters' `cpp_types.leaves` in order, but
    one array for a struct that `travels_in_memory`.
    """

    def __init__(
        self,
        name: str,
        module: Module,
        queries: QueryCache,
        variables: Variables,
        switches: Switches,
    ) -> None:
        self.name = name
        self.program = queries.program
        self._module = module
        self._compile = partial(queries.compile, name, switches.checked)
        self._variables = variables
        self._switches = switches
        self.layout, outcome, doubts = self._compile(Variant())
        self._variants = {Variant(): outcome}
        for doubt in doubts:
            warnings.warn(doubt, RuntimeWarning, stacklevel=3)
        self.error = outcome if isinstance(outcome, CompileError) else None
        self._translation = outcome if isinstance(outcome, Translation) else None
        self.parameters = tuple(
            Parameter(each.name or f"argument{n + 1}", default=each.default)
            for n, each in enumerate(self.layout)
        )
        self._leaves: list[tuple[str, t.Leaf]] = []
        self._packed: list[int] = []
        self._accepts: list[arguments.Acceptor] = []
        for parameter, (_, type, _) in zip(self.parameters, self.layout, strict=True):
            label = f"{name}'s {parameter.name}"
            if t.travels_in_memory(type):
                self._packed.append(len(self._leaves))
                self._leaves.append((label, t.pointer_to(t.VOID)))
                self._accepts.append(partial(_pack_one, type, label))
                continue
            self._leaves += [(label + t.path_to(type, at), leaf) for at, leaf in t.leaves(type)]
            if isinstance(type, t.Scalar | t.PointerType):
                self._accepts.append(arguments.leaf_acceptor(type, label))
            else:
                self._accepts.append(arguments.struct_acceptor(type, label))
        self._is_flat = all(isinstance(p.type, t.Scalar | t.PointerType) for p in self.layout)
        self._pointers = [n for n, (_, leaf) in enumerate(self._leaves) if not t.as_number(leaf)]
        self._extents = accessors.extents([each.type for each in self.layout])
        self._units = {
            number: t.access_alignment(leaf.to)
            for number, (_, leaf) in enumerate(self._leaves)
            if isinstance(leaf, t.PointerType)
        }
        used = self._translation.variables if self._translation else ()
        self._textures = [n for n, (_, leaf) in enumerate(self._leaves) if textures.is_handle(leaf)]
        for number, variable in enumerate(used, len(self._leaves)):
            if textures.is_texture_variable(variable.type):
                self._textures.append(number)
                self._pointers.append(number)
        self.takes_structs = bool(self._textures)  # so that an enum is a constant
        found = self._translation
        self._may_be_indirect = bool(found and (found.reach or found.compares_arrays))
        self._count = len(self._leaves) + len(used) + textures.EXTRA_ARGUMENTS * len(self._textures)

    def __reduce__(self) -> tuple[Callable[[Module], object], tuple[Module]]:
        """Kernels that are pickled together still share their module, and so its variables."""
        return operator.methodcaller("_source", self.name), (self._module,)

    def convert(self, given: tuple[Any, ...]) -> tuple[Any, ...]:
        """The flat arguments, the variables, the textures' options, and what `_variant` reads."""
        try:
            flat = [accept(value) for accept, value in zip(self._accepts, given, strict=True)]
        except ArgumentError:
            if self.error:
                raise copy.copy(self.error) from None
            raise
        if not self._is_flat:
            flat = [leaf for part in flat for leaf in (part if type(part) is list else (part,))]
        return self.arrange(flat)

    def arrange(self, flat: list[Any]) -> tuple[Any, ...]:
        """`convert`, for a value of the right type for each number and pointer."""
        translation = self._translation
        if translation and translation.variables:
            flat += map(self._variables.texture, translation.variables)
        if self._textures:
            textures.unpack(flat, self._textures)
        if self._may_be_indirect and (indirect := self._as_indirect(flat)):
            return indirect
        if translation and (translation.variables or self._packed):
            self._add_variables(flat, translation)
            if any(each.type.size >= _LARGE_BYTES for each in translation.variables):
                return self._with_variant(flat, True)
        for number in self._pointers:
            value = flat[number]
            if value is not None and (
                value.__class__ is Pointer or arguments.span_of(value) >= _LARGE_BYTES
            ):
                return self._with_variant(flat, False)
        return tuple(flat)

    def _runtime(self, flat: list[Any]) -> Runtime:
        arrays = [array for value in flat if isinstance(array := array_in(value), Array)]
        return choose_stream(f"launch of {self.name}", arrays).runtime

    def _add_variables(self, flat: list[Any], translation: Translation) -> None:
        runtime = self._runtime(flat)
        for number in self._packed:
            flat[number] = asarray(flat[number], runtime)
        for number, each in enumerate(translation.variables, len(self._leaves)):
            if number not in self._textures:
                flat[number] = self._variables.on(runtime, each)

    def _with_variant(self, flat: list[Any], large: bool) -> tuple[Any, ...]:
        shifts: list[Any] = [None] * len(self._pointers)
        for place, number in enumerate(self._pointers):
            if isinstance(value := flat[number], Pointer):
                flat[number] = value.array
                shifts[place] = np.int64(value.byte_offset // self._units[number])
                large |= abs(value.byte_offset) >= _LARGE_BYTES
            large |= value is not None and arguments.span_of(flat[number]) >= _LARGE_BYTES
        is_shifted = any(shift is not None for shift in shifts)
        return *flat, *shifts * is_shifted, None if large else 0

    def _variant(self, extras: Sequence[Arg]) -> Variant:
        """From what follows the inputs: an offset or None for each pointer, then None if large."""
        if len(extras) > len(self._pointers) + 1:
            return Variant(indirect=True)
        shifts = zip(self._pointers, extras[:-1], strict=False)
        shifted = tuple(number for number, shift in shifts if not isinstance(shift, ConstArg))
        return Variant(bool(extras) and isinstance(extras[-1], ConstArg), shifted)

    def _as_indirect(self, flat: list[Any]) -> IndirectArguments | None:
        """None if the kernel only compares arguments that are apart, or is to run as written."""
        space, translation = self._module.address_space, self._translated(Variant())
        pointers = [number for number in self._pointers if number not in self._textures]
        if not translation.reach:
            if not _any_overlap([array_in(flat[n]) for n in pointers]):
                return None
            translation = self._translated(Variant(indirect=True))
        elif (
            not (space._is_used or translation.variables or self._packed)
            and self._runtime(flat).driver.generator.compiles_verbatim
            and not any(isinstance(value, Pointer) for value in flat)
        ):
            return None  # with the device's own addresses, which the program may have stored
        for number in pointers:
            label, type = self._leaves[number]
            assert isinstance(type, t.PointerType)
            arguments.check_array(label, type, _described(array_in(flat[number])))
        self._add_variables(flat, translation)
        units = {number: slot.unit for number, slot in self._addressed(translation)}
        assert translation.reach
        return IndirectArguments.of(self.name, flat, units, translation.reach, space)

    def _addressed(self, translation: Translation) -> list[tuple[int, ArraySlot]]:
        return [
            (number, slot)
            for number, slot in enumerate(translation.inputs)
            if isinstance(slot, ArraySlot) and number not in self._textures
        ]

    def _translated(self, variant: Variant) -> Translation:
        if variant not in self._variants:
            self._variants[variant] = self._compile(variant).outcome
        if isinstance(outcome := self._variants[variant], CompileError):
            raise copy.copy(outcome)
        return outcome

    def lower(self, signature: Signature) -> Lowered:
        translation = self._translated(Variant())
        variant = self._variant(signature.args[self._count :])
        if translation.reach and not variant.indirect:
            raise CompileError(_NEEDS_ADDRESSES)
        if not translation.reach:
            translation = self._translated(variant)
        entry = Entry()
        for var, extent in zip(translation.block, signature.block, strict=True):
            entry.b.assign(var, ir.const(ir.I32, extent))
        variables = [(each.name, t.pointer_to(t.VOID)) for each in translation.variables]
        inputs = zip(translation.inputs, self._leaves + variables, signature.args, strict=False)
        bindings: list[sampling.Binding] = []
        for number, (input, (label, type), arg) in enumerate(inputs):
            if isinstance(input, ir.Var) and number in self._extents and not translation.reach:
                entry.b.assign(
                    input, entry.param(ir.Param(input.name, input.type, *self._extents[number]))
                )
            elif isinstance(input, ir.Var):
                entry.number(input, number)
            elif number in self._textures:
                entry.array(input, number, arg if isinstance(arg, ArrayArg) else None)
                extras = len(translation.inputs) + textures.EXTRA_ARGUMENTS * len(bindings)
                bindings.append(sampling.Binding(input.ref.name, input.ref, number, extras))
            elif not translation.reach:
                assert isinstance(type, t.PointerType)
                is_dense = number + 1 not in self._extents
                entry.array(input, number, arguments.check_array(label, type, arg, is_dense))
                if input.position:
                    entry.number(input.position, self._count + self._pointers.index(number))
        if translation.reach:
            slots = [slot for _, slot in self._addressed(translation)]
            entry.indirect(slots, translation.reach.memory, signature.args, self._count)
        entry.b.messages += translation.messages
        body = sampling.expand(translation.body, entry.b, bindings, signature, entry.param)
        kernel = ir.Kernel(
            self.name,
            signature.block,
            tuple(entry.buffers),
            tuple(entry.params),
            entry.b.body() + body,
            tuple(entry.b.messages),
            strict=self._switches.strict,
            wide=signature.wide or variant.indirect,
            fast_math=self._switches.fast_math,
            has_hints=translation.has_hints,
        )
        if not (translation.sites or ir.holds(translation.body, ir.GridSync)):
            return Lowered(kernel)
        from treadle.compiler.passes.pipeline import with_relaunch

        sites = [
            site._replace(kernel=self._module.kernel(site.kernel)) for site in translation.sites
        ]
        return with_relaunch(kernel, sites, translation.lent)

    @cached_property
    def prefers_verbatim(self) -> bool:
        """With no checks to add, only what needs the runtime's help is worth translating."""
        found = self._translation
        if not found or found.sites or found.variables or self._packed:
            return False
        if self._textures or self._extents or found.reach or ir.holds(found.body, ir.GridSync):
            return False
        if found.asks_hardware or self._switches.checked:
            return found.asks_hardware
        # Fragments gain most by it.
        multiplies = any(isinstance(s, ir.Warp) and "mma" in s.op for s in ir.walk(found.body))
        checks = (found.messages[s.message] for s in ir.walk(found.body) if isinstance(s, ir.Check))
        traps = any(message.template.startswith(_TRAPS) for message in checks)
        return found.has_ptx or multiplies or not (traps or ir.holds(found.body, ir.Print))

    def lower_verbatim(self, signature: Signature) -> Lowered:
        from treadle.cudacpp.verbatim import lower_verbatim

        variant = self._variant(signature.args[self._count :])
        if variant.shifted or variant.indirect or self._extents:
            raise copy.copy(self.error) or CompileError("These arguments need a translation.")
        translated = None
        with suppress(CompileError):
            translated = self.lower(signature).kernel
        return lower_verbatim(self, signature, translated, self._switches)

    def example_arguments(self) -> list[Any]:
        """Arguments of the right types, for compiling without running."""
        return [_example(parameter.type) for parameter in self.layout]

    def pointer_dtypes(self) -> dict[int, list[np.dtype[Any]]]:
        """By position, what each pointer parameter takes. Empty if it is not to one number type."""
        return {
            n: [
                as_dtype(each.name)
                for each in arguments.element_types(type)
                if t.sole_type(type.to)
            ]
            for n, (_, type, _) in enumerate(self.layout)
            if isinstance(type, t.PointerType)
        }


def _described(value: Any) -> Arg:
    value = imported(value)
    if value is None:
        return ConstArg(None)
    is_dense = value.is_contiguous if isinstance(value, Array) else value.flags.c_contiguous
    type = ir.TYPES[dtype_name(value.dtype)]
    return ArrayArg(type, value.ndim, "contiguous" if is_dense else "strided")


def _pack_one(type: t.CppType, label: str, value: Any) -> Any:
    return arguments.pack(type, [value], label)


def _any_overlap(given: Sequence[Any]) -> bool:
    arrays = [imported(x.detach() if is_tensor(x) else x) for x in given if x is not None]
    return any(itertools.starmap(_overlap, itertools.combinations(arrays, 2)))


def _overlap(a: Any, b: Any) -> bool:
    if isinstance(a, Array) and isinstance(b, Array):
        return overlaps(a, b)
    a, b = _borrowed_bytes(a), _borrowed_bytes(b)
    return isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.may_share_memory(a, b)


def _borrowed_bytes(array: Any) -> Any:
    """An Array over another library's host memory becomes a NumPy array of that memory."""
    if isinstance(array, Array) and is_foreign(array) and array.runtime.capabilities.host_memory:
        return host.bytes_at(address_of(array), arguments.span_of(array), array)
    return array


def _example(type: t.CppType) -> Any:
    if accessors.is_accessor(type):
        return accessors.example(type)
    if textures.is_handle(type):
        return textures.Texture(np.zeros((1, 1, 1, 4), np.float32), channels=4)
    if isinstance(type, t.PointerType):
        return np.zeros(1, as_dtype((*arguments.element_types(type), ir.U32)[0].name))
    if isinstance(type, t.ArrayType):
        return [_example(type.element) for _ in range(type.count)]
    if not isinstance(type, t.Record) or t.as_number(type):
        return 1
    if ir.REF in t.leaf_types(type) and not type.is_union:
        return [_example(member.type) for member in t.named_fields(type)]
    return np.zeros((), t.numpy_dtype(type))
