/* Sends to and receives from MPI_PROC_NULL carry no message, so the drain waits for none. */
#include "payload.h"

int main(void) {
    start();
    EACH_CYCLE(cycle) {
        int value = UNTOUCHED;
        MPI_Request requests[3];
        MPI_Status statuses[3];
        MPI_Send(&cycle, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD);
        MPI_Ssend(&cycle, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD);
        MPI_Recv(&value, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD, &statuses[0]);
        CHECK_STATUS(statuses[0], MPI_PROC_NULL, MPI_ANY_TAG, 0);
        MPI_Isend(&cycle, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD, &requests[0]);
        MPI_Issend(&cycle, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD, &requests[1]);
        MPI_Irecv(&value, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD, &requests[2]);
        Flight flight = take_off(MPI_COMM_WORLD, 0, cycle, 2);
        window();
        MPI_Waitall(3, requests, statuses);
        CHECK_EQ(count_of(&statuses[2], MPI_INT), 0);
        CHECK_EQ(value, UNTOUCHED);
        CHECK_RECEIVE(MPI_COMM_WORLD, 0, cycle, 2);
        land(&flight);
    }
    return finish();
}
