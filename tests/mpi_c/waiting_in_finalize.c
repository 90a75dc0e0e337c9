/* The workers send their results and wait in MPI_Finalize, while the master is still busy. One window. */
#include "check.h"

int main(void) {
    start();
    if (rank != 0) {
        MPI_Send(&rank, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
        window_open();
        finish();
        window_close();
        return 0;
    }
    window();
    for (int worker = 1, result; worker < size; worker++) {
        MPI_Recv(&result, 1, MPI_INT, worker, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK_EQ(result, worker);
    }
    return finish();
}
