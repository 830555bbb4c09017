"""The manifests agree, and the workspace's settings name every package."""

import re
import runpy
import shutil
import tomllib
from pathlib import Path

import pytest
from packaging.version import Version

ROOT = Path(__file__).parents[1]
MEMBERS = sorted(
    file.parent
    for kind in ("packages", "plugins")
    for file in ROOT.glob(f"{kind}/*/pyproject.toml")
)


def project_of(member):
    return tomllib.loads((member / "pyproject.toml").read_text())["project"]


def versions_in(member):
    project = project_of(member)
    lists = [project["dependencies"], *project.get("optional-dependencies", {}).values()]
    ours = [text for texts in lists for text in texts if text.startswith("treadle")]
    return {project["version"], *(text.partition("==")[2] for text in ours)}


@pytest.mark.parametrize("member", MEMBERS, ids=lambda member: member.name)
def test_parts_require_each_other_at_one_version(member):
    """They use each other's internals."""
    assert versions_in(member) == {project_of(ROOT / "packages/treadle")["version"]}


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


@pytest.mark.parametrize("member", MEMBERS, ids=lambda member: member.name)
def test_metadata_is_the_same_everywhere(member):
    project, front = project_of(member), project_of(ROOT / "packages/treadle")
    for field in ("authors", "classifiers", "license", "requires-python"):
        assert project[field] == front[field]
    assert "treadle" in project["keywords"]


def parts_in(requirements):
    return {found[1] for text in requirements if (found := re.match(r"treadle-(\w+)", text))}


def test_treadle_names_every_part_that_it_brings():
    """The root gives URLs only to those. An installer would ask PyPI for any other."""
    front = project_of(ROOT / "packages/treadle")
    needs = {member.name: parts_in(project_of(member)["dependencies"]) for member in MEMBERS}
    for extra in [[], *front["optional-dependencies"].values()]:
        named = parts_in(front["dependencies"] + extra)
        assert set().union(*(needs[part] for part in named)) <= named, extra


def test_one_command_sets_the_version(tmp_path):
    manifests = [file.relative_to(ROOT) for file in ROOT.glob("[pe]*/*/pyproject.toml")]
    for manifest in manifests:
        (tmp_path / manifest).parent.mkdir(parents=True)
        shutil.copy(ROOT / manifest, tmp_path / manifest)
    set_version = runpy.run_path(str(ROOT / "scripts/set_version.py"))["set_version"]
    set_version(tmp_path, Version("17.3.0rc1"))
    for member in MEMBERS:
        assert versions_in(tmp_path / member.relative_to(ROOT)) == {"17.3.0rc1"}
    example = project_of(tmp_path / "examples/treadle-hostcpp")
    assert "treadle-compiler==17.3.*" in example["dependencies"]

    set_version(tmp_path, Version(project_of(ROOT / "packages/treadle")["version"]))
    for manifest in manifests:  # nothing else has changed
        assert (tmp_path / manifest).read_text() == (ROOT / manifest).read_text()
