"""Treats its files as Python programs do. Each step depends on what the steps before have left on the disk."""

import hashlib
import mmap
import os
import shutil
import sqlite3
import subprocess
import tempfile
import time
from pathlib import Path

from mpi4py import MPI

WORLD = MPI.COMM_WORLD
RANK = WORLD.rank


def folders(step, token):
    folder = Path(f"steps/{RANK}/{step}")
    os.makedirs(folder / "fields")
    (folder / "fields/u").write_text(token)
    os.symlink(step * "./" + str(step), f"steps/{RANK}/next")
    os.replace(f"steps/{RANK}/next", f"steps/{RANK}/latest")
    if step >= 2:
        old = Path(f"steps/{RANK}/{step - 2}")
        token += (old / "fields/u").read_text()
        if step % 4:
            shutil.rmtree(old)
        else:
            old.rename(f"steps/{RANK}/kept-{step}")
    return token


def in_place(step, token):
    with open("counts", "r+b") as file, mmap.mmap(file.fileno(), 0) as counts:
        counts[RANK] += 1
    file = MPI.File.Open(WORLD, "sums", MPI.MODE_RDWR | MPI.MODE_CREATE)
    seen = bytearray(8)
    if step:
        file.Read_at(8 * RANK, seen)
    file.Write_at_all(8 * RANK, hashlib.sha256(seen + token.encode()).digest()[:8])
    file.Close()
    if RANK == 0:
        database = sqlite3.connect("results.db")
        with database:
            database.execute("pragma synchronous = off")
            database.execute("create table if not exists steps (step primary key, token)")
            database.execute("insert into steps values (?, ?)", (step, token))
        database.close()


def main():
    if RANK == 0:
        Path("counts").write_bytes(bytes(WORLD.size))
    WORLD.Barrier()
    with tempfile.TemporaryDirectory() as scratch, open(f"open.{RANK}", "w", buffering=1) as log:
        carry = Path(scratch, "carry")
        carry.write_text(str(RANK))
        for step in range(40):
            token = hashlib.sha256(folders(step, carry.read_text()).encode()).hexdigest()
            carry.write_text("".join(WORLD.allgather(token[:8])))
            in_place(step, token)
            for turn in range(WORLD.size):
                if turn == RANK:
                    with open("common.log", "a") as file:
                        print(step, RANK, token, file=file)
                WORLD.Barrier()
            print(step, token, file=log)
            Path(f"state.{RANK}.new").write_text(token)
            os.replace(f"state.{RANK}.new", f"state.{RANK}")
            if step % 8 == RANK:
                subprocess.run(f"cat state.{RANK} >> states.{RANK}", shell=True, check=True)
            time.sleep(0.015)


main()
