"""Devices arranged for parallel work, and collectives between their ranks."""

from treadle.mesh.device_mesh import DeviceMesh, MeshStats
from treadle.mesh.groups import Group
from treadle.mesh.launching import SHARD_START, Split
from treadle.mesh.layers import ColumnParallelLinear, RowParallelLinear, pipeline
from treadle.mesh.starting import init, spawn
from treadle.mesh.topologies import (
    Coordinates,
    DataParallel,
    Mixed,
    PipelineParallel,
    TensorParallel,
    Topology,
)

__all__ = [
    "SHARD_START",
    "ColumnParallelLinear",
    "Coordinates",
    "DataParallel",
    "DeviceMesh",
    "Group",
    "MeshStats",
    "Mixed",
    "PipelineParallel",
    "RowParallelLinear",
    "Split",
    "TensorParallel",
    "Topology",
    "init",
    "pipeline",
    "spawn",
]
