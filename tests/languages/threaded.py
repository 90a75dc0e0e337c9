"""Three threads in each rank pass digests around, each on its own communicator."""

import hashlib
import threading
import time

from mpi4py import MPI

# Their sleeps alone outlast all the stops of the test, however slow its native run was.
STEPS = 800


def relay(comm, results, number):
    digest = f"{comm.rank}/{number}".encode()
    for step in range(STEPS):
        request = comm.isend({"step": step, "digest": digest}, (comm.rank + 1) % comm.size)
        heard = comm.recv(source=MPI.ANY_SOURCE)
        request.wait()
        assert heard["step"] == step
        digest = hashlib.sha256(digest + heard["digest"]).digest()
        if step % 10 == number:
            digest = hashlib.sha256(b"".join(comm.allgather(digest)) + digest).digest()
        time.sleep(0.005)
    results[number] = digest.hex()


def main():
    assert MPI.Query_thread() == MPI.THREAD_MULTIPLE
    results = {}
    threads = [threading.Thread(target=relay, args=(MPI.COMM_WORLD.Dup(), results, number)) for number in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for rank, digests in enumerate(MPI.COMM_WORLD.gather(results) or []):
        for number in sorted(digests):
            print("digest", rank, number, digests[number])


main()
