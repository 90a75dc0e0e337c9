/* Each rank but 0 is blocked in another call, for a message that rank 0 sends after the checkpoint. */
#include "check.h"

enum { RECEIVE = 1, PROBE, MATCHED_PROBE, WAIT_ANY, SYNCHRONOUS_SEND, EXCHANGE, RANKS };

static int block(int cycle) {
    int value = cycle, index;
    MPI_Message message;
    MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    switch (rank) {
    case PROBE:
        MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        break;
    case MATCHED_PROBE:
        MPI_Mprobe(0, 0, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
        MPI_Mrecv(&value, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
        return value;
    case WAIT_ANY:
        MPI_Irecv(&value, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, &requests[1]);
        MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
        CHECK_EQ(index, 1);
        return value;
    case SYNCHRONOUS_SEND:
        MPI_Ssend(&value, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
        CHECK(window_done());
        break;
    case EXCHANGE:
        MPI_Sendrecv_replace(&value, 1, MPI_INT, 0, 0, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        return value;
    }
    MPI_Recv(&value, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return value;
}

int main(void) {
    start();
    CHECK_EQ(size, RANKS);
    EACH_CYCLE(cycle) {
        if (rank != 0) {
            window_open();
            CHECK_EQ(block(cycle), 100 * cycle + rank + 1);
            window_close();
            continue;
        }
        window();
        for (int peer = 1; peer < size; peer++) {
            int value;
            if (peer == SYNCHRONOUS_SEND || peer == EXCHANGE) {
                MPI_Recv(&value, 1, MPI_INT, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
                CHECK_EQ(value, cycle);
            }
            value = 100 * cycle + peer + 1;
            MPI_Send(&value, 1, MPI_INT, peer, 0, MPI_COMM_WORLD);
        }
    }
    return finish();
}
