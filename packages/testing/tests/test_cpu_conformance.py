from treadle.testing import conformance_suite

TestConformance = conformance_suite("cpu")
