"""Grid syncs and child launches need their capabilities. The conformance suite tests the rest."""

import numpy as np
import pytest

from treadle import compiler as tc
from treadle.core import UnsupportedError
from treadle.runtime import kernel, zeros
from treadle.runtime.driver import Capabilities


@kernel
def syncs(out):
    out[0] = 1
    tc.sync_grid()


@kernel
def launches(out):
    out[0] = 1
    launches[0, 1](out)


@pytest.mark.parametrize(("needy", "name"), [(syncs, "grid_sync"), (launches, "child_launches")])
def test_a_backend_without_the_capability_refuses_the_launch(stand_in, needy, name):
    out = zeros(1, np.int32, stand_in(capabilities=Capabilities()))
    with pytest.raises(UnsupportedError, match=f"lacks the capability {name}"):
        needy[1, 1](out)
    assert out.item() == 0
    out = zeros(1, np.int32, stand_in(capabilities=Capabilities(**{name: True})))
    needy[1, 1](out)
    assert out.item() == 1
