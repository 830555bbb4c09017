"""The remedy's text. The workspace's tests/test_installation.py runs such commands."""

import json

import pytest

from treadle.core.extras import add_extra

PINS = [
    "treadle-core==0.1.0",
    "treadle-cuda[cu13]==0.1.0; extra == 'cuda13'",
    "treadle-cupy==0.1.0; extra == 'cuda13'",
    "treadle-sim==0.1.0; extra == 'sim'",
]
URLS = ["treadle-core @ file:///gone/packages/core"]
GIT = {"url": "file:///x", "vcs_info": {"vcs": "git", "commit_id": "abc"}}
GIT_PART = GIT | {"subdirectory": "packages/treadle"}
FOLDER = {"url": "file:///x", "dir_info": {}}
FOLDER_PART = {"url": "file:///x/packages/treadle", "dir_info": {}}
EDITABLE = {"dir_info": {"editable": True}}
WHEEL = {"url": "file:///x/treadle-0.1.0-py3-none-any.whl", "archive_info": {}}
SIBLINGS = (
    '"treadle-cuda[cu13] @ file:///x/treadle_cuda-0.1.0-py3-none-any.whl" '
    '"treadle-cupy @ file:///x/treadle_cupy-0.1.0-py3-none-any.whl"'
)


@pytest.mark.parametrize(
    ("installer", "requirements", "origin", "arguments"),
    [
        ("pip", URLS, GIT, '"treadle[cuda13] @ git+file://localhost/x@abc"'),
        ("pip", PINS, GIT_PART, '"treadle[cuda13] @ git+file://localhost/x@abc"'),
        ("pip", URLS, FOLDER, '"treadle[cuda13] @ file:///x"'),
        ("pip", PINS, FOLDER_PART, '"treadle[cuda13] @ file:///x"'),
        ("pip", URLS, FOLDER | EDITABLE, '-e "file:///x[cuda13]"'),
        ("pip", URLS, FOLDER | {"url": "file:///$(x)"}, '"treadle[cuda13] @ file:///%24%28x%29"'),
        ("pip", PINS, WHEEL, SIBLINGS),
        ("uv", PINS, WHEEL, SIBLINGS),
        ("uv", URLS, FOLDER, '--no-sources "treadle[cuda13] @ file:///x"'),
        (
            "uv",
            PINS,
            GIT_PART,
            '"treadle[cuda13] @ git+file:///x@abc#subdirectory=packages/treadle"',
        ),
        ("uv", PINS, FOLDER_PART | EDITABLE, '-e "file:///x/packages/treadle[cuda13]"'),
        ("pip", PINS, GIT | {"vcs_info": {}}, None),
        ("pip", PINS, None, None),
    ],
)
def test_the_remedy_installs_from_where_treadle_came(
    tmp_path, monkeypatch, installer, requirements, origin, arguments
):
    (record := tmp_path / "treadle-0.1.0.dist-info").mkdir()
    (record / "INSTALLER").write_text(f"{installer}\n")
    (record / "METADATA").write_text("".join(f"Requires-Dist: {text}\n" for text in requirements))
    if origin:
        (record / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.syspath_prepend(tmp_path)
    command = {"pip": "pip install", "uv": "uv pip install"}[installer]
    expected = f": `{command} {arguments}`." if arguments else "docs/install.md has the commands."
    assert add_extra("cuda13").endswith(expected)
