"""As learns.c."""

import os
import time

import stillpoint
from mpi4py import MPI

work = bytearray(os.urandom(1 << 20).replace(b"\0", b"\1"))
work *= 32
with stillpoint.excluded(memoryview(work)[100:-100]):
    with stillpoint.fence():
        MPI.COMM_WORLD.Barrier()
    if stillpoint.is_present():
        assert MPI.COMM_WORLD.rank != 0 or stillpoint.checkpoint(stop=True)
        while stillpoint.resumes() == 0:
            time.sleep(0.001)
if MPI.COMM_WORLD.rank == 0:
    ends, middle = bool(work[99] and work[-100]), bool(work[len(work) // 2])
    print(f"resumes {stillpoint.resumes()} ends {ends:d} middle {middle:d}")
