"""`python -m treadle.testing DEVICE [pytest options]` runs the conformance suite."""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from treadle import core


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m treadle.testing",
        description="Run the conformance suite on a device, and list what was skipped and why.",
    )
    parser.add_argument("device", help="a selector, such as cpu or opencl:1")
    parser.add_argument("options", nargs=argparse.REMAINDER, help="passed to pytest")
    arguments = parser.parse_args()
    try:
        device = core.device(arguments.device)
    except core.DeviceNotFoundError as error:
        parser.error(str(error))
    print(f"Conformance of {device} ({device.name})", flush=True)
    # A folder of its own keeps the configuration of whatever project is around out of the run.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "pytest.ini").write_text("[pytest]\naddopts = -ra -p no:cacheprovider\n")
        Path(folder, "test_device.py").write_text(
            "from treadle.testing import conformance_suite\n"
            f"TestConformance = conformance_suite({str(device)!r})\n"
        )
        return subprocess.call([sys.executable, "-m", "pytest", folder, *arguments.options])


if __name__ == "__main__":
    sys.exit(main())
