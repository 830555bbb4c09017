"""Runs each page's ```python blocks as one script, and each example. ```py blocks only parse."""

import ast
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted(
    page for glob in ("*.md", "docs/**/*.md", "p*/*/README.md") for page in ROOT.glob(glob)
)
# An example with a tests/test_NAME_example.py is left to that, and so are its modules, NAME_*.py.
EXAMPLES = sorted(
    example
    for example in ROOT.glob("examples/*.py")
    if not (ROOT / f"tests/test_{example.stem.partition('_')[0]}_example.py").exists()
)
FENCE = re.compile(r"^( *)```(\w*).*\n((?:.*\n)*?)\1```", re.MULTILINE)


def relative(path):
    return path.relative_to(ROOT).as_posix()


def blocks(page, language):
    """Yields (lines before it, code)."""
    text = page.read_text(encoding="utf-8")
    for match in FENCE.finditer(text):
        if match[2] == language:
            code = re.sub(rf"(?m)^{match[1]}", "", match[3])
            yield text.count("\n", 0, match.start(3)), code


def run(script, folder):
    done = subprocess.run([sys.executable, script], cwd=folder, capture_output=True, text=True)
    last_line = done.stderr.strip().rpartition("\n")[2]
    if done.returncode and "No module named 'torch'" in last_line:
        pytest.skip("needs PyTorch: hatch run install-torch")
    if done.returncode and "DeviceNotFoundError" in last_line and not os.environ.get("CI"):
        pytest.skip(last_line)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", [p for p in PAGES if any(blocks(p, "python"))], ids=relative)
def test_page_runs(page, tmp_path):
    script = ""
    for line, code in blocks(page, "python"):  # at the page's own line numbers
        script += "\n" * (line - script.count("\n")) + code
    path = tmp_path / f"page_{page.stem}.py"
    path.write_text(script, encoding="utf-8")
    run(path, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=relative)
def test_fragments_parse_and_links_lead_somewhere(page):
    for line, code in blocks(page, "py"):
        ast.parse("\n" * line + code, relative(page))
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text(encoding="utf-8")))
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / unquote(target)).exists()] == []


def test_nothing_says_to_install_treadle_by_name():
    """It is not on PyPI."""
    by_name = re.compile(
        r"""(?:(?<!un)[Ii]nstall|uv add) (?:it as )?["'`]?treadle[-\w]*+(?:\[\S*\])?+(?! @)"""
    )
    assert by_name.search('pip install "treadle[sim]"') and not by_name.search(
        "install treadle @ x"
    )
    texts = {f: f.read_text(encoding="utf-8") for f in (*PAGES, *ROOT.glob("p*/*/src/**/*.py"))}
    assert [relative(f) for f, text in texts.items() if by_name.search(text)] == []


def test_the_readmes_figures_are_the_benchmarks():
    tools = runpy.run_path(str(ROOT / "benchmarks/headline.py"))
    readme, page = (
        (ROOT / name).read_text("utf-8") for name in ("README.md", "docs/benchmarks.md")
    )
    renewed = tools["with_section"](readme, "headline", tools["headline"](page))
    assert readme == renewed, "run `hatch run bench:report`"


@pytest.mark.parametrize("example", EXAMPLES, ids=relative)
def test_example_runs(example, tmp_path):
    run(example, tmp_path)


@pytest.mark.slow
def test_scipy_and_scikit_learn_compute_on_webgpu(tmp_path, monkeypatch):
    monkeypatch.setenv("TREADLE_DEVICE", "webgpu")
    run(ROOT / "examples/array_api.py", tmp_path)
