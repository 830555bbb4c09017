"""Write a GPU kernel once; run it on any GPU, or at vector speed on the CPU.

Each name is imported from its package on first use, so `import treadle` costs next to nothing.
"""

import os
import pkgutil
import typing

__path__ = pkgutil.extend_path(__path__, __name__)  # the other distributions add subpackages
__path__.append(os.path.join(os.path.dirname(__file__), "_missing"))

if typing.TYPE_CHECKING:
    from treadle import blas as blas
    from treadle import mesh as mesh
    from treadle import numba as numba
    from treadle import random as random
    from treadle import torch as torch
    from treadle import triton as triton
    from treadle import xp as xp
    from treadle.compiler import Const as Const
    from treadle.compiler import atomic as atomic
    from treadle.compiler import bit_reverse as bit_reverse
    from treadle.compiler import bitcast as bitcast
    from treadle.compiler import block as block
    from treadle.compiler import block_dim as block_dim
    from treadle.compiler import block_idx as block_idx
    from treadle.compiler import clz as clz
    from treadle.compiler import dynamic_shared as dynamic_shared
    from treadle.compiler import fence as fence
    from treadle.compiler import ffs as ffs
    from treadle.compiler import fma as fma
    from treadle.compiler import func as func
    from treadle.compiler import global_idx as global_idx
    from treadle.compiler import global_size as global_size
    from treadle.compiler import grid_dim as grid_dim
    from treadle.compiler import kernel_context as kernel_context
    from treadle.compiler import local as local
    from treadle.compiler import mat as mat
    from treadle.compiler import matrix as matrix
    from treadle.compiler import popcount as popcount
    from treadle.compiler import prefetch as prefetch
    from treadle.compiler import rsqrt as rsqrt
    from treadle.compiler import shared as shared
    from treadle.compiler import sync_grid as sync_grid
    from treadle.compiler import sync_threads as sync_threads
    from treadle.compiler import thread_idx as thread_idx
    from treadle.compiler import tile as tile
    from treadle.compiler import vec as vec
    from treadle.compiler import warp as warp
    from treadle.core import ArgumentError as ArgumentError
    from treadle.core import CompileError as CompileError
    from treadle.core import Device as Device
    from treadle.core import DeviceNotFoundError as DeviceNotFoundError
    from treadle.core import DomainError as DomainError
    from treadle.core import KernelError as KernelError
    from treadle.core import LaunchError as LaunchError
    from treadle.core import MeshError as MeshError
    from treadle.core import OutOfMemoryError as OutOfMemoryError
    from treadle.core import TreadleError as TreadleError
    from treadle.core import UnsupportedError as UnsupportedError
    from treadle.core import bfloat16 as bfloat16
    from treadle.core import bool_ as bool_
    from treadle.core import ceil_div as ceil_div
    from treadle.core import complex64 as complex64
    from treadle.core import complex128 as complex128
    from treadle.core import device as device
    from treadle.core import devices as devices
    from treadle.core import float8_e4m3fn as float8_e4m3fn
    from treadle.core import float8_e5m2 as float8_e5m2
    from treadle.core import float16 as float16
    from treadle.core import float32 as float32
    from treadle.core import float64 as float64
    from treadle.core import int8 as int8
    from treadle.core import int16 as int16
    from treadle.core import int32 as int32
    from treadle.core import int64 as int64
    from treadle.core import uint8 as uint8
    from treadle.core import uint16 as uint16
    from treadle.core import uint32 as uint32
    from treadle.core import uint64 as uint64
    from treadle.core import use_device as use_device
    from treadle.cudacpp import CudaModule as CudaModule
    from treadle.grad import Tape as Tape
    from treadle.runtime import Array as Array
    from treadle.runtime import Event as Event
    from treadle.runtime import Graph as Graph
    from treadle.runtime import Kernel as Kernel
    from treadle.runtime import Runtime as Runtime
    from treadle.runtime import Stream as Stream
    from treadle.runtime import analyze as analyze
    from treadle.runtime import asarray as asarray
    from treadle.runtime import autotune as autotune
    from treadle.runtime import benchmark as benchmark
    from treadle.runtime import capture as capture
    from treadle.runtime import current_stream as current_stream
    from treadle.runtime import deferred_faults as deferred_faults
    from treadle.runtime import empty as empty
    from treadle.runtime import from_dlpack as from_dlpack
    from treadle.runtime import full as full
    from treadle.runtime import kernel as kernel
    from treadle.runtime import memory_stats as memory_stats
    from treadle.runtime import occupancy as occupancy
    from treadle.runtime import persistent as persistent
    from treadle.runtime import pipeline as pipeline
    from treadle.runtime import profile as profile
    from treadle.runtime import release_memory as release_memory
    from treadle.runtime import sanitize as sanitize
    from treadle.runtime import synchronize as synchronize
    from treadle.runtime import zeros as zeros

    __version__: str
else:
    from treadle._lazy import __dir__ as __dir__
    from treadle._lazy import __getattr__ as __getattr__

del os, pkgutil, typing
