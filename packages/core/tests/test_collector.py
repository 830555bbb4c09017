import gc
import weakref

import pytest

from treadle.core.collector import collector_paused


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.mark.parametrize("enabled", [True, False])
def test_the_collector_is_left_as_it_was_found_even_by_an_error(enabled):
    (gc.enable if enabled else gc.disable)()
    try:
        with pytest.raises(ImportError), collector_paused():
            assert not gc.isenabled()
            raise ImportError
        assert gc.isenabled() == enabled
    finally:
        gc.enable()


def test_cycles_that_were_made_meanwhile_are_still_freed():
    with collector_paused():
        cycles = [weakref.ref(Cycle()) for _ in range(5000)]
    gc.collect()
    assert not any(cycle() for cycle in cycles)


def test_what_a_program_has_frozen_stays_frozen():
    gc.freeze()
    try:
        with collector_paused():
            cycles = [Cycle() for _ in range(5000)]
        assert gc.get_freeze_count() > len(cycles)
    finally:
        gc.unfreeze()
