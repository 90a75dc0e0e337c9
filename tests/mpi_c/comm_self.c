/* Each rank runs another number of collectives on MPI_COMM_SELF, and has a message to itself in flight. */
#include "communicator.h"
#include "payload.h"

int main(void) {
    start();
    EACH_CYCLE(cycle) {
        for (int i = 0; i < 3 * rank + cycle; i++) CHECK_EQ(sum_over(MPI_COMM_SELF, i), i);
        int *sent = payload(cycle, 8), received[8];
        MPI_Request request;
        MPI_Status status;
        MPI_Isend(sent, 8, MPI_INT, 0, 5, MPI_COMM_SELF, &request);
        window();
        MPI_Recv(received, 8, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_SELF, &status);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_STATUS(status, 0, 5, 8);
        CHECK_PAYLOAD(received, rank, cycle, 8);
        free(sent);
    }
    return finish();
}
