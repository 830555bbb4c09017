"""The conformance suite that every backend runs."""

from treadle.testing.suite import conformance_suite

__all__ = ["conformance_suite"]
