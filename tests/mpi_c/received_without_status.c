/* Messages in flight are probed and received with MPI_STATUS_IGNORE and MPI_STATUSES_IGNORE. */
#include "payload.h"

int main(void) {
    start();
    EACH_CYCLE(cycle) {
        Flight flights[3];
        int data[3][4];
        MPI_Request requests[2];
        for (int tag = 0; tag < 3; tag++) flights[tag] = take_off(MPI_COMM_WORLD, tag, cycle + tag, 4);
        window();
        MPI_Probe(left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Recv(data[0], 4, MPI_INT, left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int tag = 1; tag < 3; tag++) MPI_Irecv(data[tag], 4, MPI_INT, left, tag, MPI_COMM_WORLD, &requests[tag - 1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        for (int tag = 0; tag < 3; tag++) {
            CHECK_PAYLOAD(data[tag], left, cycle + tag, 4);
            land(&flights[tag]);
        }
    }
    return finish();
}
