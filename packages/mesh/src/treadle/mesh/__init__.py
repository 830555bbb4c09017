"""Devices arranged for parallel work, and collectives between their ranks."""

from treadle.mesh.device_mesh import DeviceMesh
from treadle.mesh.groups import Group
from treadle.mesh.launching import SHARD_START, Split
from treadle.mesh.layers import ColumnParallelLinear, RowParallelLinear, pipeline
from treadle.mesh.starting import init, spawn
from treadle.mesh.topologies import (
    DataParallel,
    Mixed,
    PipelineParallel,
    TensorParallel,
    Topology,
)
from treadle.mesh.work import Work

__all__ = [
    "SHARD_START",
    "ColumnParallelLinear",
    "DataParallel",
    "DeviceMesh",
    "Group",
    "Mixed",
    "PipelineParallel",
    "RowParallelLinear",
    "Split",
    "TensorParallel",
    "Topology",
    "Work",
    "init",
    "pipeline",
    "spawn",
]
