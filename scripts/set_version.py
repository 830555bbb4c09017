"""Sets the version of every part, and of every requirement that names one."""

import argparse
import re
from pathlib import Path

from packaging.version import Version

ROOT = Path(__file__).parents[1]
PIN = r'("treadle[-\w]*(?:\[[^]]*\])?==)'


def set_version(root: Path, version: Version) -> None:
    for manifest in root.glob("p*/*/pyproject.toml"):
        _replace(manifest, rf'(?m)(?:(^version = ")|{PIN})[^";]+', rf"\1\g<2>{version}")
    for manifest in root.glob("examples/*/pyproject.toml"):  # these have versions of their own
        _replace(manifest, rf"{PIN}[\d.]+\*", rf"\g<1>{version.major}.{version.minor}.*")


def _replace(file: Path, pattern: str, text: str) -> None:
    file.write_text(re.sub(pattern, text, file.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version", type=Version, help="such as 1.2.0 or 1.2.0rc1")
    set_version(ROOT, parser.parse_args().version)
