"""The README's figures, taken from the tables of docs/benchmarks.md."""

import re

NATIVE = "Geometric mean", "Worst row"
PEERS = {"torch": "PyTorch", "onnxruntime": "ONNX Runtime"}


def with_section(page, name, content):
    """The page with other content between `<!-- NAME -->` and `<!-- end -->`."""
    marks = rf"(?s)(<!-- {re.escape(name)} -->\n).*?(<!-- end -->)"
    text, found = re.subn(marks, lambda old: f"{old[1]}\n{content}\n\n{old[2]}", page)
    if not found:
        raise LookupError(f"there is no section <!-- {name} -->")
    return text


def headline(page):
    page = with_section(page, "tiles", "")  # it has attention rows too

    def mean(name, digits=1):
        (value,) = re.findall(rf"(?m)^- {re.escape(name)}: ([\d.]+)x$", page)
        return f"{float(value):.{digits}f}x"

    def peer_and_range(names):
        rows = re.findall(rf"(?m)^\| (?:{names}) [^|]*\|[^|]*\| (\w+) \|[^|]*\| ([\d.]+) \|$", page)
        peers = " or ".join(sorted({PEERS[peer] for peer, _ in rows}))
        speedups = [float(speedup) for _, speedup in rows]
        return peers, f"{min(speedups):.1f}x to {max(speedups):.1f}x"

    def speedup(name):
        (value,) = re.findall(rf"(?m)^\| {re.escape(name)} \|.*\| ([\d.]+) \|$", page)
        return f"{float(value):.1f}x"

    rows = [
        *(
            (
                f"25 everyday GPU kernels on {setting}, geometric mean",
                "the faster of ISPC and Numba, written for the CPU",
                "{} (worst {})".format(*(mean(f"{name} on {setting}", 2) for name in NATIVE)),
            )
            for setting in ("one thread", "all threads")
        ),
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
        (
            "SmolLM2-135M with 4-bit weights",
            "llama.cpp",
            f"decode {speedup('decode Q4_0')}, or {speedup('decode Q4_0 at 2,000')} after 2,000 "
            f"tokens; prefill {speedup('prefill Q4_0, 128 tokens')}",
        ),
    ]
    head = ["| Work | Compared with | Speed-up |", "|---|---|--:|"]
    return "\n".join([*head, *(f"| {' | '.join(row)} |" for row in rows)])
