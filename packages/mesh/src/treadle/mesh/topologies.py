"""How ranks divide into tensor, pipeline and data parallel groups."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from treadle.core import ArgumentError, MeshError
from treadle.mesh import checks


class Coordinates(NamedTuple):
    """A rank's place in each of its groups."""

    tp: int
    pp: int
    dp: int


class Topology:
    """The base of the topologies. A larger world repeats one as data-parallel replicas."""

    @property
    def _degrees(self) -> Coordinates:
        """The size of each kind of group, in a world of `expected_world_size`."""
        return Coordinates(1, 1, 1)

    @property
    def expected_world_size(self) -> int:
        return math.prod(self._degrees)

    def validate(self, world_size: int) -> range:
        """Refuses a world that is too small. Returns the ranks that no whole replica has."""
        size, needed = checks.integer(world_size, "world_size"), self.expected_world_size
        if size < needed:
            raise MeshError(
                f"{self} requires at least {needed} rank{'s' * (needed > 1)}, but the world has "
                f"{size}. Start more ranks, or choose a smaller topology."
            )
        return range(size - size % needed, size)

    def _check_counts(self, *names: str) -> None:
        for name in names:
            object.__setattr__(self, name, checks.count(getattr(self, name), name))


@dataclass(frozen=True)
class DataParallel(Topology):
    """Every rank is a replica."""


@dataclass(frozen=True)
class TensorParallel(Topology):
    """`degree` ranks share each layer. `mesh_shape` arranges them in rows and columns."""

    degree: int
    mesh_shape: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        self._check_counts("degree")
        if self.mesh_shape is None:
            return
        if not isinstance(self.mesh_shape, tuple | list) or len(self.mesh_shape) != 2:
            raise ArgumentError(f"mesh_shape is {self.mesh_shape!r}, but must be (rows, columns).")
        shape = tuple(checks.count(extent, "An extent of mesh_shape") for extent in self.mesh_shape)
        if math.prod(shape) != self.degree:
            raise MeshError(
                f"mesh_shape {shape} holds {math.prod(shape)} ranks, but the degree is "
                f"{self.degree}. Choose rows and columns whose product is the degree."
            )
        object.__setattr__(self, "mesh_shape", shape)

    @property
    def _degrees(self) -> Coordinates:
        return Coordinates(self.degree, 1, 1)


@dataclass(frozen=True)
class PipelineParallel(Topology):
    """Each of `stages` ranks has a run of layers."""

    stages: int

    def __post_init__(self) -> None:
        self._check_counts("stages")

    @property
    def _degrees(self) -> Coordinates:
        return Coordinates(1, self.stages, 1)


@dataclass(frozen=True)
class Mixed(Topology):
    """All three at once. The rank at (t, p, d) is `(d * pp + p) * tp + t`."""

    tp: int = 1
    pp: int = 1
    dp: int = 1

    def __post_init__(self) -> None:
        self._check_counts("tp", "pp", "dp")

    @property
    def _degrees(self) -> Coordinates:
        return Coordinates(self.tp, self.pp, self.dp)


def checked(topology: Topology | None) -> Topology:
    if topology is None:
        return DataParallel()
    if not isinstance(topology, Topology):
        raise ArgumentError(
            f"topology is {topology!r}, but must be one such as DataParallel() or "
            "TensorParallel(2)."
        )
    return topology


def axes(topology: Topology, world_size: int) -> dict[str, tuple[int, int]]:
    """Each standard group's size, and the distance between its ranks."""
    tp, pp, _ = topology._degrees
    used = topology.validate(world_size).start
    found = {"tp": (tp, 1), "pp": (pp, tp), "dp": (used // (tp * pp), tp * pp)}
    if isinstance(topology, TensorParallel) and topology.mesh_shape:
        rows, columns = topology.mesh_shape
        found |= {"tp_row": (columns, 1), "tp_col": (rows, columns)}
    return found


for _public in (Topology, *Topology.__subclasses__()):
    _public.__module__ = "treadle.mesh"  # pickles name it
