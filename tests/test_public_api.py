"""Compares the public API and the CLI's flags with a snapshot. `hatch run snapshot` renews it."""

import argparse
import functools
import importlib
import inspect
import re
from pathlib import Path

import treadle
from treadle.cli import build_parser

SNAPSHOT = Path(__file__).with_name("public_api.txt")
PACKAGES = sorted(
    f.parent.name for f in SNAPSHOT.parents[1].glob("packages/*/src/treadle/*/py.typed")
)
MODULES = ["treadle", *(f"treadle.{name}" for name in PACKAGES), "treadle.runtime.driver"]
BUILT_IN_INTERNALS = {"name", "members"}


class Text(str):
    __repr__ = str.__str__


def is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("treadle")


def signature(value):
    """Without annotations, whose text varies with Python's version."""
    try:
        found = inspect.signature(value)
    except (TypeError, ValueError):
        return ""
    parameters = [
        p.replace(annotation=p.empty, default=default_text(p))
        for p in found.parameters.values()
        if p.name != "self"
    ]
    return str(inspect.Signature(parameters))


def default_text(parameter):
    if parameter.default is parameter.empty:
        return parameter.empty
    return Text(re.sub(r" at 0x\w+", "", repr(parameter.default)))


def describe(path, value):
    if not inspect.isclass(value) or not is_ours(value):
        yield path + (signature(value) if inspect.isroutine(value) else "")
        if is_ours(type(value)) or (inspect.ismodule(value) and value.__name__ not in MODULES):
            names = getattr(value, "__all__", None) or set(dir(value)) - BUILT_IN_INTERNALS
            yield from (f"{path}.{name}" for name in sorted(names) if not name.startswith("_"))
        return
    ours = [base for base in value.__mro__ if is_ours(base)]
    constructed = any({"__init__", "__new__"} & vars(base).keys() for base in ours)
    yield f"class {path}{signature(value) if constructed else ''}"
    if issubclass(value, BaseException):
        yield f"{path} is a {', '.join(base.__name__ for base in value.__bases__)}"
    for name in sorted({name for base in ours for name in vars(base) if not name.startswith("_")}):
        member = getattr(value, name)
        callable_ = inspect.isroutine(member) and not isinstance(member, functools.cached_property)
        yield f"{path}.{name}{signature(member) if callable_ else ''}"


def describe_command(words, parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, command in sorted(action.choices.items()):
                yield from describe_command(f"{words} {name}", command)
        else:
            choices = f" {{{','.join(map(str, action.choices))}}}" if action.choices else ""
            yield f"$ {words} {', '.join(action.option_strings) or action.dest.upper()}{choices}"


def public_api():
    lines = []
    for path in MODULES:
        module = importlib.import_module(path)
        for name in sorted(module.__all__):
            value = getattr(module, name)
            if (
                module is not treadle
                and name in treadle.__all__
                and getattr(treadle, name) is value
            ):
                lines.append(f"{path}.{name}")
            else:
                lines += describe(f"{path}.{name}", value)
    return [*lines, *describe_command("treadle", build_parser())]


def test_public_api_matches_the_snapshot():
    expected = SNAPSHOT.read_text(encoding="utf-8").splitlines()
    assert public_api() == expected, "If the change is meant, run `hatch run snapshot`."


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join(public_api()) + "\n", encoding="utf-8")
