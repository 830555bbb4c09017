import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from treadle.compiler import global_idx
from treadle.core import as_dtype
from treadle.mesh import Mixed, agreement, init, spawn
from treadle.mesh.communicator import DATA, HEADERS, Communicator
from treadle.mesh.local import LocalCommunicator
from treadle.runtime import Stream, asarray, kernel, zeros

checks = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("collective_checks.py"))))


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_collectives_match_numpy(ranks):
    spawn(lambda mesh: checks.check_all(mesh.group("world")), ranks, timeout=120)


def test_groups_number_their_members_in_the_given_order():
    def run(mesh):
        group = mesh.add_group("odd", [3, 0, 2])
        if mesh.in_group("odd"):
            checks.check_shapes(group)
        return [mesh.group(name).all_gather(mesh.rank).tolist() for name in ("tp", "pp", "dp")]

    assert spawn(run, 8, Mixed(2, 2, 2), timeout=120)[5] == [[4, 5], [5, 7], [1, 5]]


def test_large_groups_relay_their_headers():
    def run(mesh):
        checks.check_shapes(mesh.group(), shapes=[(3, 20)])
        checks.check_disagreements(mesh.group())
        assert mesh.group().all_reduce(1) == mesh.world_size

    spawn(run, agreement.DIRECT_RANKS + 3, timeout=120)


def test_a_communicator_needs_no_collectives_of_its_own(monkeypatch):
    monkeypatch.delattr(Communicator, "has_collectives")  # as one that has no base class
    spawn(lambda mesh: checks.check_bits(mesh.group(), [1001]), 3, timeout=120)


def test_messages_are_cut_into_pieces(monkeypatch):
    monkeypatch.setattr(LocalCommunicator, "message_bytes", 50)
    monkeypatch.setattr(LocalCommunicator, "piece_bytes", 72)
    spawn(lambda mesh: checks.check_shapes(mesh.group()), 3, timeout=120)
    spawn(lambda mesh: checks.check_dtypes(mesh.group(), lengths=[330]), 3, timeout=120)


@pytest.mark.parametrize(("length", "channels"), [(2, [HEADERS]), (1 << 14, [HEADERS, DATA])])
def test_a_small_all_reduce_takes_few_round_trips(monkeypatch, length, channels):
    exchange, seen = LocalCommunicator.exchange, ([], [], [])

    def counted(self, sends, receives, channel, timeout):
        seen[self.rank].append(channel)
        exchange(self, sends, receives, channel, timeout)

    def run(mesh):
        xs = [np.full(length, mesh.rank + turn, np.float32) for turn in (0, 10)]
        return [set(total) for total in [mesh.group().all_reduce(x) for x in xs]]

    monkeypatch.setattr(LocalCommunicator, "exchange", counted)
    assert spawn(run, 3) == [[{3}, {33}]] * 3
    assert seen == (2 * channels,) * 3


@pytest.mark.parametrize("length", [1, 1000, 1_100_000])
def test_arithmetic(length):
    def reduce(values, dtype, op):
        def run(mesh):
            return mesh.group().all_reduce(np.full(length, values[mesh.rank], dtype), op)

        first, *others = spawn(run, len(values))
        assert all(other.tobytes() == first.tobytes() for other in others)
        return first[-1]

    assert reduce([2048, 1, 1], np.float16, "sum") == 2050  # half precision would stay at 2048
    assert reduce([256, 1, 1], as_dtype("bfloat16"), "sum") == 258
    assert reduce([60000, 60000], np.float16, "mean") == 60000
    assert reduce([60000, 60000], np.float16, "sum") == np.inf
    assert reduce([1, 1e30, -1e30, 2], np.float32, "sum") == 2  # in rank order
    assert reduce([200, 201], np.uint8, "mean") == 200.5
    assert reduce([200, 100], np.uint8, "sum") == 44
    assert reduce([2**63, 1], np.uint64, "sum") == 2**63 + 1
    assert reduce([1j, 2j], np.complex64, "prod") == -2
    assert reduce([1, 2], ">f4", "sum") == 3
    assert reduce([True, False], bool, "max") and not reduce([True, False], bool, "min")
    for op in ("min", "max"):
        assert np.isnan([reduce([np.nan, 1], "f4", op), reduce([1, np.nan], "f4", op)]).all()


def test_numbers_and_many_axes():
    def run(mesh):
        deep = np.ones((1,) * 60 + (100, 10))
        return mesh.group().all_reduce(mesh.rank + 1), mesh.group().all_reduce(deep).sum()

    assert spawn(run, 3) == [(6, 3000)] * 3


def test_ranks_may_hold_different_kinds_of_array():
    def run(mesh):
        x = np.full(500, mesh.rank + 1.0)
        return np.asarray(mesh.group().all_reduce(asarray(x) if mesh.rank else x))[0]

    assert spawn(run, 2) == [3, 3]


@kernel
def add_slowly(x, times):
    for _ in range(times):
        x[global_idx.x] = x[global_idx.x] * 1.0000001 // 1 + 1


def test_collectives_are_ordered_with_streams():
    def run(mesh):
        x = zeros(512)
        with Stream():
            add_slowly[2, 256](x, 100_000)
        mesh.group().all_reduce(x, out=x)
        add_slowly[2, 256](x, 1)
        return set(x.tolist())

    assert spawn(run, 2) == [{200_001}] * 2


def test_a_result_may_reuse_memory_that_a_queued_kernel_writes():
    def run(mesh):
        x = asarray(np.ones(512, np.float32))
        add_slowly[2, 256](zeros(512), 100_000)
        total = mesh.group().all_reduce(x)
        total.runtime.synchronize()
        return set(total.tolist())

    assert spawn(run, 2) == [{2}] * 2


def test_init_alone_is_a_world_of_one():
    mesh = init()
    assert (mesh.rank, mesh.world_size) == (0, 1)
    assert mesh.group("dp").all_reduce([1, 2], "mean").tolist() == [1, 2]


def test_init_within_spawn_gives_that_rank():
    assert spawn(lambda _: init(Mixed(tp=2)).group("tp").all_reduce(1), 2) == [2, 2]
