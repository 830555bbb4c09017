"""GPU kernels on the CPU, bounds checks on, beside the same jobs as ISPC and Numba loops."""

import itertools
import os
from functools import partial

import harness
from harness import Case, Goal, Row
from native_peers import ispc_jobs
from native_workloads import NATIVE_WORKLOADS
from workloads import treadle_case

import treadle as td
from treadle_cpu.machine import thread_count

SETTINGS = {"one thread": 1, "all threads": thread_count()}
FAST_MATH = "matvec by rows", "standardise rows"  # also timed with it, outside the means


def ours(make, threads, fast_math=False):
    os.environ["TREADLE_NUM_THREADS"] = str(threads)
    workload = make()
    return treadle_case(workload, kernel=td.kernel(fast_math=fast_math)(workload.function))


def peer(bind, make, threads):
    """The peers get Treadle's memory, so that alignment and huge pages favour no side."""
    os.environ |= dict.fromkeys(("NUMBA_NUM_THREADS", "OMP_NUM_THREADS"), str(threads))
    workload = make()
    arrays = [td.asarray(array, "cpu").numpy(copy=False) for array in workload.args]
    run = bind(workload.name.removesuffix("_by_warps"), arrays, threads=threads)
    return Case(run, partial(workload.check, *arrays))


def numba_job(name, arrays, threads):
    try:
        from native_peers import numba_jobs
    except ImportError as error:
        raise harness.Unavailable(error) from None
    return partial(numba_jobs.compiled(name, threads > 1), *arrays)


def rows(options):
    peers = {"Numba": numba_job}
    for target in ispc_jobs.targets():
        peers[f"ISPC {target}"] = partial(ispc_jobs.bound, target=target)
    peers = {label: partial(peer, bind) for label, bind in peers.items()}
    listed = [(name, False) for name in NATIVE_WORKLOADS] + [(name, True) for name in FAST_MATH]
    for (setting, threads), (name, fast_math) in itertools.product(SETTINGS.items(), listed):
        make = partial(NATIVE_WORKLOADS[name], options.quick)
        sides = {"treadle": partial(ours, fast_math=fast_math)} | peers
        # A label has its own process, whose threads are counted once.
        cases = {f"{side}, {setting}": partial(case, make, threads) for side, case in sides.items()}
        title = f"{name}{' with fast_math' * fast_math}, {setting}"
        yield Row(title, cases, at_least=None if fast_math else 0.6)


def summary(results):
    for setting in SETTINGS:
        names = [f"{name}, {setting}" for name in NATIVE_WORKLOADS]
        if mean := harness.geometric_mean(results, names):
            yield Goal(f"Geometric mean on {setting}", mean, at_least=1)
            yield Goal(f"Worst row on {setting}", min(results[n].speedup for n in names), 0.6)


if __name__ == "__main__":
    harness.main(rows, summary)
