/* Every member has freed a communicator, which lives on in receives of rank 0 alone: one whose message is on its
 * way, and one that never gets any. */
#include "communicator.h"
#include "payload.h"

int main(void) {
    start();
    EACH_CYCLE(cycle) {
        MPI_Comm reversed = split_world(0, -rank);
        int *data = rank == 0 ? blank(LARGE) : payload(cycle, LARGE), nothing = UNTOUCHED, cancelled;
        MPI_Request transfer = MPI_REQUEST_NULL, unmatched;
        MPI_Status status;
        if (rank == 0) {
            MPI_Irecv(data, LARGE, MPI_INT, MPI_ANY_SOURCE, 1, reversed, &transfer);
            MPI_Irecv(&nothing, 1, MPI_INT, MPI_ANY_SOURCE, 2, reversed, &unmatched);
        }
        if (rank == 1) MPI_Isend(data, LARGE, MPI_INT, size - 1, 1, reversed, &transfer);
        MPI_Comm_free(&reversed);
        window();
        MPI_Wait(&transfer, &status);
        if (rank == 0) {
            CHECK_STATUS(status, size - 2, 1, LARGE);
            CHECK_PAYLOAD(data, 1, cycle, LARGE);
            CHECK(!is_complete(unmatched));
            MPI_Cancel(&unmatched);
            MPI_Wait(&unmatched, &status);
            MPI_Test_cancelled(&status, &cancelled);
            CHECK(cancelled && nothing == UNTOUCHED);
        }
        free(data);
    }
    return finish();
}
