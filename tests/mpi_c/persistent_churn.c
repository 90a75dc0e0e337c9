/* Persistent collectives are made and freed all through a checkpoint, each after its communicator has been freed. */
#include "communicator.h"

#if HAS_MPI4_OBJECTS
int main(void) {
    start();
    MPI_Request requests[3] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    int made = 0, value;
    EACH_CYCLE(cycle) {
        window_open();
        do {
            MPI_Comm grid;
            MPI_Cart_create(MPI_COMM_WORLD, 1, &size, (int[]){1}, 0, &grid);
            /* Each rank keeps them for another length of time. */
            MPI_Request *request = &requests[made % (1 + rank % LENGTH(requests))];
            if (*request != MPI_REQUEST_NULL) MPI_Request_free(request);
            MPI_Bcast_init(&value, 1, MPI_INT, made % size, grid, MPI_INFO_NULL, request);
            MPI_Comm_free(&grid);
            value = rank == made % size ? made : -1;
            MPI_Start(request);
            MPI_Wait(request, MPI_STATUS_IGNORE);
            CHECK_EQ(value, made++);
        } while (!all_see_window_done());
        window_close();
    }
    return finish();
}
#else
SKIPPING_MAIN("this MPI has no persistent collectives")
#endif
