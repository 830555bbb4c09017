"""td.analyze gives the textbook figures, and those that NumPy counts for random accesses."""

import json

import numpy as np
import pytest

from treadle import compiler as tc
from treadle.core import ArgumentError
from treadle.runtime import analyze, kernel


@kernel
def naive(x, out):
    out[tc.global_idx.x, tc.global_idx.y] = x[tc.global_idx.y, tc.global_idx.x]


@kernel
def tiled(x, out, pitch: tc.Const):
    tile, tx, ty = tc.shared((32, pitch), np.float32), tc.thread_idx.x, tc.thread_idx.y
    tile[ty, tx] = x[tc.global_idx.y, tc.global_idx.x]
    tc.sync_threads()
    out[32 * tc.block_idx.x + ty, 32 * tc.block_idx.y + tx] = tile[tx, ty]


def accesses(analysis):
    each = [a for line in analysis.lines for a in (*line.global_accesses, *line.shared_accesses)]
    return {(access.array, access.access): access for access in each}


def transposed(transpose, *extra):
    x, out = np.arange(4096, dtype=np.float32).reshape(64, 64), np.zeros((64, 64), np.float32)
    analysis = analyze(transpose, x, out, *extra, grid=(2, 2), block=(32, 32))
    assert (out == x.T).all()
    return analysis


def test_a_naive_transpose_writes_with_a_stride():
    analysis = transposed(naive)
    read, write = accesses(analysis)["x", "read"], accesses(analysis)["out", "write"]
    assert (read.requests, read.sectors, read.efficiency) == (128, 512, 1)
    assert (write.sectors, write.efficiency, write.stride_bytes) == (4096, 0.125, 256)
    assert "^ global write of out: strided by 256 bytes, 32 sectors a request" in str(analysis)
    (line,) = json.loads(analysis.to_json())["lines"]
    assert line["source"].startswith("out[") and line["source"] in str(analysis)
    assert [access["pattern"] for access in line["global_accesses"]] == ["coalesced", "strided"]


@pytest.mark.parametrize(("pitch", "ways"), [(32, 32), (33, 1)])
def test_a_tile_coalesces_and_padding_ends_its_conflicts(pitch, ways):
    found = accesses(transposed(tiled, pitch))
    assert found["x", "read"].efficiency == found["out", "write"].efficiency == 1
    assert (found["tile", "write"].worst_ways, found["tile", "read"].worst_ways) == (1, ways)


@kernel
def gather(x, places, out):
    board, t = tc.shared(256, x.dtype), tc.thread_idx.x
    board[t] = 0
    tc.sync_threads()
    if places[t] >= 0:
        out[t] = x[places[t]] + board[places[t]]


def gathered(places, dtype=np.float32):
    x, out = np.zeros(256, dtype), np.zeros(256, dtype)
    return analyze(gather, x, places.astype(np.int32), out, grid=1, block=256)


@pytest.mark.parametrize("dtype", [np.int8, np.float32, np.float64])
def test_random_accesses(dtype):
    places, size = np.random.default_rng(0).integers(-50, 256, 256), np.dtype(dtype).itemsize
    places[:32], places[32:64] = -1, np.arange(32) * 8
    analysis, sectors, used, ways = gathered(places, dtype), 0, 0, []
    for warp in places.reshape(8, 32)[1:]:
        starts = np.unique(warp[warp >= 0]) * size
        sectors, used = sectors + np.unique(starts // 32).size, used + starts.size * size
        phases = [part[part >= 0] * size // 4 for part in np.split(warp, 1 + (size == 8))]
        ways.append(max(np.bincount(np.unique(words) % 32).max() for words in phases))
    read, shared = accesses(analysis)["x", "read"], accesses(analysis)["board", "read"]
    assert (read.requests, read.sectors, read.efficiency) == (7, sectors, used / sectors / 32)
    assert (shared.mean_ways, shared.worst_ways) == (sum(ways) / 7, max(ways))
    (branch,) = [line for line in analysis.lines if line.source.startswith("if places")]
    assert (branch.branches, branch.divergent_branches) == (8, 6)


def test_patterns():
    t = np.arange(256)
    cases = {
        "broadcast": 0 * t,
        "coalesced": t ^ 5,
        "misaligned": t % 32 + 1,
        "strided": t % 32 * 3,
        "scattered": t * t % 251,
    }
    assert [accesses(gathered(p))["x", "read"].pattern for p in cases.values()] == list(cases)


def test_a_stride_is_between_the_lanes_that_take_part():
    t = np.arange(256)
    read = accesses(gathered(np.where(t % 4 == 1, t, -1)))["x", "read"]
    assert (read.pattern, read.stride_bytes) == ("strided", 16)


@kernel
def touch_every(row, stride):
    row[tc.thread_idx.x * stride] += 1


@kernel
def syncs_and_delegates(x, rounds):
    i = tc.global_idx.x
    for _ in range(rounds):
        x[i] += 1
        tc.sync_grid()
    if i < 2:
        touch_every[1, 32 + 32 * i](x[64:], 8)


def test_grid_syncs_and_children_are_counted_and_their_upkeep_is_not():
    x = np.zeros(576, np.int32)
    analysis = analyze(syncs_and_delegates, x, 3, grid=2, block=32)
    assert x[:64].tolist() == [3] * 64 and x[64::8].tolist() == [2] * 32 + [1] * 32
    counts = {key: (each.requests, each.sectors) for key, each in accesses(analysis).items()}
    assert counts == {
        **dict.fromkeys([("x", "read"), ("x", "write")], (6, 24)),
        **dict.fromkeys([("row", "read"), ("row", "write")], (3, 96)),
    }
    branches = {line.source: (line.branches, line.divergent_branches) for line in analysis.lines}
    assert branches["if i < 2:"] == (2, 1)


def test_it_needs_a_kernel():
    with pytest.raises(ArgumentError, match="is no kernel"):
        analyze(print, grid=1, block=1)
