"""Checks a GPU. The steps that test run side by side; those that time come after, one by one."""

import argparse
import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import treadle as td

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
STEP_SECONDS = 450
GRACE_SECONDS = 25  # pytest-xdist gives a hung worker 10 before it prints the failures
MOST_WORKERS = 16  # each has a context, which takes GPU memory
_SHARED = ("driver", "blas_kernels", "xp_kernels", "backward_kernels", "tile_kernels")
_CHECKS = {
    "cuda": (*_SHARED, "fragments", "cupy", "sharing", "fast_code", "vendor_blas", "nccl", "cuda"),
    "rocm": (*_SHARED, "cupy", "sharing", "fast_code", "vendor_blas", "nccl", "rocm"),
    "metal": (*_SHARED, "fragments", "metal"),
}
_PORTABLE = ("webgpu", "opencl")
_CPU_ONLY = "packages/blas/tests/test_narrower_vectors.py"
_SETTINGS = (
    "DEVICE",
    *(f"{part}_TEST_DEVICES" for part in ("BLAS", "XP", "GRAD", "NUMBA", "TRITON")),
)

interrupted = threading.Event()


class Step(NamedTuple):
    device: td.Device | None
    arguments: list[str]
    is_timed: bool = False


def checks(backend):
    return [str(HERE / f"check_{name}.py") for name in ("conformance", *_CHECKS[backend])]


def portable_device(backend, chosen):
    """The one with that number, which may be a software one. By default, its first GPU, if any."""
    if chosen is not None:
        return td.device(f"{backend}:{chosen}")
    gpus = (each for each in td.devices() if each.kind in ("discrete", "integrated"))
    return next((each for each in gpus if each.backend == backend), None)


def steps_for(device, webgpu, opencl):
    conformance, *driver = checks(device.backend)
    portable = [each for each in (webgpu, opencl) if each]
    both = [f"--{each.backend}={each.id}" for each in portable]
    both += ["--backends", *(each.backend for each in portable)]  # so no software device is timed
    return {
        "conformance": Step(device, [conformance]),
        "driver": Step(device, driver),
        "blas": Step(device, ["packages/blas/tests", f"--ignore={_CPU_ONLY}"]),
        "xp": Step(device, ["packages/xp/tests"]),
        "grad": Step(device, ["packages/grad/tests"]),
        "numba": Step(device, ["packages/numba/tests"]),
        "triton": Step(device, ["packages/triton/tests"]),
        "webgpu": Step(webgpu, [conformance, str(HERE / "check_blas_kernels.py")]),
        "opencl": Step(opencl, [conformance, str(HERE / "check_blas_kernels.py")]),
        "benchmarks": Step(device, ["benchmarks/gpu.py", f"--device={device}"], True),
        "portable-benchmarks": Step(webgpu or opencl, ["benchmarks/backends.py", *both], True),
    }


def arguments_of(step, log, workers, options):
    if step.is_timed:
        arguments = [*step.arguments, f"--json={log.with_suffix('.json')}"]
        arguments += ["--quick"] * options.quick + ["--only", *options.only] * bool(options.only)
        return arguments + [f"--rounds={options.rounds}"] * bool(options.rounds)
    arguments = ["-m", "pytest", "-q", "--tb=short", f"-n{workers}", "--dist=worksteal"]
    arguments += ["-p", "no:cacheprovider", *step.arguments]
    return arguments + ["-k", " or ".join(options.only)] * bool(options.only)


def stop(process):
    """Ends a step and all that it started, since a worker that lives on would hold the GPU."""
    if sys.platform == "win32":
        subprocess.call(["taskkill", "/F", "/T", "/PID", str(process.pid)])
    else:
        gone = ProcessLookupError, PermissionError  # the second on macOS, if only zombies are left
        with suppress(*gone, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGINT)  # as Ctrl-C, after which pytest says what failed
            process.wait(GRACE_SECONDS)
        with suppress(*gone):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def outcome(step, status, log):
    """Whether a step that ended by itself failed, and what the report says of it."""
    text = log.read_text(errors="replace").strip()
    if status == 2 and step.is_timed and "--only matches none" in text:
        return False, "skipped: --only matches no row"
    if status == 5 and not step.is_timed:
        return False, "skipped: no test was selected"
    details = text.rpartition("\n")[2]
    if step.is_timed and (file := log.with_suffix(".json")).exists():
        rows = json.loads(file.read_text())["rows"]
        details = f"{sum(bool(row['speedup']) for row in rows)} of {len(rows)} rows were compared"
    return bool(status), f"{'FAILED' if status else 'passed'}: {details}"


def run(name, step, workers, options):
    """Runs a step into its log. Returns whether it failed, and its row of the report."""
    if step.device is None:
        return False, f"| {name} | none | skipped: no such GPU is listed | |"
    if interrupted.is_set():
        return True, f"| {name} | {step.device} | NOT RUN: interrupted | |"
    log, start = options.report / f"{name}.log", time.monotonic()
    log.with_suffix(".json").unlink(missing_ok=True)  # an earlier run's
    settings = {f"TREADLE_{key}": str(step.device) for key in _SETTINGS} | {"PYTHONUNBUFFERED": "1"}
    with log.open("w") as file:
        process = subprocess.Popen(
            [sys.executable, *arguments_of(step, log, workers, options)],
            cwd=ROOT,
            env=os.environ | settings,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    while process.poll() is None and time.monotonic() - start < options.seconds:
        if interrupted.is_set():
            break
        time.sleep(0.05)
    if process.returncode is None:
        cause = "by an interrupt" if interrupted.is_set() else "at the time limit"
        stop(process)
        failed, result = True, f"STOPPED {cause}"
        if not step.is_timed:
            result += ": " + log.read_text(errors="replace").strip().rpartition("\n")[2]
    else:
        failed, result = outcome(step, process.returncode, log)
    row = f"| {name} | {step.device} | {result} | {time.monotonic() - start:.0f} |"
    print(row, flush=True)
    return failed, row


def usable_cores():
    """A container's os.cpu_count() is its host's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_all(steps, heading, options):
    """Returns whether any failed. The report is rewritten as each ends, to outlast a kill."""
    results = {
        name: (True, f"| {name} | {step.device or 'none'} | NOT FINISHED | |")
        for name, step in steps.items()
    }

    def write_report():
        table = ["| Step | Device | Result | Seconds |", "|---|---|---|---|"]
        text = "\n".join([heading, "", *table, *(row for _, row in results.values()), ""])
        (options.report / "report.md").write_text(text, encoding="utf-8")

    write_report()
    tests = {name: step for name, step in steps.items() if not step.is_timed}
    cores = min(usable_cores(), MOST_WORKERS)
    at_once = max(1, min(sum(bool(step.device) for step in tests.values()), cores // 2))
    with ThreadPoolExecutor(at_once) as pool:
        workers = td.ceil_div(cores, at_once)
        names = {pool.submit(run, name, tests[name], workers, options): name for name in tests}
        for future in as_completed(names):
            results[names[future]] = future.result()
            write_report()
    for name, step in steps.items():
        if step.is_timed:
            results[name] = run(name, step, 1, options)
            write_report()
    return any(failed for failed, _ in results.values())


def describe(device, others):
    x = td.full((64, 64), 1, td.float16, device)
    td.blas.matmul(x, x)
    lines = [
        f"- {each}: {each.name}, {each.kind}, driver {each.driver_version}."
        for each in dict.fromkeys(filter(None, (device, *others)))
    ]
    lines[0] += f" Products ran through the provider {td.blas.last_provider()}."
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", nargs="?", help="such as cuda:1 (default: the first GPU)")
    parser.add_argument("--steps", nargs="+", metavar="STEP", help="default: all")
    parser.add_argument("--only", nargs="+", default=[], metavar="WORD", help="of tests and rows")
    parser.add_argument("--quick", action="store_true", help="benchmarks at tiny sizes")
    parser.add_argument("--rounds", type=int, help="of each benchmark")
    parser.add_argument("--seconds", type=int, default=STEP_SECONDS, help="the limit of a step")
    parser.add_argument("--report", type=Path, default="gpu-report", metavar="FOLDER")
    for backend in _PORTABLE:
        parser.add_argument(f"--{backend}", type=int, metavar="ID", help="default: its first GPU")
    options = parser.parse_args()
    try:
        found = [td.device(options.device)] if options.device else td.devices()
        portable = [portable_device(backend, getattr(options, backend)) for backend in _PORTABLE]
    except td.DeviceNotFoundError as error:
        parser.error(str(error))
    device = next((each for each in found if each.backend in _CHECKS), None)
    if device is None:
        parser.error("that needs a cuda, rocm or metal device. `treadle devices` says why not.")
    known = steps_for(device, *portable)
    if set(options.steps or ()) - set(known):
        parser.error(f"the steps are {', '.join(known)}")
    steps = {name: known[name] for name in options.steps or known}
    options.report = options.report.resolve()
    options.report.mkdir(parents=True, exist_ok=True)
    heading = describe(device, (step.device for step in steps.values()))
    print(heading, flush=True)
    # The steps have process groups of their own, which the terminal's signals do not reach.
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: interrupted.set())
    failed = run_all(steps, heading, options)
    print(f"The report and each step's log are in {options.report}")
    return failed


if __name__ == "__main__":
    sys.exit(main())
