import os
import subprocess
import sys
import threading

import numpy as np
import pytest

from treadle import compiler as tc
from treadle import core
from treadle.runtime import Runtime, asarray, kernel, zeros
from treadle.runtime.driver import Code, Interface, Region


@pytest.fixture
def device():
    try:
        return core.device("opencl")
    except core.DeviceNotFoundError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture
def driver(device):
    return zeros(1, np.uint8, device).runtime.driver


@kernel
def fill(x, value):
    x[tc.global_idx.x] = value


def in_a_new_process(tmp_path, script, **environment):
    header = "import numpy as np\nfrom treadle import compiler as tc, core, runtime as rt\n"
    (tmp_path / "script.py").write_text(header + script)
    done = subprocess.run(
        [sys.executable, tmp_path / "script.py"],
        env=os.environ | {"TREADLE_CACHE_DIR": str(tmp_path / "cache")} | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


DOUBLE = """
@rt.kernel
def double(x):
    x[tc.global_idx.x] *= 2
"""


def test_a_driver_on_the_cpu_never_outranks_the_cpu(device):
    from treadle_opencl.devices import features_of, native_devices

    assert (device.kind == "software") == features_of(native_devices()[device.id]).is_cpu
    assert device.memory_mb > 0
    assert device.compute_units > 0


def test_without_a_platform_the_error_has_a_remedy(tmp_path):
    script = """
import pyopencl
from pyopencl._cl import _ErrorRecord

def none():
    raise pyopencl.LogicError(_ErrorRecord("clGetPlatformIDs", -1001, "none"))

pyopencl.get_platforms = none
try:
    core.device("opencl")
except core.DeviceNotFoundError as error:
    print(error)
"""
    assert "pocl-binary-distribution" in in_a_new_process(tmp_path, script)


def test_a_second_process_loads_the_cached_binary(device, tmp_path):
    script = f"""
from treadle_opencl import driver
build = driver.compile_binary
driver.compile_binary = lambda *args: print("compiled") or build(*args)
{DOUBLE}
x = rt.asarray(np.int32([4]), "opencl")
double[1, 1](x)
print(x.item())
"""
    assert in_a_new_process(tmp_path, script) == "compiled\n8\n"
    assert in_a_new_process(tmp_path, script) == "8\n"


def test_two_devices(device, tmp_path):
    if "Portable Computing Language" not in device.name:
        pytest.skip("only PoCL offers a second device on request")
    script = f"""{DOUBLE}
x = rt.asarray(np.int32([4]), "opencl:0")
double[1, 1](x)
y = x.to("opencl:1")
double[1, 1](y)
print(x.item(), y.item(), y.device)
"""
    name = "pthread" if "pthread" in device.name else "cpu"
    assert in_a_new_process(tmp_path, script, POCL_DEVICES=f"{name} {name}") == "8 16 opencl:1\n"


def test_a_full_device_makes_the_pool_give_back_what_it_caches(device, tmp_path):
    """The mock has 40 MiB. As on a GPU, a plain `Buffer` would not notice that they are taken."""
    script = """
import pyopencl
from pyopencl._cl import _ErrorRecord
from treadle_opencl import driver

held, real, free = {}, driver.ImmediateAllocator, driver.OpenCLDriver.free

def allocator(queue):
    def allocate(nbytes):
        if sum(held.values()) + nbytes > 40 << 20:
            print("full")
            raise pyopencl.MemoryError(_ErrorRecord("clEnqueueMigrateMemObjects", -4, "full"))
        memory = real(queue)(nbytes)
        held[memory.int_ptr] = nbytes
        return memory
    return allocate

driver.ImmediateAllocator = allocator
driver.OpenCLDriver.free = lambda self, memory: (held.pop(memory.int_ptr), free(self, memory))
rt.asarray(np.ones(20 << 20, np.uint8), "opencl").numpy()
x = rt.asarray(np.full(28 << 20, 7, np.uint8), "opencl")
print("reclaimed")
try:
    rt.empty(20 << 20, np.uint8, "opencl")
except core.OutOfMemoryError:
    print("refused", (x.numpy() == 7).all())
"""
    assert in_a_new_process(tmp_path, script) == "full\nreclaimed\nfull\nfull\nrefused True\n"


def test_a_refused_source_gives_the_compilers_log(driver, capfd):
    with pytest.raises(core.CompileError, match="no_such_name"):
        driver.compile(Code("__kernel void k() { no_such_name; }", {"options": ""}))


def test_a_foreign_binary_is_an_error(driver):
    info = {"options": "", "entry": "k", "from_source": False}
    interface = Interface("k", (1, 1, 1), (), (), (), info)
    with pytest.raises(core.TreadleError, match="could not load kernel k"):
        driver.load(b"no program" * 10, interface)


@pytest.mark.parametrize("size", [5, 2**20 + 5])
def test_the_source_of_a_write_may_change_at_once(driver, size):
    memory, queue = driver.allocate(size + 3), driver.create_queue()
    data, back = np.full(size, 7, np.uint8), np.zeros(size, np.uint8)
    queue.write(Region(memory, 3, size), data.data)
    data[:] = 9
    queue.read(Region(memory, 3, size), back.data)
    queue.close()
    driver.free(memory)
    assert (back == 7).all()


def test_arguments_that_compare_equal_are_still_passed(device):
    x = zeros(1, np.float32, device)
    for value in (0.0, -0.0, 0.0):
        fill[1, 1](x, value)
        assert np.signbit(x.item()) == np.signbit(value)


def test_runtimes_in_different_threads_share_a_program(device):
    results = {}

    def work(number):
        with Runtime(device) as runtime:
            x = zeros((100, 8), np.int32, runtime)
            for row in range(100):
                fill[1, 8](x[row], number * row)
            results[number] = x.numpy()

    threads = [threading.Thread(target=work, args=(number,)) for number in (1, 2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for number in (1, 2, 3):
        assert (results[number] == number * np.arange(100)[:, None]).all()


def test_local_arrays_fit_a_cpu_drivers_stack_or_are_refused(device):
    if device.kind != "software":
        pytest.skip("the limit is for drivers that run on the CPU")

    @kernel
    def reverse(x, size: tc.Const):
        own = tc.local(size, np.int32)
        for k in range(size):
            own[k] = k + tc.thread_idx.x
        tc.sync_threads()
        x[tc.thread_idx.x] = own[x[tc.thread_idx.x]]

    x = asarray(np.full(256, 1023, np.int32), device)
    reverse[1, 256](x, 1024)
    assert (x.numpy() == 1023 + np.arange(256)).all()
    with pytest.raises(core.UnsupportedError, match="local arrays in a block"):
        reverse[1, 256](x, 1028)


@kernel
def exchange_twice(x, out):
    values, flags = tc.shared(64, np.int32), tc.shared(64, np.int32)
    t = tc.thread_idx.x
    values[t], flags[t] = x[t], x[t] & 1
    tc.sync_threads()
    value, flag = values[t ^ 6], flags[t ^ 6]
    tc.sync_threads()
    out[t] = value if flag else -1
    values[t], flags[t] = t, t & 16
    tc.sync_threads()
    out[64 + t] = values[63 - t] + flags[63 - t]


def test_a_value_read_before_a_barrier_is_not_read_again_after_it(device):
    t = np.arange(64, dtype=np.int32)
    out = zeros(128, np.int32, device)
    exchange_twice[1, 64](asarray(2 * t + 101, device), out)
    assert out.numpy().tolist() == [*(2 * (t ^ 6) + 101), *(t + (t & 16))[::-1]]
