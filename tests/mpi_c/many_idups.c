/* Many duplications of an intercommunicator at once, between groups that have made different numbers of others. */
#include "communicator.h"

/* Open MPI itself hangs with more than one. */
#ifdef OPEN_MPI
enum { COPIES = 1 };
#else
enum { COPIES = 10 };
#endif

int main(void) {
    start();
    MPI_Comm half = split_world(rank % 2, 0), inter, copies[COPIES], padding[3];
    MPI_Request requests[COPIES];
    for (int i = 0; i < LENGTH(padding) && rank % 2 == 0; i++) padding[i] = duplicate(half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - rank % 2, 0, &inter);
    EACH_CYCLE(cycle) {
        for (int i = 0; i < COPIES; i++) MPI_Comm_idup(inter, &copies[i], &requests[i]);
        window();
        MPI_Waitall(COPIES, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < COPIES; i++) {
            CHECK_EQ(sum_over(copies[i], rank % 2 + i), (1 - rank % 2 + i) * size / 2);
            MPI_Comm_free(&copies[i]);
        }
    }
    return finish();
}
