/* Collectives run through each window while a message waits to be received. Afterwards each rank says where it is. */
#include "check.h"

int main(void) {
    start();
    MPI_Comm half;
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
    long step = 0;
    EACH_CYCLE(cycle) {
        int sent = 100 * cycle + rank, received;
        MPI_Request request;
        MPI_Isend(&sent, 1, MPI_INT, right, 0, MPI_COMM_WORLD, &request);
        window_open();
        for (int done = 0; !done; step++) {
            long latest;
            MPI_Allreduce(&step, &latest, 1, MPI_LONG, MPI_MAX, half);
            CHECK_EQ(latest, step);
            done = window_done();
            MPI_Allreduce(MPI_IN_PLACE, &done, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
        }
        window_close();
        MPI_Recv(&received, 1, MPI_INT, left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_EQ(received, 100 * cycle + left);

        char host[256];
        gethostname(host, sizeof host);
        printf("cycle %d: rank %d on %s\n", cycle, rank, host);
        fflush(stdout);
    }
    return finish();
}
