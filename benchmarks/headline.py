"""The README's figures, taken from the tables of docs/benchmarks.md."""

import re

PEERS = {"torch": "PyTorch", "onnxruntime": "ONNX Runtime"}


def with_section(page, name, content):
    """The page with other content between `<!-- NAME -->` and `<!-- end -->`."""
    marks = rf"(?s)(<!-- {re.escape(name)} -->\n).*?(<!-- end -->)"
    text, found = re.subn(marks, lambda old: f"{old[1]}\n{content}\n\n{old[2]}", page)
    if not found:
        raise LookupError(f"there is no section <!-- {name} -->")
    return text


def headline(page):
    def mean(name):
        (value,) = re.findall(rf"(?m)^- {re.escape(name)}: ([\d.]+)x$", page)
        return f"{float(value):.1f}x"

    def peer_and_range(names):
        rows = re.findall(rf"(?m)^\| (?:{names}) [^|]*\|[^|]*\| (\w+) \|[^|]*\| ([\d.]+) \|$", page)
        peers = " or ".join(sorted({PEERS[peer] for peer, _ in rows}))
        speedups = [float(speedup) for _, speedup in rows]
        return peers, f"{min(speedups):.1f}x to {max(speedups):.1f}x"

    rows = [
        (
            "Seven GPU kernels on the CPU, geometric mean",
            "Intel's OpenCL CPU runtime",
            mean("Geometric mean of the seven, over Intel"),
        ),
        (
            "Linear + GELU on five shapes, geometric mean",
            "the faster of PyTorch and ONNX Runtime",
            mean("linear, geometric mean"),
        ),
        ("Attention", *peer_and_range("attention|causal")),
        ("all-MiniLM-L6-v2", *peer_and_range("MiniLM")),
    ]
    head = ["| Work | Compared with | Speed-up |", "|---|---|--:|"]
    return "\n".join([*head, *(f"| {' | '.join(row)} |" for row in rows)])
