/* MPI_Isendrecv and MPI_Isendrecv_replace are pending on even ranks, whose partners answer after the checkpoint. */
#include "payload.h"

int main(void) {
    start();
#if MPI_VERSION < 4
    return skip("this MPI has no MPI_Isendrecv");
#else
    EACH_CYCLE(cycle) {
        int *sent = payload(cycle, 9), *received = blank(9), *replaced = payload(cycle + 1, 9), partner = rank ^ 1;
        MPI_Request requests[2];
        if (rank % 2 == 1) window();
        MPI_Isendrecv(sent, 9, MPI_INT, partner, 0, received, 9, MPI_INT, partner, 0, MPI_COMM_WORLD, &requests[0]);
        MPI_Isendrecv_replace(replaced, 9, MPI_INT, partner, 1, partner, 1, MPI_COMM_WORLD, &requests[1]);
        if (rank % 2 == 0) window();
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK_PAYLOAD(received, partner, cycle, 9);
        CHECK_PAYLOAD(replaced, partner, cycle + 1, 9);
        free(sent);
        free(received);
        free(replaced);
    }
    return finish();
#endif
}
