"""An operator's backward. It is an operator too, so that a compiler need not look inside."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils import _pytree as pytree
from treadle.core import ArgumentError, UnsupportedError
from treadle.runtime.internal import taping
from treadle.torch.launches import AutogradLaunches


def without_autocast(fn: Callable[..., Any]) -> Callable[..., Any]:
    """So that it does the same when the backward pass runs it again."""

    @functools.wraps(fn)
    def plain(*args: Any, **named: Any) -> Any:
        with torch._C._DisableAutocast():
            return fn(*args, **named)

    return plain


def custom_op(name: str, fn: Callable[..., Any], schema: str) -> Any:
    """Launches cannot be captured, so the tag keeps `torch.compile`'s CUDA graphs off them."""
    tag = getattr(torch.Tag, "cudagraph_unsafe", None)  # older releases lack it
    options = {} if tag is None else {"tags": (tag,)}
    plain = without_autocast(fn)
    return torch.library.custom_op(name, plain, mutates_args=(), schema=schema, **options)


def _tensors_in(values: Any) -> list[Any]:
    return [leaf for leaf in pytree.tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def _with_tensors(values: Any, tensors: Sequence[Any], is_place: Callable[[Any], bool]) -> Any:
    remaining = iter(tensors)
    return pytree.tree_map(lambda leaf: next(remaining) if is_place(leaf) else leaf, values)


def register_backward(
    operator: Any, name: str, schema: str, fn: Callable[..., Any], given: Callable[..., Any] | None
) -> None:
    def compute(gradients: list[Any], wanted: list[bool], *args: Any, **named: Any) -> list[Any]:
        tensors = _tensors_in(args)
        if given is None:
            found = _derived(fn, gradients, wanted, args, named)
        else:
            found = _checked(fn.__name__, given(*_whole(fn, args), *gradients, **named), tensors)
        # An operator's results are new, and laid out as its fake's are.
        results = shapes(gradients, wanted, *args)
        chosen = (each for each, is_wanted in zip(found, wanted, strict=True) if is_wanted)
        return [
            result.zero_() if each is None else result.copy_(each)
            for result, each in zip(results, chosen, strict=True)
        ]

    def shapes(gradients: list[Any], wanted: list[bool], *args: Any, **named: Any) -> list[Any]:
        pairs = zip(_tensors_in(args), wanted, strict=True)
        return [tensor.new_empty(tensor.shape) for tensor, is_wanted in pairs if is_wanted]

    parameters = schema[1 : schema.rindex(") ->")]
    own = f"(Tensor[] gradients_, bool[] wanted_{', ' * bool(parameters)}{parameters}) -> Tensor[]"
    backward = custom_op(f"{name}_backward", compute, own)
    backward.register_fake(shapes)

    def set_up(ctx: Any, inputs: Any, output: Any, keyword_only_inputs: Any = None) -> None:
        tensors = _tensors_in(inputs)
        ctx.save_for_backward(*tensors)
        ctx.others = _with_tensors(inputs, [...] * len(tensors), torch.is_tensor)
        ctx.named, ctx.wanted = keyword_only_inputs or {}, [each.requires_grad for each in tensors]

    def run(ctx: Any, *gradients: Any) -> Any:
        args = _with_tensors(ctx.others, ctx.saved_tensors, lambda leaf: leaf is ...)
        found = iter(backward(_tensors_in(gradients), ctx.wanted, *args, **ctx.named))
        each = iter([next(found) if is_wanted else None for is_wanted in ctx.wanted])
        # A list of numbers is one argument, and a list of tensors has a gradient for each.
        return tuple(
            pytree.tree_map(lambda leaf: next(each) if leaf is ... else None, arg)
            if any(leaf is ... for leaf in pytree.tree_leaves(arg))
            else None
            for arg in ctx.others[: len(ctx.needs_input_grad)]  # which leaves out defaults
        )

    operator.register_autograd(run, setup_context=set_up)


def _whole(fn: Callable[..., Any], args: tuple[Any, ...]) -> tuple[Any, ...]:
    """With the trailing defaults, which PyTorch leaves out."""
    missing = fn.__code__.co_argcount - len(args)
    return (*args, *(fn.__defaults__ or ())[-missing:]) if missing > 0 else args


def _checked(name: str, result: Any, tensors: list[Any]) -> list[Any]:
    found = pytree.tree_leaves(result)
    shapes = [getattr(each, "shape", None) for each in found]
    fits = (g is None or s == t.shape for g, s, t in zip(found, shapes, tensors, strict=False))
    if len(found) != len(tensors) or not all(fits):
        raise ArgumentError(
            f"The backward of {name} gave the shapes {[s and tuple(s) for s in shapes]}, but must "
            f"give a gradient or None for each of {[tuple(t.shape) for t in tensors]}."
        )
    return list(found)


@contextmanager
def _with_autograd() -> Iterator[None]:
    """An operator's own code runs with autograd shut out."""
    keys, allow = torch._C.DispatchKey, torch._C._SetExcludeDispatchKeyGuard
    with (
        allow(keys.AutogradFunctionality, False),
        allow(keys.ADInplaceOrView, False),
        torch.enable_grad(),
    ):
        yield


def _derived(
    fn: Callable[..., Any],
    gradients: list[Any],
    wanted: list[bool],
    args: tuple[Any, ...],
    named: dict[str, Any],
) -> list[Any]:
    """Runs the function again, with its launches as steps of PyTorch's own autograd."""
    with _with_autograd():
        pairs = zip(_tensors_in(args), wanted, strict=True)
        tensors = [tensor.detach().requires_grad_(is_wanted) for tensor, is_wanted in pairs]
        with taping(AutogradLaunches()):
            outputs = _tensors_in(fn(*_with_tensors(args, tensors, torch.is_tensor), **named))
        floats = [each for each in outputs if each.is_floating_point() or each.is_complex()]
        seeds = (
            gradients
            if len(gradients) == len(floats)
            else [g for g, y in zip(gradients, outputs, strict=True) if any(y is f for f in floats)]
        )
        varying = [(y, seed) for y, seed in zip(floats, seeds, strict=True) if y.requires_grad]
        if not varying:
            raise UnsupportedError(
                f"No result of {fn.__name__} depends on an argument that needs a gradient. Pass "
                "the tensors themselves to the kernels, or give td.torch.op a backward."
            )
        inputs = [tensor for tensor in tensors if tensor.requires_grad]
        results, seeds = map(list, zip(*varying, strict=True))
        found = iter(torch.autograd.grad(results, inputs, seeds, allow_unused=True))
    return [next(found) if is_wanted else None for is_wanted in wanted]
