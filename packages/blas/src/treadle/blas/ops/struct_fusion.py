"""Fused functions that take or give more than single real numbers."""

from __future__ import annotations

import math
from collections import namedtuple
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from treadle.compiler import Const, Func, global_idx, structs
from treadle.compiler.frontend import PythonSource
from treadle.compiler.frontend.lowering import lower_pointwise
from treadle.compiler.frontend.pointwise import Output, Outputs
from treadle.compiler.language import pointwise
from treadle.compiler.source import Parameter
from treadle.core import ArgumentError, ceil_div
from treadle.core.dtypes import array_dtype
from treadle.runtime import Array, Kernel, current_stream
from treadle.runtime.extend import overlaps, temporary
from treadle.runtime.internal import imported, note_write, operands, signature_of

_THREADS = 256
_HALVES = ("float16", "bfloat16")


def _apply(arguments: Any, function: Const, outs: Any, shape: Any, size: Any) -> None:
    rest = global_idx.x
    if rest < size:
        index: Any = ()
        for extent in shape[:0:-1]:
            index, rest = (rest % extent, *index), rest // extent
        index = rest, *index
        results = pointwise.outputs(function(*pointwise.elements(arguments, index)))
        for out, result in zip(outs, results, strict=True):
            out[index] = result


class StructFusion:
    """Each array among the arguments and their fields is broadcast, and each result fills one."""

    def __init__(self, function: Func, parameters: Sequence[Parameter]) -> None:
        self.function, self.name = function, function.fn.__name__
        # As the fields of one struct, the arguments keep their names, and those that are Const.
        self.arguments: Any = _struct_for(parameters)
        source = PythonSource(_apply)
        source.name = self.name
        self.kernel = Kernel(source)
        self.outputs: dict[Hashable, tuple[Output | Outputs, Callable[[], object]]] = {}

    def __call__(self, args: Sequence[Any], out: Any, out_dtype: Any) -> Any:
        given, found = self.arguments(*args), list[Any]()
        _with_arrays(given, found.append)
        if not found:
            raise ArgumentError(f"{self.name} needs arrays, but was given none.")
        given_outs = [] if out is None else _leaves(out)
        # An out that is on a device says where host operands go.
        arrays = operands(*found, *(o for o in given_outs if isinstance(o, Array)))[: len(found)]
        try:
            shape = np.broadcast_shapes(*(array.shape for array in arrays))
        except ValueError:
            shapes = ", ".join(str(array.shape) for array in arrays)
            raise ArgumentError(f"{self.name}: the shapes {shapes} do not broadcast.") from None
        tree = self.outputs_for(given, arrays)
        outputs = list(_outputs_in(tree))
        targets = [None] * len(outputs) if out is None else self.targets(given_outs, outputs, shape)
        results = [
            self.result(output, target, shape, arrays, out_dtype)
            for output, target in zip(outputs, targets, strict=True)
        ]
        self.launch(given, arrays, results, shape)
        for at, target in enumerate(targets):
            if isinstance(target, Array) and target is not results[at]:
                target.copy_from(results[at])
                results[at] = target
            elif isinstance(target, np.ndarray):
                target[...] = results[at].numpy()
        if any(type(each) is not Array for each in (*found, *given_outs)):
            current_stream(arrays[0].runtime).record().wait()  # it may be using the caller's memory
        return _shaped_as(tree, iter(results))

    def outputs_for(self, given: Any, arrays: Sequence[Array]) -> Output | Outputs:
        samples = (_sample(array) for array in arrays)
        signature, key = signature_of(
            self.kernel, _with_arrays(given, lambda _: next(samples)), None, (), (), 0
        )
        if key not in self.outputs or self.outputs[key][1]():
            self.outputs[key] = lower_pointwise(self.function, signature)
        return self.outputs[key][0]

    def targets(self, given: list[Any], outputs: list[Output], shape: tuple[int, ...]) -> list[Any]:
        if len(given) != len(outputs):
            raise ArgumentError(
                f"{self.name} has {len(outputs)} results, but out has {len(given)} arrays."
            )
        targets = list(map(imported, given))
        for target, output in zip(targets, outputs, strict=True):
            is_writable = isinstance(target, np.ndarray) and target.flags.writeable
            if not (is_writable or (isinstance(target, Array) and target.writable)):
                raise ArgumentError(f"{self.name}: out must hold writable arrays.")
            if target.shape != (wanted := shape + output.shape):
                raise ArgumentError(
                    f"{self.name}: out has shape {target.shape}, but the result has {wanted}."
                )
        for each in given:
            note_write(each)
        return targets

    def result(
        self,
        output: Output,
        target: Any,
        shape: tuple[int, ...],
        arrays: Sequence[Array],
        asked: Any,
    ) -> Array:
        """The array that the kernel writes: the target itself, if nothing stands in the way."""
        dtype, runtime = output.dtype, arrays[0].runtime
        floats = {a.dtype.name for a in arrays if a.dtype.kind not in "biu"}
        if dtype == np.float32 and len(floats) == 1 and floats.issubset(_HALVES):
            dtype = array_dtype(floats.pop())
        dtype = dtype if asked is None else array_dtype(asked)
        if target is not None and asked is not None and target.dtype != dtype:
            raise ArgumentError(
                f"{self.name}: out is {target.dtype}, but out_dtype is {dtype}. "
                "Pass only one of them."
            )
        if isinstance(target, Array) and not any(overlaps(target, array) for array in arrays):
            return target
        return temporary(runtime, shape + output.shape, dtype if target is None else target.dtype)

    def launch(
        self, given: Any, arrays: Sequence[Array], results: Sequence[Array], shape: tuple[int, ...]
    ) -> None:
        size, views = math.prod(shape), [array.broadcast_to(shape) for array in arrays]
        if all(array.is_contiguous for array in (*views, *results)):
            views = [view.reshape(size) for view in views]
            results = [result.reshape(size, *result.shape[len(shape) :]) for result in results]
            shape = (size,)
        remaining = iter(views)
        arguments = _with_arrays(given, lambda _: next(remaining))
        self.kernel[ceil_div(size, _THREADS), _THREADS](
            arguments, self.function, tuple(results), shape, size
        )


def _struct_for(parameters: Sequence[Parameter]) -> Any:
    make: Any = namedtuple
    model = make("arguments", [parameter.name for parameter in parameters], rename=True)
    fields = zip(model._fields, parameters, strict=True)
    model.__annotations__ = {name: Const for name, parameter in fields if parameter.is_const}
    return model


def _sample(array: Array) -> np.ndarray[Any, Any]:
    return np.empty(1, array.dtype)


def _with_arrays(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy, with `change` of each array that is no constant."""
    if isinstance(value, complex | np.generic):
        return value
    if not structs.is_struct(value):
        return change(value) if isinstance(value, list) or hasattr(value, "shape") else value
    names, fields = structs.fields_of(value)
    fixed = structs.const_fields(type(value))
    return structs.made(
        type(value),
        [
            f if names and names[at] in fixed else _with_arrays(f, change)
            for at, f in enumerate(fields)
        ],
    )


def _leaves(out: Any) -> list[Any]:
    if not (structs.is_struct(out) or isinstance(out, list)):
        return [out]
    fields = out if isinstance(out, list) else structs.fields_of(out)[1]
    return [leaf for field in fields for leaf in _leaves(field)]


def _outputs_in(tree: Output | Outputs) -> Iterator[Output]:
    if isinstance(tree, Output):
        yield tree
    else:
        for field in tree.fields:
            yield from _outputs_in(field)


def _shaped_as(tree: Output | Outputs, arrays: Iterator[Array]) -> Any:
    if isinstance(tree, Output):
        return next(arrays)
    return structs.made(tree.model, [_shaped_as(field, arrays) for field in tree.fields])
