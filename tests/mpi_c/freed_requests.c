/* Sends and a receive whose requests the program has freed still complete after the checkpoint. */
#include "payload.h"

int main(void) {
    start();
    EACH_CYCLE(cycle) {
        int *data = payload(cycle, LARGE), unwatched = UNTOUCHED;
        MPI_Request requests[4];
        MPI_Isend(data, 2, MPI_INT, right, 0, MPI_COMM_WORLD, &requests[0]);
        MPI_Isend(data, LARGE, MPI_INT, right, 1, MPI_COMM_WORLD, &requests[1]);
        MPI_Issend(data, 2, MPI_INT, right, 2, MPI_COMM_WORLD, &requests[2]);
        MPI_Irecv(&unwatched, 1, MPI_INT, left, 3, MPI_COMM_WORLD, &requests[3]);
        for (int i = 0; i < 4; i++) {
            MPI_Request_free(&requests[i]);
            CHECK(requests[i] == MPI_REQUEST_NULL);
        }
        window();
        for (int tag = 0; tag < 3; tag++) CHECK_RECEIVE(MPI_COMM_WORLD, tag, cycle, tag == 1 ? LARGE : 2);
        MPI_Ssend(&cycle, 1, MPI_INT, right, 3, MPI_COMM_WORLD);
        MPI_Barrier(MPI_COMM_WORLD);
        CHECK_EQ(unwatched, cycle);
        free(data);
    }
    return finish();
}
