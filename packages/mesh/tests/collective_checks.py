"""Every collective against NumPy. Each member of a group calls these, over any communicator."""

import functools

import numpy as np

from treadle.core import MeshError, as_dtype
from treadle.core.dtypes import DTYPE_NAMES
from treadle.runtime import Array, asarray, capture, zeros

NUMBERS = [name for name in DTYPE_NAMES if name != "bool"]
FUNCTIONS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}


def values_of(rank, shape, dtype="float32"):
    """Small whole numbers, whose sums and products are exact in float64."""
    return np.asarray(np.random.default_rng(rank).integers(1, 4, shape)).astype(as_dtype(dtype))


def reduced(arrays, op):
    dtype, wide = arrays[0].dtype, [array.astype(np.float64) for array in arrays]
    if op == "mean":
        return np.asarray(np.mean(wide, axis=0)).astype(np.float64 if dtype.kind in "iu" else dtype)
    return np.asarray(functools.reduce(FUNCTIONS[op], wide)).astype(dtype)


def same(found, expected, kind=None):
    assert kind is None or type(found) is kind, type(found)
    found = np.asarray(found)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), (found, expected)
    assert np.array_equal(found, expected), (found, expected)


def check_dtypes(group, place=np.asarray, lengths=(3, 401), dtypes=NUMBERS):
    for dtype in dtypes:
        for length in lengths:
            everyone = [values_of(rank, length, dtype) for rank in range(group.size)]
            x = place(everyone[group.rank].copy())
            for op in (*FUNCTIONS, "mean"):
                same(group.all_reduce(x, op), reduced(everyone, op), type(x))
            same(group.all_gather(x), np.concatenate(everyone), type(x))
            same(x, everyone[group.rank])


def check_shapes(group, place=np.asarray, shapes=((5, 37), (1, 2), (0, 3))):
    """Uneven and empty shards, on both axes, of an operand that is a reversed transpose."""
    rank, size, root = group.rank, group.size, group.size - 1
    for shape in shapes:
        everyone = [values_of(member, shape) for member in range(size)]
        x, total = place(everyone[rank][::-1].T.copy()).T[::-1], reduced(everyone, "sum")
        same(group.all_reduce(x), total, type(x))
        same(group.broadcast(x, root), everyone[root], type(x))
        same(group.broadcast(x if rank == root else None, root), everyone[root], type(x))
        for axis in (0, -1):
            shards = [np.array_split(array, size, axis)[rank] for array in (total, *everyone)]
            same(group.reduce_scatter(x, axis=axis), shards[0], type(x))
            same(group.scatter(x if rank == root else None, root, axis), shards[-1], type(x))
            same(group.all_to_all(x, axis), np.concatenate(shards[1:], axis), type(x))
            same(group.all_to_all(x, axis, 1), np.concatenate(shards[1:], 1))
            same(group.all_gather(x, axis), np.concatenate(everyone, axis), type(x))
            same(group.unshard(group.shard(place(total), axis), axis), total, type(x))
            gathered = group.gather(x, root, axis)
            if rank == root:
                same(gathered, np.concatenate(everyone, axis), type(x))
            else:
                assert gathered is None
        same(group.send_recv(x, (rank + 1) % size, (rank - 1) % size), everyone[rank - 1], type(x))
        if rank == 0 != root:
            group.send(x, root)
        elif rank == root != 0:
            same(group.recv(0), everyone[0], type(x))
        same(x, everyone[rank])
    group.barrier()


def check_outputs(group, place=np.asarray, lengths=(4, 1001, 600_001)):
    """`out` as the operand, as a view with gaps, and overlapping the operand in part."""
    for length in lengths:
        everyone = [values_of(rank, length) for rank in range(group.size)]
        own, total = everyone[group.rank], reduced(everyone, "sum")
        x = place(own.copy())
        assert group.all_reduce(x, out=x) is x
        same(x, total)
        spaced = place(np.zeros((length, 2), np.float32))
        group.all_reduce(place(own), out=spaced[:, 1])
        same(spaced, np.stack([total * 0, total], 1))
        shifted = place(np.concatenate([own, own[:1]]))
        same(group.all_reduce(shifted[:-1], out=shifted[1:]), total)
        whole = place(np.tile(own, group.size))
        same(group.all_gather(whole[:length], out=whole), np.concatenate(everyone))
        x = place(own.copy())
        assert group.broadcast(x, out=x) is x
        same(x, everyone[0])


def check_bits(group, lengths=(24_001, 48_001, 200_003)):
    """Sums in rank order and integers that wrap, at lengths that travel in each of the ways."""
    for length in lengths:
        draws = [np.random.default_rng(rank) for rank in range(group.size)]
        floats = [
            np.float32(draw.normal(size=length) * 10.0 ** (r % 3)) for r, draw in enumerate(draws)
        ]
        words = [draw.integers(0, 2**64, length, np.uint64) for draw in draws]
        cases = [(floats, "sum")]
        for dtype in ("i2", "i4", "u4", "i8", "u8") if length < 40_000 else ["i4"]:
            cases += [([each.astype(dtype) for each in words], op) for op in FUNCTIONS]
        for everyone, op in cases:
            x, expected = everyone[group.rank], functools.reduce(FUNCTIONS[op], everyone)
            x.flags.writeable = False
            same(group.all_reduce(x, op), expected)
        x, even = floats[group.rank], length // group.size * group.size
        total, shards = (
            functools.reduce(np.add, floats),
            [f[:even].reshape(group.size, -1) for f in floats],
        )
        same(group.reduce_scatter(x[:even]), np.split(total[:even], group.size)[group.rank])
        same(group.all_to_all(x[:even]), np.concatenate([each[group.rank] for each in shards]))
        same(
            group.all_to_all(shards[group.rank].T, 1), np.stack([s[group.rank] for s in shards], 1)
        )
        same(group.broadcast(x, 1), floats[1])
        same(
            group.all_reduce(np.int16(words[group.rank] >> 60), "mean"),
            np.mean([w >> 60 for w in words], 0),
        )


def calls_on(group, x):
    """Each collective's name, arguments and options, for a `x` of two axes."""
    rank, size, root = group.rank, group.size, group.size - 1
    calls = [
        ("barrier", (), {}),
        ("all_reduce", (x,), {}),
        ("all_reduce", (x[0, :2], "max"), {}),
        ("reduce_scatter", (x,), {"axis": 1}),
        ("all_gather", (x.T,), {}),
        ("gather", (x, root), {}),
        ("broadcast", (x if rank == root else None, root), {}),
        ("scatter", (x if rank == root else None, root), {}),
        ("all_to_all", (x, 0, 1), {}),
        ("unshard", (x[: rank + 1],), {}),
        ("send_recv", (x, (rank + 1) % size, (rank - 1) % size), {}),
    ]
    if rank in (0, root) and root:
        calls.append(("recv", (0,), {}) if rank else ("send", (x, root), {}))
    return calls


def check_capture(group, shapes=((5, 37), (3, 70_001))):
    """Replays give what plain calls give, which the checks above compare with NumPy."""
    for shape in shapes:
        given, x, total = zeros(shape), zeros(shape), zeros(shape)
        calls = calls_on(group, x)
        with capture() as graph:
            x.copy_from(given)
            results = [getattr(group, name)(*args, **options) for name, args, options in calls]
            total.copy_from(x)
            for _ in range(2):  # each takes the memory of a temporary that the last one dropped
                total.copy_from(group.all_reduce(total.copy()))
            assert group.all_reduce(total, out=total) is total
        for seed in (0, 100, 200):
            everyone = [values_of(seed + rank, shape) for rank in range(group.size)]
            given.copy_from(everyone[group.rank])
            graph.replay()
            same(total, reduced(everyone, "sum") * group.size**2)
            for (name, args, options), result in zip(calls, results, strict=True):
                expected = getattr(group, name)(*args, **options)
                assert result is None if expected is None else np.array_equal(result, expected)


def check_async(group, place=np.asarray, shapes=((5, 37), (3, 70_001))):
    """All are under way at once, and their operand is overwritten before any is waited for."""
    for shape in shapes:
        everyone = [values_of(rank, shape) for rank in range(group.size)]
        x, total = place(everyone[group.rank].copy()), place(everyone[group.rank].copy())
        calls = calls_on(group, x)
        plain = [getattr(group, name)(*args, **options) for name, args, options in calls]
        works = [getattr(group, name)(*args, **kw, async_op=True) for name, args, kw in calls]
        for _ in range(2):
            last = group.all_reduce(total, out=total, async_op=True)
        x[...] = -1
        assert last.wait() is total and all(work.is_completed() for work in works)
        same(total, reduced(everyone, "sum") * group.size)
        for work, expected in zip(works, plain, strict=True):
            assert type(work.wait()) is type(expected) and np.array_equal(work.wait(), expected)


def refusal(call, *args, **options):
    try:
        call(*args, **options)
    except MeshError as error:
        return str(error)
    raise AssertionError(f"{call} raised no MeshError")


def check_disagreements(group):
    """The last member differs. Every member is told so, and the group still works."""
    is_odd, x = group.rank == group.size - 1, np.ones(4, np.float32)
    odd_rank = f"rank {group.ranks[-1]} called"
    text = refusal(group.all_reduce, x[:2] if is_odd else x)
    assert f"{odd_rank} all_reduce(float32 (2,), sum)" in text and "(4,)" in text, text
    text = refusal(group.all_reduce, x.view(np.int32) if is_odd else x)
    assert f"{odd_rank} all_reduce(int32 (4,), sum)" in text and "float32" in text, text
    text = refusal(group.all_reduce, x, "max" if is_odd else "sum")
    assert f"{odd_rank} all_reduce(float32 (4,), max)" in text, text
    text = refusal(group.all_gather if is_odd else group.all_reduce, x)
    assert f"{odd_rank} all_gather" in text and "all_reduce" in text, text
    text = refusal(group.all_gather, x[:2] if is_odd else x)
    assert "use unshard" in text, text
    for lengths in ((500, 501), (4, 500), (500, 600_001)):  # each has its own way to travel
        text = refusal(group.all_reduce, np.ones(lengths[is_odd], np.float32))
        assert f"{odd_rank} all_reduce(float32 ({lengths[1]},), sum)" in text, text
    text = refusal(group.broadcast, x, src=int(is_odd))
    assert "src=0" in text and "src=1" in text, text
    same(group.all_reduce(x), x * group.size)


def check_all(group):
    check_dtypes(group)
    for place in (np.asarray, asarray):
        check_shapes(group, place)
        check_outputs(group, place)
        check_async(group, place)
    check_capture(group)
    assert type(group.all_reduce(asarray([1.0]))) is Array
    if group.size > 1:
        check_disagreements(group)
