"""The manifests agree, and the workspace's settings name every package."""

import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MEMBERS = sorted(
    file.parent
    for kind in ("packages", "plugins")
    for file in ROOT.glob(f"{kind}/*/pyproject.toml")
)


def project_of(member):
    return tomllib.loads((member / "pyproject.toml").read_text())["project"]


@pytest.mark.parametrize("member", MEMBERS, ids=lambda member: member.name)
def test_parts_require_each_other_at_one_version(member):
    """They use each other's internals."""
    project, version = project_of(member), project_of(ROOT / "packages/treadle")["version"]
    lists = [project["dependencies"], *project.get("optional-dependencies", {}).values()]
    ours = [text for texts in lists for text in texts if text.startswith("treadle")]
    assert {project["version"], *(text.partition("==")[2] for text in ours)} == {version}


@pytest.mark.parametrize("member", MEMBERS, ids=lambda member: member.name)
def test_member_is_complete_and_known_to_the_tools(member):
    tools = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]
    name = project_of(member)["name"]
    assert name == ("treadle" if member.name == "treadle" else f"treadle-{member.name}")
    assert name in tools["uv"]["sources"]
    assert (member / "src").relative_to(ROOT).as_posix() in tools["mypy"]["mypy_path"]
    assert list((member / "src").rglob("py.typed"))
    assert (member / "LICENSE").read_bytes() == (ROOT / "LICENSE").read_bytes()  # for its wheel
    assert list((member / "tests").rglob("test_*.py"))
    # A second treadle/__init__.py would hide the other packages.
    assert (member / "src/treadle/__init__.py").exists() == (member.name == "treadle")
