/* Rank 0 computes, and makes no MPI call until the checkpoint is over. The others wait for its result. */
#include "check.h"

static double advance(double x) {
    for (int i = 0; i < 10000; i++) x = 3.9 * x * (1 - x);
    return x;
}

int main(void) {
    start();
    EACH_CYCLE(cycle) {
        struct { long rounds; double x; } result = {0, 0.3};
        MPI_Barrier(MPI_COMM_WORLD);
        window_open();
        if (rank == 0) {
            for (; !window_done(); result.rounds++) result.x = advance(result.x);
            for (int peer = 1; peer < size; peer++) MPI_Send(&result, sizeof result, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(&result, sizeof result, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            double again = 0.3;
            for (long round = 0; round < result.rounds; round++) again = advance(again);
            CHECK(again == result.x);
        }
        window_close();
    }
    return finish();
}
