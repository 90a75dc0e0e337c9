"""A pool of workers and a manager, which live through every window."""

import ctypes
import multiprocessing
import os
import sys

from mpi4py import MPI


def square(number):
    return number * number, os.getpid()


def main():
    window = ctypes.CDLL(sys.argv[1])
    context = multiprocessing.get_context(sys.argv[2])
    with context.Manager() as manager, context.Pool(2) as pool:
        sums, cycle = manager.list(), 0
        workers = {child.pid for child in multiprocessing.active_children()}
        while window.window_cycle(cycle):
            pending = pool.map_async(square, range(1000))
            window.window()
            answers = pending.get() + pool.map(square, range(10))
            assert {pid for _, pid in answers} <= workers
            sums.append(MPI.COMM_WORLD.allreduce(sum(value for value, _ in answers)))
            cycle += 1
        assert list(sums) == [MPI.COMM_WORLD.size * 332833785] * cycle


if __name__ == "__main__":
    main()
