"""Times two or more implementations side by side. Every benchmark here runs through `main`.

Timings drift by the minute, so only ratios are reported: the sides take turns, round after round,
and a row's speed-up is the median of its rounds' ratios. Each side has a process of its own, and
a pause before each turn lets the last side's spinning workers go to sleep.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import platform
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

PAUSE_SECONDS = 0.2
TURN_SECONDS = 0.3
MIN_CALLS = 3


class Unavailable(Exception):
    """Raised by a side's set-up when it cannot run on this machine. The reason is printed."""


class Case(NamedTuple):
    """`run` launches and waits. `check` follows its first call, and raises on a wrong result.

    A `self_timed` run returns its own seconds, and is called once a turn.
    """

    run: Callable[[], Any]
    check: Callable[[], object]
    self_timed: bool = False


class Row(NamedTuple):
    """`sides` maps labels to set-up functions. The first is compared with the fastest other.

    A set-up runs in its label's process, so import that side's libraries inside it.
    """

    name: str
    sides: dict[str, Callable[[], Case]]
    at_least: float | None = None  # the speed-up aimed for


class Probe(NamedTuple):
    """A figure that is not a time, measured once in a new process."""

    name: str
    measure: Callable[[], float]
    unit: str
    at_most: float | None = None


class Goal(NamedTuple):
    """A figure, and the bound that it should keep to."""

    name: str
    value: float
    at_least: float | None = None
    at_most: float | None = None
    unit: str = "x"

    def __str__(self) -> str:
        text = f"{self.value:.2f}{self.unit}"
        if self.at_least is not None:
            text += f" (goal >= {self.at_least:g}: {_verdict(self.value >= self.at_least)})"
        if self.at_most is not None:
            text += f" (goal <= {self.at_most:g}: {_verdict(self.value <= self.at_most)})"
        return text


@dataclass
class Result:
    """One row. `seconds` has each side's time in each round; `speedup` is over `peer`."""

    name: str
    seconds: dict[str, list[float]] = field(default_factory=dict)
    peer: str | None = None
    speedup: float | None = None
    value: float | None = None  # a probe's
    skipped: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)


Rows = Callable[[argparse.Namespace], Iterable[Row | Probe]]
Summary = Callable[[dict[str, Result]], Iterable[Goal]]


def main(
    rows: Rows,
    summary: Summary | None = None,
    add_arguments: Callable[[argparse.ArgumentParser], object] | None = None,
) -> None:
    """Runs a benchmark. Exits with 1 if a side failed; a missed goal is only printed.

    `rows` is called again in each side's process, so it must be a module's function, quick, and
    the same each time. It gets the options, of which `quick` asks for tiny sizes.
    """
    options = _parse(rows, add_arguments)
    print(describe_machine() + ("\nQuick run: the times mean nothing." if options.quick else ""))
    results: dict[str, Result] = {}
    goals: list[Goal] = []
    workers = _Workers()
    try:
        for row in _selected(rows, options):
            if isinstance(row, Row):
                result = _compare(row, rows, options, workers)
                _print_result(result, row.at_least)
            else:
                result, figure = _probe(row, rows, options, workers)
                goals += figure
                _print_result(result, None, "".join(map(str, figure)))
            results[row.name] = result
    finally:
        workers.close()
    for goal in summary(results) if summary else ():
        print(f"{goal.name}: {goal}")
        goals.append(goal)
    if options.json:
        write_report(options, results.values(), goals)
    sys.exit(any(result.failed for result in results.values()))


def write_report(
    options: argparse.Namespace, results: Iterable[Result], goals: Iterable[Goal]
) -> None:
    report = {
        "format": 1,
        "machine": describe_machine(),
        "quick": options.quick,
        "rows": [asdict(result) for result in results],
        "goals": [goal._asdict() for goal in goals],
    }
    options.json.write_text(json.dumps(report, indent=1) + "\n")


def geometric_mean(results: dict[str, Result], names: Iterable[str]) -> float | None:
    """Of these rows' speed-ups, or None unless every one of them was measured."""
    speedups = [results[name].speedup if name in results else None for name in names]
    known = [speedup for speedup in speedups if speedup is not None]
    return statistics.geometric_mean(known) if known and known == speedups else None


def describe_machine() -> str:
    name = platform.processor() or platform.machine()
    if (cpuinfo := Path("/proc/cpuinfo")).exists():
        models = [line for line in cpuinfo.read_text().splitlines() if "model name" in line]
        name = models[0].partition(":")[2].strip() if models else name
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"{name}, {cores} cores, {platform.system()}, Python {platform.python_version()}"


def _parse(
    rows: Rows, add_arguments: Callable[[argparse.ArgumentParser], object] | None
) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=sys.modules[rows.__module__].__doc__)
    parser.add_argument("--only", nargs="+", metavar="TEXT", help="rows whose name has any TEXT")
    parser.add_argument("--rounds", type=int, help="turns for each side (default: 5)")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it runs")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    if add_arguments:
        add_arguments(parser)
    options = parser.parse_args()
    if options.rounds is None:
        options.rounds = 1 if options.quick else 5
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"--json: there is no folder {options.json.parent}")
    if not _selected(rows, options):
        parser.error(f"--only matches none of: {', '.join(row.name for row in rows(options))}")
    return options


def _selected(rows: Rows, options: argparse.Namespace) -> list[Row | Probe]:
    wanted = options.only or [""]
    return [row for row in rows(options) if any(text in row.name for text in wanted)]


class _Workers:
    """One process for each label."""

    def __init__(self) -> None:
        self._pools: dict[str, ProcessPoolExecutor] = {}

    def call(self, result: Result, label: str, function: Callable[..., Any], *args: Any) -> Any:
        """What `function` returns in that process, or None after noting in `result` why not."""
        if label not in self._pools:
            self._pools[label] = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            return self._pools[label].submit(_guarded, function, *args).result()
        except Unavailable as reason:
            result.skipped[label] = str(reason)
        except Exception as error:
            print(error.__cause__ or error, file=sys.stderr)  # the worker's traceback
            result.failed[label] = " ".join(str(error).split())[:200]
            if isinstance(error, BrokenProcessPool):
                del self._pools[label]
        result.seconds.pop(label, None)
        return None

    def close(self, *labels: str) -> None:
        for label in list(self._pools):
            if label in labels or not labels:
                self._pools.pop(label).shutdown()


def _compare(row: Row, rows: Rows, options: argparse.Namespace, workers: _Workers) -> Result:
    result = Result(row.name, {label: [] for label in row.sides})
    for label in row.sides:
        workers.call(result, label, _set_up, rows, options, row.name, label)
    for round_number in range(options.rounds):
        for label in list(result.seconds)[:: -1 if round_number % 2 else 1]:
            time.sleep(0 if options.quick else PAUSE_SECONDS)
            seconds = workers.call(result, label, _take_turn, options.quick)
            if seconds is not None:
                result.seconds[label].append(seconds)
    subject = next(iter(row.sides))
    peers = [label for label in result.seconds if label != subject]
    if subject in result.seconds and peers:
        result.peer = min(peers, key=lambda label: statistics.median(result.seconds[label]))
        pairs = zip(result.seconds[result.peer], result.seconds[subject], strict=True)
        result.speedup = statistics.median(theirs / ours for theirs, ours in pairs)
    return result


def _probe(
    probe: Probe, rows: Rows, options: argparse.Namespace, workers: _Workers
) -> tuple[Result, list[Goal]]:
    result = Result(probe.name)
    value = result.value = workers.call(result, "probe", _measure, rows, options, probe.name)
    workers.close("probe")
    if value is None:
        return result, []
    return result, [Goal(probe.name, value, at_most=probe.at_most, unit=f" {probe.unit}".rstrip())]


def _print_result(result: Result, at_least: float | None, figure: str = "") -> None:
    cells = [f"{label} {_time_text(times)}" for label, times in result.seconds.items()]
    if result.speedup is not None:
        cells.append(f"speed-up {Goal(result.name, result.speedup, at_least)}")
    print(f"{result.name:30} {' | '.join(cells)}{figure}", flush=True)
    for word, reasons in (("skipped", result.skipped), ("FAILED", result.failed)):
        for label, reason in reasons.items():
            print(f"    {label} {word}: {reason}", flush=True)


def _time_text(times: Sequence[float]) -> str:
    seconds = statistics.median(times)
    return f"{seconds * 1e3:8.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:8.2f} us"


def _verdict(met: bool) -> str:
    return "met" if met else "MISSED"


# The rest runs in the sides' processes.

_cases: list[Case] = []  # the current one


def _guarded(function: Callable[..., Any], *args: Any) -> Any:
    try:
        return function(*args)
    except Unavailable:
        raise
    except Exception as error:  # drivers' errors cannot be pickled
        raise RuntimeError(f"{type(error).__name__}: {error}") from error


def _find(rows: Rows, options: argparse.Namespace, name: str) -> Any:
    return next(row for row in rows(options) if row.name == name)


def _measure(rows: Rows, options: argparse.Namespace, name: str) -> float:
    return float(_find(rows, options, name).measure())


def _set_up(rows: Rows, options: argparse.Namespace, name: str, label: str) -> None:
    _cases.clear()  # frees the last row's arrays first
    case = _find(rows, options, name).sides[label]()
    case.run()
    if case.check() is False:
        raise AssertionError("the result is wrong")
    _cases.append(case)


def _take_turn(quick: bool) -> float:
    run, _, self_timed = _cases[0]
    if self_timed:
        return float(run())
    run()  # wakes the side's workers and fills the processor's caches
    clock = time.perf_counter
    deadline = clock() + (0 if quick else TURN_SECONDS)
    times: list[float] = []
    while len(times) < (1 if quick else MIN_CALLS) or clock() < deadline:
        start = clock()
        run()
        times.append(clock() - start)
    return statistics.median(times)
