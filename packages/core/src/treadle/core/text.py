"""Sizes, times and tables, as people read them."""

from __future__ import annotations

from collections.abc import Container, Sequence


def format_bytes(count: float) -> str:
    for power, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if abs(count) >= 2**power:
            return f"{count / 2**power:.1f} {unit}"
    return f"{count:.0f} B"


def format_seconds(seconds: float) -> str:
    for scale, unit in ((1.0, "s"), (1e-3, "ms"), (1e-6, "us")):
        if abs(value := seconds / scale) >= 1:
            return f"{value:.{(abs(value) < 100) + (abs(value) < 10)}f} {unit}"
    return f"{seconds * 1e9:.0f} ns"


def format_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], right: Container[str] = ()
) -> str:
    """Aligned columns. Those whose heading is in `right` are aligned to the right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    aligns = [str.rjust if heading in right else str.ljust for heading in header]
    return "\n".join(
        "  ".join(a(cell, w) for a, cell, w in zip(aligns, row, widths, strict=True)).rstrip()
        for row in (header, *rows)
    )
