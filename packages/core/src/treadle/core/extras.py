"""Says how to add a missing part. Treadle is not on PyPI, where its names may be a stranger's."""

from __future__ import annotations

import re

_FRONT = "packages/treadle"


def add_extra(*extras: str) -> str:
    """Tells the user to add one of these extras of `treadle`, with a command for the first."""
    names = " or ".join(f"treadle[{extra}]" for extra in extras)
    text = f"Add the extra {names} from where you got Treadle, which is not on PyPI"
    if command := _command(extras[0]):
        return f"{text}: `{command}`."
    return f"{text}: its docs/install.md has the commands."


def add_backend(backend: str) -> str | None:
    """The remedy for a missing backend, if some extra is named after it."""
    from importlib import metadata

    try:
        extras = metadata.metadata("treadle").get_all("Provides-Extra") or []
    except metadata.PackageNotFoundError:
        return None
    newest_first = sorted((e for e in extras if e.rstrip("0123456789") == backend), reverse=True)
    return add_extra(*newest_first) if newest_first else None


def _command(extra: str) -> str | None:
    """Installs from the commit, folder or wheels that the installer recorded."""
    import json
    from importlib import metadata
    from urllib.parse import quote

    try:
        treadle = metadata.distribution("treadle")
        origin = json.loads(treadle.read_text("direct_url.json") or "")
        url = origin["url"]
        if "vcs_info" in origin:
            url = "{vcs}+{0}@{commit_id}".format(url, **origin["vcs_info"])
    except (metadata.PackageNotFoundError, ValueError, KeyError):
        return None
    if "subdirectory" in origin:
        url += f"#subdirectory={origin['subdirectory']}"
    url = quote(url, safe="%/:@+=#?&[]")  # leaves nothing that a shell expands in double quotes
    is_uv = (treadle.read_text("INSTALLER") or "").strip() == "uv"
    install = "uv pip install" if is_uv else "pip install"
    requirements = treadle.requires or []
    is_root = any(" @ " in text for text in requirements)  # the root gives its parts' URLs

    if "archive_info" in origin and not is_root:
        parts = _files_beside(url, requirements, extra)
        return f"{install} {parts}" if parts else None
    if not (is_root or is_uv):  # uv finds the parts from packages/treadle, but pip needs the root
        url = url.removesuffix(_FRONT).removesuffix("#subdirectory=").rstrip("/")
    if not is_uv:  # before 24.1, pip wants a host
        url = url.replace("git+file:///", "git+file://localhost/")
    if origin.get("dir_info", {}).get("editable"):
        return f'{install} -e "{url}[{extra}]"'
    if is_root and is_uv:
        install += " --no-sources"  # or it would link some parts to the folder
    return f'{install} "treadle[{extra}] @ {url}"'


def _files_beside(url: str, requirements: list[str], extra: str) -> str:
    """The extra's parts, as wheels or sdists in the folder of Treadle's own."""
    folder, _, file = url.rpartition("/")
    pattern = rf"(treadle-(\w+)(?:\[.*\])?)==.*; extra == .{re.escape(extra)}."
    return " ".join(
        f'"{part[1]} @ {folder}/treadle_{part[2]}{file.removeprefix("treadle")}"'
        for text in requirements
        if (part := re.fullmatch(pattern, text))
    )
