import os

from treadle.testing import conformance_suite

TestConformance = conformance_suite(os.environ["TREADLE_DEVICE"])
