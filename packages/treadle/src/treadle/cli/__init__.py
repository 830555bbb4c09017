"""The `treadle` command.

A subcommand is an entry point in the group `treadle.commands`. It names a module with a docstring
(the first line is the summary), `add_arguments(parser)` and `run(arguments)`, which returns the
exit status or None. A TreadleError or OSError is shown without a traceback, and gives status 1.
"""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence
from typing import Any

import treadle
from treadle._lazy import require
from treadle.core import TreadleError
from treadle.core.entry_points import find_entry_points, load_entry_point

_OWN = {name: f"treadle.cli.{name}" for name in ("devices", "cache", "occupancy", "emit", "run")}
# Commands of optional parts, so that asking for one names the extra.
_OPTIONAL = {"cc": "cudacpp", "check": "cudacpp"}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    _escape_unencodable_output()
    try:
        arguments = build_parser(words[0] if words else None).parse_args(words)
        status: int | None = arguments._subcommand(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has left; keep Python's last flush quiet too
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (TreadleError, OSError) as error:
        print("\n".join([f"treadle: {error}", *getattr(error, "__notes__", ())]), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return status or 0


def _escape_unencodable_output() -> None:
    """A pipe on Windows has a small code page, and "surrogateescape", which raises beyond that."""
    if isinstance(out := sys.stdout, io.TextIOWrapper):
        is_narrow = not out.encoding.lower().startswith("utf")
        if out.errors == "strict" or (out.errors == "surrogateescape" and is_narrow):
            out.reconfigure(errors="backslashreplace")


def build_parser(chosen: str | None = None) -> argparse.ArgumentParser:
    """The parser for every command, or for the `chosen` one, so that no other is imported."""
    targets = _OWN | {
        name: target
        for name, target in sorted(find_entry_points("treadle.commands").items())
        if name not in _OWN
    }
    if chosen in targets:
        targets = {chosen: targets[chosen]}
    elif chosen in _OPTIONAL:
        require(_OPTIONAL[chosen], f"`treadle {chosen}`")
    parser = argparse.ArgumentParser(
        prog="treadle",
        description="Write a GPU kernel once; run it on any GPU, or at vector speed on the CPU.",
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version and exit")
    parser.set_defaults(_subcommand=lambda _: parser.print_help())
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, target in targets.items():
        try:
            module: Any = load_entry_point(target)
            add_arguments, run = module.add_arguments, module.run
        except Exception as error:
            problem = f"cannot be loaded from {target}: {type(error).__name__}: {error}"
            if name == chosen:
                raise TreadleError(f"`treadle {name}` {problem}. Reinstall its package.") from error
            commands.add_parser(name, help=problem.replace("%", "%%"))
            continue
        text = (module.__doc__ or "").strip()
        command = commands.add_parser(
            name,
            help=text.partition("\n")[0].replace("%", "%%"),
            description=text,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        add_arguments(command)
        command.set_defaults(_subcommand=run)
    return parser


class _ShowVersion(argparse.Action):
    """Looks the version up only when asked, since that is slow."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        print(f"treadle {treadle.__version__}")
        parser.exit()
