/* Pending collectives with MPI_IN_PLACE, whose ignored arguments are null or invalid. */
#include "communicator.h"

int main(void) {
    start();
    EACH_CYCLE(cycle) {
        int sum = rank + cycle, gathered[size], transposed[size], rooted[size], ones[size], bytes[size];
        struct { double value; int owner; } largest = {rank == 1 ? 9.5 : rank, rank};
        MPI_Datatype types[size];
        MPI_Request requests[5];
        for (int peer = 0; peer < size; peer++) {
            gathered[peer] = rooted[peer] = peer == rank ? rank + cycle : -1;
            transposed[peer] = 10 * rank + peer;
            ones[peer] = 1, bytes[peer] = peer * sizeof(int), types[peer] = MPI_INT;
        }
        if (rank % 2 == 1) open_window_and_await_drain();
        MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &requests[0]);
        MPI_Iallreduce(MPI_IN_PLACE, &largest, 1, MPI_DOUBLE_INT, MPI_MAXLOC, MPI_COMM_WORLD, &requests[1]);
        MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, gathered, 1, MPI_INT, MPI_COMM_WORLD, &requests[2]);
        MPI_Ialltoallw(MPI_IN_PLACE, NULL, NULL, NULL, transposed, ones, bytes, types, MPI_COMM_WORLD, &requests[3]);
        if (rank == 0) MPI_Igather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, rooted, 1, MPI_INT, 0, MPI_COMM_WORLD, &requests[4]);
        else MPI_Igather(&rooted[rank], 1, MPI_INT, NULL, 0, MPI_DATATYPE_NULL, 0, MPI_COMM_WORLD, &requests[4]);
        if (rank % 2 == 0) window_open();
        window_close();
        MPI_Waitall(LENGTH(requests), requests, MPI_STATUSES_IGNORE);
        CHECK_EQ(sum, size * (size - 1) / 2 + size * cycle);
        CHECK(largest.value == 9.5 && largest.owner == 1);
        for (int peer = 0; peer < size; peer++) {
            CHECK_EQ(gathered[peer], peer + cycle);
            CHECK_EQ(transposed[peer], 10 * peer + rank);
            if (rank == 0) CHECK_EQ(rooted[peer], peer + cycle);
        }
    }
    return finish();
}
