/* Receives are cancelled before, across and after the checkpoint, and take no message. One that has matched cannot
 * be cancelled. */
#include "payload.h"

static int ends_cancelled(MPI_Request *request) {
    int cancelled;
    MPI_Status status;
    MPI_Wait(request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    return cancelled;
}

int main(void) {
    start();
    EACH_CYCLE(cycle) {
        int nothing[3] = {0}, matched;
        MPI_Request requests[3], too_late;
        for (int i = 0; i < 3; i++) MPI_Irecv(&nothing[i], 1, MPI_INT, left, 0, MPI_COMM_WORLD, &requests[i]);
        MPI_Irecv(&matched, 1, MPI_INT, left, 1, MPI_COMM_WORLD, &too_late);
        MPI_Ssend(&cycle, 1, MPI_INT, right, 1, MPI_COMM_WORLD);
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Cancel(&requests[0]);
        CHECK(ends_cancelled(&requests[0]));
        MPI_Cancel(&requests[1]);
        window();
        MPI_Cancel(&requests[2]);
        MPI_Cancel(&too_late);
        CHECK(ends_cancelled(&requests[1]) && ends_cancelled(&requests[2]));
        CHECK(!ends_cancelled(&too_late) && matched == cycle);
        MPI_Barrier(MPI_COMM_WORLD);
        Flight flight = take_off(MPI_COMM_WORLD, 0, cycle, 1);
        CHECK_RECEIVE(MPI_COMM_WORLD, 0, cycle, 1);
        land(&flight);
        CHECK(!nothing[0] && !nothing[1] && !nothing[2]);
    }
    return finish();
}
