"""Build a CUDA program, as nvcc does. Its kernels run on Treadle's current device.

  treadle cc FILE... [-o PROGRAM]   compile and link .cu, .cpp, .c, object and archive files
  treadle cc -c FILE...             compile only; -dc also lets device code span files
  --sanitize                        check each launch for races too, on the CPU
  --unchecked                       check no bounds, as on a GPU
  -fmad=false                       fuse no multiply with an add

It takes nvcc's everyday flags: -I -D -U -L -l -O -g -std -Xcompiler -Xlinker -ccbin -rdc -x -M...
Those that choose or tune a GPU's code, such as -arch, are accepted and have no effect.
"""

from __future__ import annotations

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.prefix_chars = "\0"  # nvcc's flags do not follow argparse's rules
    parser.add_argument("words", nargs="*", metavar="FILE or FLAG")
    parser.set_defaults(show_help=parser.print_help)


def run(arguments: argparse.Namespace) -> int:
    if {"-h", "--help"} & {*arguments.words}:
        arguments.show_help()
        return 0
    from treadle.cudacpp.cc import build, flags

    return build.run(flags.parse(arguments.words))
