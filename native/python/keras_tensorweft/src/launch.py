"""The job that `mpirun` or `srun` has started, of which this process is one rank."""

from __future__ import annotations

import functools
import importlib.util
from dataclasses import dataclass
from typing import Any

from tensorweft import TensorweftError, _native
from tensorweft.train._ranks import ranks_of


@dataclass(frozen=True)
class Job:
    rank: int = 0
    count: int = 1
    local_rank: int = 0
    ranks: _native.Ranks | None = None
    comm: Any = None
    obstacle: TensorweftError | None = None
    """Why several processes that were started cannot train together. They can still predict."""


@functools.cache
def job() -> Job:
    try:
        _native.Ranks.alone("mpi4py is not installed", "install it, with your MPI's module loaded")
    except TensorweftError as several:
        return _joined() if importlib.util.find_spec("mpi4py") else Job(obstacle=several)
    return Job()


def _joined() -> Job:
    from mpi4py import MPI

    try:
        ranks = ranks_of(MPI.COMM_WORLD)
    except TensorweftError as obstacle:
        return Job(obstacle=obstacle)
    return Job(ranks.rank(), ranks.count(), ranks.local_rank(), ranks, MPI.COMM_WORLD.Dup())
