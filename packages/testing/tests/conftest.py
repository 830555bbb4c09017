"""Marks conformance cases for --sanitize. They ship, so they cannot use this project's markers."""

import pytest

LATE = "it expects a fault after the launch has returned"
ABSENT = "it uses values that were shuffled from absent lanes"
UNSANITIZED = {
    "test_children_a_child_s_fault_is_its_parent_s": LATE,
    "test_grid_sync_a_fault_before_a_sync_fails_the_launch_and_its_outputs": LATE,
    "test_generated_kernel_matches_the_reference[2]": ABSENT,
    "test_generated_kernel_matches_the_reference[17]": ABSENT,
    "test_a_store_by_the_first_lane_alone_compiles": ABSENT,
    "test_more_generated_kernels": "some use values that were shuffled from absent lanes",
    "test_more_generated_values": "so many are slow to sanitize; the suite has a few",
    "test_tiles_collectives_cover_the_lanes_present": ABSENT,
    "test_warps_operations_cover_the_lanes_present": ABSENT,
}
# These let untyped integers wrap on purpose, which the sanitizer warns of.
WRAPPING = {"test_generated_kernel_matches_the_reference"}


def pytest_itemcollected(item):
    if reason := UNSANITIZED.get(item.name) or UNSANITIZED.get(item.originalname):
        item.add_marker(pytest.mark.unsanitized(reason))
    if item.originalname in WRAPPING:
        item.add_marker(pytest.mark.filterwarnings("ignore:in kernel .*wraps:RuntimeWarning"))
