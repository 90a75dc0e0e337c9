/* A halo exchange with no collective at all, checkpointed while it runs. */
#include "check.h"

/* Returns the step at which the ring ends, which spreads from rank 0 with the halos. */
static long exchange(long step, long last_step) {
    long mine[3] = {rank, step, last_step}, halos[2][3];
    MPI_Request requests[4];
    MPI_Status statuses[4];
    MPI_Irecv(halos[0], 3, MPI_LONG, left, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Irecv(halos[1], 3, MPI_LONG, right, 1, MPI_COMM_WORLD, &requests[1]);
    MPI_Isend(mine, 3, MPI_LONG, right, 0, MPI_COMM_WORLD, &requests[2]);
    MPI_Isend(mine, 3, MPI_LONG, left, 1, MPI_COMM_WORLD, &requests[3]);
    MPI_Waitall(4, requests, statuses);
    for (int side = 0; side < 2; side++) {
        CHECK_EQ(halos[side][0], side == 0 ? left : right);
        CHECK_EQ(halos[side][1], step);
        if (halos[side][2] > last_step) last_step = halos[side][2];
    }
    return last_step;
}

int main(void) {
    start();
    long step = 0;
    EACH_CYCLE(cycle) {
        window_open();
        for (long last_step = 0; last_step == 0 || step <= last_step; step++) {
            if (rank == 0 && last_step == 0 && window_done()) last_step = step + size;
            last_step = exchange(step, last_step);
        }
        window_close();
    }
    return finish();
}
