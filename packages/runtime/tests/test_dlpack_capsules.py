import gc
import subprocess
import sys
import weakref

import numpy as np
import pytest

from treadle.core import ArgumentError, as_dtype
from treadle.core.dtypes import DTYPE_NAMES
from treadle.runtime.formats import dlpack

BASE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
VIEWS = [BASE, BASE.T, BASE[::-1, 1:, ::2], BASE[:, :0], BASE[1, 1, 1, ...]]


class Exported:
    """Offers a NumPy array through `dlpack.export`."""

    def __init__(self, array, legacy=False, **changes):
        strides = tuple(stride // array.itemsize for stride in array.strides)
        tensor = dlpack.DLTensor(array.ctypes.data, array.shape, strides, array.dtype.name)
        self.tensor = tensor._replace(readonly=not array.flags.writeable, **changes)
        self.array, self.legacy = array, legacy

    def __dlpack__(self, **options):
        if self.legacy and "max_version" in options:
            raise TypeError("unexpected keyword argument")
        return dlpack.export(self.tensor, self.array, options.get("max_version"))

    def __dlpack_device__(self):
        return self.tensor.device


def shared(source):
    return dlpack.as_numpy(*dlpack.consume(source))


@pytest.mark.parametrize("view", VIEWS)
def test_views_cross_to_and_from_numpy_without_a_copy(view):
    for found in (shared(view), *(np.from_dlpack(Exported(view, old)) for old in (False, True))):
        np.testing.assert_array_equal(found, view, strict=True)
        assert np.shares_memory(found, BASE) or not view.size


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("name", DTYPE_NAMES)
def test_every_dtype_makes_the_round_trip(name, legacy):
    array = np.arange(6).astype(as_dtype(name))[::-2]
    found = shared(Exported(array, legacy))
    assert (found.dtype, found.tobytes()) == (array.dtype, array.tobytes())


def test_the_device_is_kept():
    tensor, owner = dlpack.consume(Exported(BASE, device=(dlpack.CUDA, 3)))
    assert tensor.device == (2, 3)
    with pytest.raises(ArgumentError, match="not host memory"):
        dlpack.as_numpy(tensor, owner)


def test_read_only_stays_read_only():
    array = np.broadcast_to(np.float32(1), (4,))
    assert not shared(array).flags.writeable
    assert not np.from_dlpack(Exported(array)).flags.writeable
    assert np.from_dlpack(Exported(BASE)).flags.writeable
    with pytest.raises(BufferError, match="read-only"):
        Exported(array).__dlpack__()


@pytest.mark.parametrize(
    "share",
    [
        shared,
        lambda a: Exported(a).__dlpack__(),
        lambda a: Exported(a).__dlpack__(max_version=(1, 0)),
        lambda a: np.from_dlpack(Exported(a)),
        lambda a: np.from_dlpack(Exported(a, legacy=True)),
    ],
)
def test_memory_lives_exactly_as_long_as_its_user(share):
    array = np.ones(4)
    alive = weakref.ref(array)
    user = share(array)
    del array
    gc.collect()
    assert alive() is not None
    del user
    assert alive() is None


def test_a_capsule_dropped_while_an_exception_unwinds_keeps_that_exception():
    with pytest.raises(ZeroDivisionError):
        print(Exported(BASE).__dlpack__(), np.from_dlpack(Exported(BASE)), 1 / 0)


def test_capsules_may_outlive_the_interpreter():
    code = (
        "import builtins, numpy as np\n"
        "from treadle.runtime.formats import dlpack\n"
        "a = np.ones(3)\n"
        "builtins.kept = dlpack.export(dlpack.consume(a)[0], a), dlpack.consume(a)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("source", "reason"),
    [([1], "no __dlpack__"), (np.ones(2, ">f4"), "byte order")],
)
def test_what_cannot_be_shared_is_refused(source, reason):
    with pytest.raises(ArgumentError, match=reason):
        dlpack.consume(source)


def test_narrow_floats_cross_to_and_from_torch():
    torch = pytest.importorskip("torch")
    for name in ("bfloat16", "float8_e4m3fn", "float8_e5m2"):
        tensor = torch.tensor([[1.0, -2.0], [0.5, 3.0]]).to(getattr(torch, name)).T
        array = shared(tensor)
        assert array.astype(float).tolist() == [[1.0, 0.5], [-2.0, 3.0]]
        back = torch.from_dlpack(Exported(array))
        assert (back.dtype, back.data_ptr()) == (tensor.dtype, tensor.data_ptr())
        assert back.float().tolist() == tensor.float().tolist()
    with pytest.raises(ArgumentError, match="detach"):
        dlpack.consume(torch.ones(2, requires_grad=True))
    with pytest.raises(ArgumentError, match="resolve_neg"):
        dlpack.consume(torch.tensor([1j]).conj().imag)
