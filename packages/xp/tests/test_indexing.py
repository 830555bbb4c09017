import numpy as np
import pytest

from treadle import xp
from treadle.core import ArgumentError, KernelError
from treadle.runtime import asarray


def generated_key(on, shape):
    """It has some mask or integer array. NumPy may yet refuse it."""
    key, axis, common = [], 0, on.shape(most_axes=2)
    while axis < len(shape):
        n, kind = shape[axis], on.pick(["slice", "int", "ints", "ints", "mask", "new", "rest"])
        if kind == "mask":
            key.append(on.values(shape[axis : axis + on.pick([0, 1, 1, 2])], "bool"))
            axis += key[-1].ndim
        elif kind == "ints":
            own = tuple(on.pick([extent, extent, 1]) for extent in common)
            key.append(np.asarray(on.random.integers(-n, n, own, np.int32)))
        elif kind == "rest":
            key.append(...)
        else:
            key.append({"slice": slice(None, None, -2), "int": n - 1, "new": None}[kind])
        axis += kind not in ("mask", "new")
    return tuple(key) if any(isinstance(part, np.ndarray) for part in key) else None


def test_generated_indices_read_and_assign_as_numpys(on):
    done = 0
    while done < 40:
        x, a = on.pair(on.shape(1, 3, empty=False))
        if (key := generated_key(on, a.shape)) is None:
            continue
        ours = tuple(on.pick([p, on.strided(p)]) if isinstance(p, np.ndarray) else p for p in key)
        try:
            wanted = a[key]
        except IndexError:
            with pytest.raises(IndexError):
                x[ours]
            continue
        on.check(x[ours], wanted)
        y, b = on.pair(wanted.shape[on.pick([0, 0, 1, 9]) :])
        x[ours], a[key] = y, b
        on.check(x, a)
        done += 1


@pytest.mark.parametrize("dtype", ["float32", "uint8", "complex64"])
def test_masks(on, in_order, dtype):
    for shape in [(), (0,), (33,), (70, 9), (4096,), (65_536,), (3, 70_001)]:
        x, a = on.pair(shape, dtype)
        mask = np.asarray(on.random.random(shape) < on.pick([0, 0.01, 0.5, 1]))
        on.check(x[on.strided(mask)], a[mask])
        if shape:
            for got, wanted in zip(xp.nonzero(asarray(mask)), mask.nonzero(), strict=True):
                on.check(got, wanted, "int32")


def test_the_last_of_equal_indices_wins(on, in_order):
    x, index = xp.zeros(7, dtype=xp.int32), on.random.integers(-7, 7, 50_000, np.int32)
    x[asarray(index)] = xp.arange(index.size)
    wanted = np.zeros(7, np.int32)
    wanted[index] = np.arange(index.size)
    on.check(x, wanted)


def test_assignments_that_overlap_or_convert(cpu):
    def steps(a):
        a[a[::-1]] = a
        a[a > 2] += 10
        a[[0, 1]] = 2.7
        a[a < 2] = a[-1]
        a[[True, False] * 3] = [7, 8, 9]
        a[[]] = 1
        return a

    cpu.check(steps(xp.arange(6)), steps(np.arange(6, dtype=np.int32)))


def test_records_can_be_selected(cpu):
    a = np.array([(1, 2.0), (3, 4.0), (5, 6.0)], [("n", "i4"), ("x", "f4")])
    x = asarray(a)
    cpu.check(x[x["n"] > 1], a[1:])
    x[[0, 2]] = x[[2, 0]]
    cpu.check(xp.concat([x, x]), np.concatenate([a[::-1]] * 2))


def test_take_and_repeat(on):
    x, a = on.pair((5, 40, 3))
    index, counts = on.random.integers(-5, 5, (9, 1, 3), np.int32), on.values(40, "uint8")
    on.check(xp.take(x, asarray(index[:, 0, 0]), axis=-2), a.take(index[:, 0, 0], -2))
    on.check(xp.take_along_axis(x, asarray(index), axis=0), np.take_along_axis(a, index, 0))
    on.check(xp.repeat(x, asarray(counts), axis=1), a.repeat(counts, 1))
    on.check(xp.repeat(x, 2), a.repeat(2))


def test_an_index_out_of_range_touches_nothing_else(on):
    whole = xp.arange(10)
    for index in (5, -6):
        with pytest.raises(KernelError, match=f"index {index} is out of range for an axis of 5"):
            whole[:5][xp.asarray([0, index])].numpy()
    whole[:5][xp.asarray([5])] = -1
    with pytest.raises(KernelError, match="out of range"):
        whole.numpy()
    on.check(whole, np.arange(10), "int32")


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ([0, 3], r"index 3 is out of range for an axis of 3, in shape \(3, 4\)"),
        ([0.5], "must hold integers or bools"),
        ([True, False], r"mask of shape \(2,\) does not match shape \(3, 4\)"),
        (([0, 1], [0, 1, 2]), r"shapes \(2,\) and \(3,\) do not broadcast"),
        (([0], [0], [0]), "too many indices"),
    ],
)
def test_refusals(cpu, key, message):
    x = xp.zeros((3, 4))
    with pytest.raises(IndexError, match=message):
        x[key]
    with pytest.raises(ArgumentError, match=message):
        x[key] = 1
    assert not x.any()
