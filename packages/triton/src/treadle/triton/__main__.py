"""Runs a script, or with -m a module, for which `import triton` gives Treadle's."""

import sys
import traceback

from treadle.core.scripts import run_after
from treadle.triton import install

_WITHOUT_A_GPU = (
    "Treadle runs Triton's kernels, but gives PyTorch no GPU. Keep the tensors on "
    'device="cpu", and leave out .cuda() and the calls of torch.cuda.'
)


def _asked_for_a_gpu(error: Exception) -> bool:
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    is_inside = frame.f_globals.get("__name__") == "torch.cuda"
    return is_inside and not sys.modules["torch.cuda"].is_available()


if __name__ == "__main__":
    try:
        run_after(install)
    except Exception as error:
        if _asked_for_a_gpu(error):
            error.add_note(_WITHOUT_A_GPU)
        raise
