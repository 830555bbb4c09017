"""The first release's plugins may unpack the NamedTuples that have since gained fields."""

import pickle

import numpy as np
import pytest

from treadle.blas.provider import Attention, Encoding
from treadle.runtime.driver import Code


@pytest.mark.parametrize(
    ("kind", "released", "added"),
    [
        (Code, ("text", {"entry": "k"}, 16), {"notes": ("why",)}),
        (Encoding, (True, 0, True, 32, False), {"int8_activations": True}),
        (Attention, (*"qkv", None, None, None, "out", True, np.float32), {"window": 4}),
    ],
)
def test_added_fields_are_items_only_when_they_are_used(kind, released, added):
    plain, first = kind(*released), kind._fields[0]
    assert (*plain,) == released and len(plain) == len(released) and plain[-1] == released[-1]
    assert kind._make(released) == plain == kind(**plain._asdict())
    assert (*plain._replace(**{first: 7}),) == (7, *released[1:])

    extended = plain._replace(**added)
    assert extended == kind(*released, **added) != plain
    for copy in (kind(*extended), extended._replace(), pickle.loads(pickle.dumps(extended))):
        assert {name: getattr(copy, name) for name in added} == added
