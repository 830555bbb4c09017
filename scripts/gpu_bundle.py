"""Makes a folder that checks an NVIDIA GPU on a Linux machine with no internet: `python FOLDER`.

That machine brings Python, NumPy, llvmlite, CuPy, PyTorch and pytest. All else travels as wheels.
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
MOST_BYTES = 60_000_000
WHEELS = [
    *("cloudpickle", "ml_dtypes", "libclang<19", "find-libpython"),
    *("cuda-core", "cuda-pathfinder", "nvidia-ml-py", "nvmath-python"),
    *("wgpu==0.33.*", "cffi", "pycparser", "rendercanvas"),
    *("pyopencl", "platformdirs", "pytools", "siphash24", "typing-extensions"),
    *("hypothesis", "sortedcontainers", "pytest-timeout", "pytest-xdist", "execnet"),
]
TREE = [
    *("conftest.py", "pyproject.toml", "benchmarks", "tests/gpu"),
    *(f"packages/{name}/tests" for name in ("blas", "cudacpp", "grad", "numba", "triton", "xp")),
    "packages/mesh/tests/collective_checks.py",
]
MAIN = '''"""Unpacks the wheels, and runs the checks. `--help` lists the steps."""

import os
import signal
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

here = Path(__file__).resolve().parent
if "%d.%d" % sys.version_info[:2] != "{python}":
    sys.exit("This bundle is for Python {python}. Give `hatch run gpu-bundle` --python.")
with tempfile.TemporaryDirectory() as site:
    for wheel in here.glob("wheels/*.whl"):
        zipfile.ZipFile(wheel).extractall(site)
    for folder in Path(site).glob("*.data/p*lib"):
        site += os.pathsep + str(folder)
    path = os.pathsep.join(filter(None, [site, os.environ.get("PYTHONPATH")]))
    command = [sys.executable, here / "tree/tests/gpu/run.py", *sys.argv[1:]]
    child = subprocess.Popen(command, env=os.environ | dict(PYTHONPATH=path))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # run.py stops and reports
        signal.signal(number, lambda number, _: child.send_signal(number))
    sys.exit(child.wait())
'''


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=ROOT / "dist/gpu-bundle")
    parser.add_argument("--python", default="3.12", help="that machine's (default: 3.12)")
    parser.add_argument("--cuda", default="13", choices=("12", "13"), help="that of its CuPy")
    parser.add_argument("--machine", default="x86_64", choices=("x86_64", "aarch64"))
    options = parser.parse_args()
    folder, wheels = options.folder, options.folder / "wheels"
    if folder.exists() and any(folder.iterdir()):
        if not (folder / "tree/tests/gpu/run.py").exists():
            parser.error(f"{folder} holds something other than a bundle. Name a new folder.")
        shutil.rmtree(folder)
    tags = [f"manylinux_2_{minor}" for minor in range(17, 29)] + ["manylinux2014", "manylinux2010"]
    download = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--only-binary=:all:"]
    download += [f"--platform={tag}_{options.machine}" for tag in tags]
    download += [f"--python-version={options.python}", f"--dest={wheels}"]
    subprocess.check_call([*download, *WHEELS, f"cuda-bindings=={options.cuda}.*"])
    build = [sys.executable, "-m", "uv", "build", "-q", "--all-packages", "--wheel", "-o", wheels]
    subprocess.check_call(build, cwd=ROOT)
    for name in TREE:
        source, target = ROOT / name, folder / "tree" / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(source, target)
    (folder / "__main__.py").write_text(MAIN.format(python=options.python))
    size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    print(f"{folder}: {size / 1e6:.1f} MB. Copy it, and run: python {folder.name}")
    return f"That is more than {MOST_BYTES / 1e6:.0f} MB." if size > MOST_BYTES else 0


if __name__ == "__main__":
    sys.exit(main())
