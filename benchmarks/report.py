"""Rewrites the tables and the chart of docs/benchmarks.md from the benchmarks' --json files."""

import argparse
import json
import re
import statistics
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from workloads import WORKLOADS

DOCS = Path(__file__).parents[1] / "docs"


def duration(times):
    seconds = statistics.median(times)
    return f"{seconds * 1e3:.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} µs"


def goal_line(goal):
    bounds = {"at least": goal["at_least"], "at most": goal["at_most"]}
    aims = [f" (goal: {words} {bound:g})" for words, bound in bounds.items() if bound is not None]
    return f"- {goal['name']}: {goal['value']:.2f}{goal['unit']}{''.join(aims)}"


def section(report):
    lines = ["| Row | Time | Compared with | Its time | Speed-up |", "|---|--:|---|--:|--:|"]
    for row in report["rows"]:
        if row["speedup"] is not None:
            ours, theirs = next(iter(row["seconds"].values())), row["seconds"][row["peer"]]
            cells = row["name"], duration(ours), row["peer"], duration(theirs)
            lines.append(f"| {' | '.join(cells)} | {row['speedup']:.2f} |")
    return "\n".join([*lines, "", *map(goal_line, report["goals"])]).rstrip()


def draw(report):
    rows = [row for row in report["rows"] if row["name"] in WORKLOADS][::-1]
    figure = Figure((6.4, 2.8), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([row["name"] for row in rows], [row["speedup"] for row in rows])
    axes.bar_label(bars, fmt="%.1fx", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel(f"Speed-up over {rows[0]['peer'].split()[0]}'s OpenCL runtime, with checks on")
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "treadle"}):
        figure.savefig(DOCS / "benchmarks.svg", metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="each named after its benchmark")
    page = DOCS / "benchmarks.md"
    text = page.read_text(encoding="utf-8")
    for file in parser.parse_args().files:
        report = json.loads(file.read_text(encoding="utf-8"))
        marks = rf"(?s)(<!-- {re.escape(file.stem)} -->\n).*?(<!-- end -->)"
        text, found = re.subn(marks, rf"\g<1>\n{section(report)}\n\n\g<2>", text)
        if report["quick"] or not found:
            parser.error(f"{file} must be a full run, named after a section of {page}.")
        if file.stem == "kernels":
            draw(report)
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
