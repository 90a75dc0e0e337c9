/* Each call of the wait and test families completes a null request, a receive that the checkpoint completed, and
 * one whose message is sent after it. */
#include "payload.h"

enum { WAIT, TEST, WAIT_ALL, TEST_ALL, WAIT_ANY, TEST_ANY, WAIT_SOME, TEST_SOME, CALLS };
enum { EARLY, NONE, LATE, REQUESTS };

/* Calls once, and files the statuses of what completed under the requests' indices. */
static void call_once(int call, MPI_Request *requests, MPI_Status *statuses) {
    int flag = 1, count = 0, indices[REQUESTS];
    MPI_Status found[REQUESTS];
    int next = requests[EARLY] != MPI_REQUEST_NULL ? EARLY : LATE;
    switch (call) {
    case WAIT: MPI_Wait(&requests[next], &statuses[next]); break;
    case TEST: MPI_Test(&requests[next], &flag, &statuses[next]); break;
    case WAIT_ALL: MPI_Waitall(REQUESTS, requests, statuses); break;
    case TEST_ALL: MPI_Testall(REQUESTS, requests, &flag, statuses); break;
    case WAIT_ANY: MPI_Waitany(REQUESTS, requests, indices, found); break;
    case TEST_ANY: MPI_Testany(REQUESTS, requests, indices, &flag, found); break;
    case WAIT_SOME: MPI_Waitsome(REQUESTS, requests, &count, indices, found); break;
    case TEST_SOME: MPI_Testsome(REQUESTS, requests, &count, indices, found); break;
    }
    if (call == WAIT_ANY || call == TEST_ANY) count = flag;
    for (int i = 0; i < count; i++) statuses[indices[i]] = found[i];
}

static void check_null_requests(MPI_Request *requests) {
    int flag, index, count, indices[REQUESTS];
    MPI_Status status;
    MPI_Wait(&requests[0], &status);
    CHECK_STATUS(status, MPI_ANY_SOURCE, MPI_ANY_TAG, 0);
    MPI_Waitany(REQUESTS, requests, &index, &status);
    CHECK_EQ(index, MPI_UNDEFINED);
    MPI_Testany(REQUESTS, requests, &index, &flag, &status);
    CHECK(flag && index == MPI_UNDEFINED);
    MPI_Waitsome(REQUESTS, requests, &count, indices, MPI_STATUSES_IGNORE);
    CHECK_EQ(count, MPI_UNDEFINED);
    MPI_Testsome(REQUESTS, requests, &count, indices, MPI_STATUSES_IGNORE);
    CHECK_EQ(count, MPI_UNDEFINED);
}

int main(void) {
    start();
    EACH_CYCLE(cycle) {
        int data[CALLS][REQUESTS], flag;
        MPI_Request requests[CALLS][REQUESTS];
        for (int call = 0; call < CALLS; call++) {
            requests[call][NONE] = MPI_REQUEST_NULL;
            for (int i = EARLY; i <= LATE; i += 2) {
                MPI_Irecv(&data[call][i], 1, MPI_INT, left, call * REQUESTS + i, MPI_COMM_WORLD, &requests[call][i]);
            }
            MPI_Send(&cycle, 1, MPI_INT, right, call * REQUESTS + EARLY, MPI_COMM_WORLD);
        }
        window();
        MPI_Testall(REQUESTS, requests[TEST_ALL], &flag, MPI_STATUSES_IGNORE);
        CHECK(!flag && requests[TEST_ALL][EARLY] != MPI_REQUEST_NULL);
        MPI_Barrier(MPI_COMM_WORLD);
        for (int call = 0; call < CALLS; call++) {
            MPI_Status statuses[REQUESTS];
            MPI_Send(&cycle, 1, MPI_INT, right, call * REQUESTS + LATE, MPI_COMM_WORLD);
            while (requests[call][EARLY] != MPI_REQUEST_NULL || requests[call][LATE] != MPI_REQUEST_NULL) {
                call_once(call, requests[call], statuses);
            }
            for (int i = EARLY; i <= LATE; i += 2) {
                CHECK_STATUS(statuses[i], left, call * REQUESTS + i, 1);
                CHECK_EQ(data[call][i], cycle);
            }
            check_null_requests(requests[call]);
        }
    }
    return finish();
}
