/* Rank 0 is blocked in a 4 MiB MPI_Send, which rank 1 has seen begin and receives only after the checkpoint. */
#include "payload.h"

int main(void) {
    start();
    EACH_CYCLE(cycle) {
        if (rank == 0) {
            int *data = payload(cycle, LARGE);
            window_open();
            MPI_Send(data, LARGE, MPI_INT, 1, 3, MPI_COMM_WORLD);
            memset(data, 0, LARGE * sizeof *data);
            window_close();
            free(data);
        } else {
            MPI_Probe(0, 3, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            window();
            CHECK_RECEIVE(MPI_COMM_WORLD, 3, cycle, LARGE);
        }
    }
    return finish();
}
