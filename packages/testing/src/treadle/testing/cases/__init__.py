"""The tests, one topic a module. `conformance_suite` finds every function named test_*."""
