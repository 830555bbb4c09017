"""The runtime's services on the CPU: graph replay, pooled memory, a long run and launch cost."""

import gc
import random

import harness
import numpy as np
import psutil
from harness import Case, Probe, Row
from kernels import launch_rows

import treadle as td

STEPS = 100


@td.kernel
def add_one(x):
    x[td.global_idx.x] += 1


def tiny_kernels(replayed):
    x = td.zeros(256, td.int32, device="cpu")

    def launch_all():
        for _ in range(STEPS):
            event = add_one[1, 256](x)
        return event

    def check():
        np.testing.assert_array_equal(x.numpy(), STEPS)

    if not replayed:
        return Case(lambda: launch_all().wait(), check)
    with td.capture("cpu") as graph:
        launch_all()
    return Case(lambda: graph.replay().wait(), check)


def allocate_fill_drop(pooled, size):
    stream = td.zeros(0, td.float32, device="cpu").runtime.default_stream

    def with_treadle():
        array = td.full(size, 1.5, td.float32, device="cpu")
        stream.synchronize()
        return array

    make = with_treadle if pooled else lambda: np.full(size, 1.5, np.float32)
    return Case(make, lambda: np.testing.assert_array_equal(np.asarray(make()), 1.5))


def growth_over_a_long_run(operations):
    """The rise of the resident set, in MiB, over the second half. The first fills the pool."""
    choose = random.Random(0)
    streams = [td.Stream("cpu"), td.Stream("cpu")]
    arrays = [td.zeros(256, td.int32, device="cpu") for _ in range(64)]
    launches = [0] * len(arrays)
    resident, reserved = [], []
    for _ in range(10):
        for _ in range(operations // 10):
            slot, stream = choose.randrange(len(arrays)), choose.choice(streams)
            if choose.random() < 0.5:
                add_one[1, 256, stream](arrays[slot])
                launches[slot] += 1
            else:
                with stream:  # 1 KiB to 512 KiB
                    arrays[slot] = td.zeros(int(2 ** choose.uniform(8, 17)), td.int32, device="cpu")
                launches[slot] = 0
        assert [array[255].item() for array in arrays] == launches
        gc.collect()
        resident.append(psutil.Process().memory_info().rss / 2**20)
        reserved.append(td.memory_stats("cpu").reserved / 2**20)
    for name, sizes in (("resident", resident), ("in the pool", reserved)):
        print(f"MiB {name} after each tenth:", *(f"{size:.0f}" for size in sizes), flush=True)
    return max(resident[4:]) - resident[4]


def rows(options):
    sides = {"replay": lambda: tiny_kernels(True), "launches": lambda: tiny_kernels(False)}
    yield Row(f"{STEPS} tiny kernels", sides, at_least=5)
    size = 2**12 if options.quick else 2**24
    sides = {
        "treadle": lambda: allocate_fill_drop(True, size),
        "NumPy": lambda: allocate_fill_drop(False, size),
    }
    yield Row("allocate, fill, drop 64 MiB", sides, at_least=1)
    operations = 10**3 if options.quick else 10**6
    yield Probe(
        "a million operations, late growth", lambda: growth_over_a_long_run(operations), "MiB", 4
    )
    yield from launch_rows()


if __name__ == "__main__":
    harness.main(rows)
