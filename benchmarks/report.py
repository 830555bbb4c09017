"""Rewrites docs/benchmarks.md's tables and chart, and the README's figures, from --json files."""

import argparse
import json
import re
import statistics
from pathlib import Path

from headline import headline, with_section
from matplotlib import rc_context
from matplotlib.figure import Figure
from workloads import WORKLOADS

DOCS = Path(__file__).parents[1] / "docs"


def duration(times):
    seconds = statistics.median(times)
    return f"{seconds * 1e3:.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} µs"


def figure_line(goal):
    return f"- {goal['name']}: {goal['value']:.2f}{goal['unit']}"


def section(report):
    lines = ["| Row | Time | Compared with | Its time | Speed-up |", "|---|--:|---|--:|--:|"]
    for row in report["rows"]:
        if row["speedup"] is not None:
            ours, theirs = next(iter(row["seconds"].values())), row["seconds"][row["peer"]]
            cells = row["name"], duration(ours), row["peer"], duration(theirs)
            lines.append(f"| {' | '.join(cells)} | {row['speedup']:.2f} |")
    return "\n".join([*lines, "", *map(figure_line, report["goals"])]).rstrip()


def native_section(report):
    """A line for each kernel, with its rows for one thread and for all side by side."""
    cells = {}
    for row in report["rows"]:
        ours, peer = next(iter(row["seconds"].values())), re.match(r"\w+", row["peer"])[0]
        figures = duration(ours), peer, f"{row['speedup']:.2f}"
        cells.setdefault(row["name"].rpartition(",")[0], []).extend(figures)
    head = "| Kernel | One thread | Faster peer | Speed-up | All threads | Faster peer | Speed-up |"
    lines = [f"| {' | '.join([name, *figures])} |" for name, figures in cells.items()]
    goals = map(figure_line, report["goals"])
    return "\n".join([head, "|---|--:|---|--:|--:|---|--:|", *lines, "", *goals])


def compile_section(report):
    """A line for each shape, in seconds."""
    cells = {}
    for row in report["rows"]:
        times = (f"{min(each):.2f}" for each in row["seconds"].values())
        cells.setdefault(row["name"].partition(",")[0], []).append(" / ".join(times))
    lines = [f"| {' | '.join([name, *figures])} |" for name, figures in cells.items()]
    head = "| Shape | n | n, unchecked | 10n | 10n, unchecked |"
    return "\n".join([head, "|---|--:|--:|--:|--:|", *lines])


SECTIONS = {"native": native_section, "compile": compile_section}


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
    parser.add_argument("files", nargs="*", type=Path, help="each named after its benchmark")
    page, readme = DOCS / "benchmarks.md", DOCS.parent / "README.md"
    text = page.read_text(encoding="utf-8")
    reports = {f.stem: json.loads(f.read_text(encoding="utf-8")) for f in parser.parse_args().files}
    for name, report in reports.items():
        if report["quick"] or f"<!-- {name} -->" not in text:
            parser.error(f"{name}.json must be a full run, named after a section of {page}.")
        text = with_section(text, name, SECTIONS.get(name, section)(report))
    try:
        figures = headline(text)
    except ValueError:
        parser.error("The README needs rows that are missing. Run the benchmark without --only.")
    if "kernels" in reports:
        draw(reports["kernels"])
    page.write_text(text, encoding="utf-8")
    front = with_section(readme.read_text(encoding="utf-8"), "headline", figures)
    readme.write_text(front, encoding="utf-8")


if __name__ == "__main__":
    main()
