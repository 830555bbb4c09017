"""Treadle's CPU back end, bounds checks on, beside Intel's OpenCL CPU runtime (or else PoCL)."""

import os
import resource
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import harness
import numpy as np
from extra_workloads import EXTRA_WORKLOADS
from harness import Case, Goal, Probe, Row
from opencl_peer import INDEX_TYPES, PEER, PEER_PLATFORM, opencl_case, peer_device, peer_environment
from value_workloads import value_rows
from workloads import WORKLOADS, Workload, make_saxpy, saxpy, treadle_case, uniform, zeros

import treadle as td


def workload_row(name, make, at_least=None):
    sides = {"treadle": lambda: treadle_case(make())}
    for index_type in INDEX_TYPES:
        sides[f"{PEER} {index_type}"] = lambda t=index_type: opencl_case(make(), peer_device(), t)
    return Row(name, sides, at_least)


def tiny_workload():
    args = (2.5, uniform(256), uniform(256, seed=1), zeros(256), 256)
    return Workload(saxpy, (1,), (256,), args, make_saxpy(quick=True).check)


def launch_rows():
    def on_numpy_arrays():
        os.environ["TREADLE_DEVICE"] = "cpu"
        workload = tiny_workload()
        kernel, args = td.kernel(workload.function), workload.args
        return Case(lambda: kernel[1, 256](*args), lambda: workload.check(*args))

    def peer_with_arguments():
        return opencl_case(tiny_workload(), peer_device(), rebind=True)

    resident = workload_row("launch + wait", tiny_workload, at_least=2)
    # In the first row only Treadle is passed its arguments at each launch; in the second, both are.
    rebinding = {"treadle": resident.sides["treadle"], f"{PEER} int": peer_with_arguments}
    return [
        resident,
        Row("launch + wait, peer rebinds", rebinding),
        Row("launch + wait, NumPy arrays", resident.sides | {"treadle": on_numpy_arrays}),
    ]


def first_result_case(side, cold):
    """Both sides start with compiled bytecode, and each sees only its own CPU device."""
    if side != "treadle":
        peer_device()  # says why, if there is none
    scratch = tempfile.TemporaryDirectory()
    environment = os.environ | peer_environment()
    environment |= {"PYTHONPYCACHEPREFIX": f"{scratch.name}/bytecode", "TREADLE_DEVICE": "cpu"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, Path(__file__).with_name("first_result.py"), side]
    verdicts = []

    def run():
        folder = tempfile.mkdtemp(dir=scratch.name) if cold else f"{scratch.name}/warm"
        caches = {"TREADLE_CACHE_DIR": folder, "XDG_CACHE_HOME": folder}
        done = subprocess.run(command, env=environment | caches, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        seconds, verdict = done.stdout.split()
        verdicts.append(verdict)
        return float(seconds)

    return Case(run, lambda: verdicts == ["right"], self_timed=True)


def memory_growth(quick):
    """The rise of the peak resident set, in MiB, from a grid of 256 blocks to a huge one."""

    @td.kernel
    def count_blocks(count):
        s = td.shared(64, td.int32)
        s[td.thread_idx.x] = 1
        td.sync_threads()
        if td.thread_idx.x == 0:
            td.atomic.add(count, 0, s[63])

    peaks = []
    for blocks in (256, 256, 2**12 if quick else 2**23):
        count = td.zeros(1, np.int32, device="cpu")
        count_blocks[blocks, 64](count)
        assert count.item() == blocks
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    return (peaks[2] - peaks[1]) / (2**20 if sys.platform == "darwin" else 2**10)


def rows(options):
    for name, make in WORKLOADS.items():
        yield workload_row(name, partial(make, options.quick), at_least=0.85)
    for name, make in EXTRA_WORKLOADS.items() if options.extra or options.only else ():
        yield workload_row(name, partial(make, options.quick))
    yield from value_rows(options.quick)
    yield from launch_rows()
    for cache, cold in (("cold", True), ("warm", False)):
        sides = {
            "treadle": partial(first_result_case, "treadle", cold),
            f"{PEER} int": partial(first_result_case, PEER_PLATFORM, cold),
        }
        yield Row(f"first result, {cache} cache", sides, at_least=1)
    yield Probe("memory growth with the grid", partial(memory_growth, options.quick), "MiB", 1)


def summary(results):
    for name, names, at_least in (
        ("the seven", WORKLOADS, 1.3),
        ("those without the histogram", WORKLOADS.keys() - {"histogram"}, 1.2),
        ("the extra workloads", EXTRA_WORKLOADS, None),
    ):
        if mean := harness.geometric_mean(results, names):
            yield Goal(f"Geometric mean of {name}, over {PEER}", mean, at_least)


def add_arguments(parser):
    parser.add_argument("--extra", action="store_true", help="add stencils, a scan, n-body, ...")


if __name__ == "__main__":
    harness.main(rows, summary, add_arguments)
