"""The calls of an mpi4py communicator that training makes. mpi4py is imported only once the user has given one."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._errors import TensorweftError, invalid


class Calls:
    """They come from a thread of the native module."""

    def __init__(self, comm: Any) -> None:
        # On a copy, they cannot be taken for the user's own.
        self._comm = comm.Dup()

    def gather(self, local: NDArray[np.uint8], length: int) -> NDArray[np.uint8]:
        gathered = np.empty(length, np.uint8)
        self._comm.Allgather(local, gathered)
        return gathered

    def broadcast(self, local: NDArray[np.uint8], root: int) -> NDArray[np.uint8]:
        self._comm.Bcast(local, root)
        return local

    def sum(self, local: NDArray[np.float32], length: int) -> NDArray[np.float32]:
        sums = np.empty(length, np.float32)
        self._comm.Allreduce(local, sums)
        return sums


def ranks_of(comm: Any) -> _native.Ranks:
    if comm is None:
        return _native.Ranks.alone("this trainer has no communicator", "give it comm=MPI.COMM_WORLD, from mpi4py")
    if not hasattr(comm, "Split_type"):
        raise invalid(f"comm is a {type(comm).__name__}", "give a communicator of mpi4py, such as MPI.COMM_WORLD")
    from mpi4py import MPI

    if MPI.COMM_WORLD.size == 1:
        remedy = "start them with the launcher of the MPI that mpi4py was built for, or with srun --mpi=pmix"
        return _native.Ranks.alone("MPI has not connected them", remedy)
    if MPI.Query_thread() < MPI.THREAD_SERIALIZED:
        remedy = "leave mpi4py.rc.thread_level as it is, and use an MPI that gives MPI_THREAD_SERIALIZED or more"
        raise TensorweftError("this MPI takes calls from the main thread alone", remedy, "unsupported")
    node = comm.Split_type(MPI.COMM_TYPE_SHARED, comm.rank)
    local_rank = node.rank
    node.Free()
    return _native.Ranks(Calls(comm), comm.rank, comm.size, local_rank)
