"""Builds the repository's root as the distribution `treadle`, for `pip install .` and git URLs.

The result is packages/treadle with one change: Treadle is not on PyPI, so each part that it
requires gets a URL into this repository. A [project] table cannot do that job, since uv allows no
second `treadle` in the workspace, and hatch's `{root:uri}` names a clone that pip deletes.
"""

import re
import subprocess
import tomllib
from pathlib import Path
from urllib.parse import quote

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).resolve().parents[2]
FRONT = ROOT / "packages/treadle"
PIPS_FOLDER = re.compile(r"pip-(req-build|install|download|wheel|lock)-\w+")


class UnsupportedOperation(Exception):
    """PEP 517's name for a product that a backend does not make."""


def build_wheel(wheel_directory: str, config_settings=None, metadata_directory=None) -> str:
    return _build(wheel_directory, "standard")


def build_editable(wheel_directory: str, config_settings=None, metadata_directory=None) -> str:
    return _build(wheel_directory, "editable")


def get_requires_for_build_editable(config_settings=None) -> list[str]:
    return ["editables~=0.3"]


def build_sdist(sdist_directory: str, config_settings=None) -> str:
    raise UnsupportedOperation("The root has no sdist. `hatch run build` makes one for each part.")


def _build(directory: str, kind: str) -> str:
    settings = tomllib.loads((FRONT / "pyproject.toml").read_text(encoding="utf-8"))
    project, prefix = settings["project"], _url_prefix()
    project["dependencies"] = base = [_with_url(text, prefix) for text in project["dependencies"]]
    for extra in project["optional-dependencies"].values():
        # With the base again, or pip might meet a part's name before its URL, and ask PyPI.
        extra[:] = [*base, *(_with_url(text, prefix) for text in extra)]
    settings["tool"]["hatch"]["metadata"] = {"allow-direct-references": True}
    (wheel,) = WheelBuilder(str(FRONT), config=settings).build(directory=directory, versions=[kind])
    return Path(wheel).name


def _with_url(requirement: str, prefix: str) -> str:
    if not (part := re.fullmatch(r"(treadle-(\w+)(?:\[.*\])?)==\S+", requirement)):
        return requirement
    (manifest,) = ROOT.glob(f"p*/{part[2]}/pyproject.toml")
    return f"{part[1]} @ {prefix}{manifest.parent.relative_to(ROOT).as_posix()}"


def _url_prefix() -> str:
    """This folder, or if it is pip's temporary clone, the commit that it came from.

    The URLs outlive the build: in pip's wheel cache, in `pip freeze`, and in the metadata that pip
    follows whenever another package requires `treadle`.
    """
    clone = next((folder for folder in (ROOT, *ROOT.parents) if (folder / ".git").exists()), None)
    if clone and any(PIPS_FOLDER.fullmatch(folder.name) for folder in (clone, clone.parent)):
        origin = quote(_git("config", "remote.origin.url"), safe="%/:@[]")
        origin = origin.replace("file:///", "file://localhost/")  # pip before 24.1 wants a host
        if not re.match(r"https?://[^/]*@", origin):  # a password must stay out of the metadata
            commit, inside = _git("rev-parse", "HEAD"), _git("rev-parse", "--show-prefix")
            return f"git+{origin}@{commit}#subdirectory={inside}"
    return f"{ROOT.as_uri()}/"


def _git(*words: str) -> str:
    return subprocess.check_output(["git", *words], cwd=ROOT, encoding="utf-8").strip()
