/* One MPI_Waitall, with statuses ignored, over many messages and collectives: fresh ones, then some from before a
 * checkpoint. */
#include "check.h"

enum { ROUNDS = 50, KINDS = 3 };

static void exchange(int cycle, int has_window) {
    int sent[ROUNDS], heard[ROUNDS], sums[ROUNDS];
    MPI_Request requests[ROUNDS][KINDS];
    for (int i = 0; i < ROUNDS; i++) {
        if (has_window && i == ROUNDS / 2) window();
        sent[i] = cycle * ROUNDS + i;
        MPI_Irecv(&heard[i], 1, MPI_INT, left, i, MPI_COMM_WORLD, &requests[i][0]);
        MPI_Isend(&sent[i], 1, MPI_INT, right, i, MPI_COMM_WORLD, &requests[i][1]);
        MPI_Iallreduce(&sent[i], &sums[i], 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &requests[i][2]);
    }
    MPI_Waitall(ROUNDS * KINDS, (MPI_Request *)requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < ROUNDS; i++) {
        CHECK_EQ(heard[i], sent[i]);
        CHECK_EQ(sums[i], size * sent[i]);
        for (int kind = 0; kind < KINDS; kind++) CHECK(requests[i][kind] == MPI_REQUEST_NULL);
    }
}

int main(void) {
    start();
    EACH_CYCLE(cycle) {
        exchange(cycle, 0);
        exchange(cycle, 1);
    }
    return finish();
}
