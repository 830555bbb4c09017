import re
from pathlib import Path

import pytest

TEXT = Path(__file__).with_name("language.cu").read_text()


@pytest.fixture(scope="module")
def cases(twins):
    return twins(TEXT)


@pytest.mark.parametrize("name", re.findall(r"^CASE\((\w+)\)", TEXT, re.MULTILINE))
def test_agrees_with_gcc(cases, name):
    cases.assert_agree(name)


def test_pointers_with_the_offsets_that_huge_arrays_need(cases, monkeypatch):
    monkeypatch.setattr("treadle.cudacpp.source._LARGE_BYTES", 0)
    cases.assert_agree("pointers")
