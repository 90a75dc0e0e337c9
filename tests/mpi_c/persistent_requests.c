/* Persistent requests in all send modes, made once. At each checkpoint some are inactive, some have only the send
 * started, some only the receive, and some both. */
#include "payload.h"

enum { STANDARD, SYNCHRONOUS, BUFFERED, READY, MODES, COUNT = 4 };
enum { SEND = 1, RECEIVE = 2, STATES = 4 };

static int sent[STATES][MODES][COUNT], received[STATES][MODES][COUNT];
static MPI_Request sends[STATES][MODES], receives[STATES][MODES];

static int tag_of(int state, int mode) { return state * MODES + mode; }

static int sends_early(int state, int mode) { return state & SEND && (mode != READY || state & RECEIVE); }

/* Starts what is due before the checkpoint, or the rest. */
static void start_requests(int early) {
    for (int state = 0; state < STATES; state++) {
        if (!!(state & RECEIVE) == early) MPI_Startall(MODES, receives[state]);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    for (int state = 0; state < STATES; state++) {
        for (int mode = 0; mode < MODES; mode++) {
            if (sends_early(state, mode) == early) MPI_Start(&sends[state][mode]);
        }
    }
}

#define EACH_REQUEST                                                                               \
    for (int state = 0; state < STATES; state++)                                                   \
        for (int mode = 0; mode < MODES; mode++)

int main(void) {
    start();
    static char buffer[2 * STATES * (sizeof(int[COUNT]) + MPI_BSEND_OVERHEAD)];
    MPI_Buffer_attach(buffer, sizeof buffer);
    __typeof__(MPI_Send_init) *const prepare[MODES] = {MPI_Send_init, MPI_Ssend_init, MPI_Bsend_init, MPI_Rsend_init};
    MPI_Datatype row;
    MPI_Type_contiguous(COUNT, MPI_INT, &row);
    MPI_Type_commit(&row);
    EACH_REQUEST {
        int tag = tag_of(state, mode);
        prepare[mode](sent[state][mode], 1, row, right, tag, MPI_COMM_WORLD, &sends[state][mode]);
        MPI_Recv_init(received[state][mode], 1, row, left, tag, MPI_COMM_WORLD, &receives[state][mode]);
    }
    MPI_Type_free(&row);
    EACH_CYCLE(cycle) {
        EACH_REQUEST {
            for (int i = 0; i < COUNT; i++) sent[state][mode][i] = element(rank, cycle + tag_of(state, mode), i);
        }
        start_requests(1);
        window();
        CHECK(!is_complete(sends[SEND][SYNCHRONOUS]) && !is_complete(receives[RECEIVE][STANDARD]));
        MPI_Barrier(MPI_COMM_WORLD);
        start_requests(0);
        EACH_REQUEST {
            int tag = tag_of(state, mode);
            MPI_Status status;
            MPI_Wait(&receives[state][mode], &status);
            MPI_Wait(&sends[state][mode], MPI_STATUS_IGNORE);
            CHECK_STATUS(status, left, tag, COUNT);
            CHECK_PAYLOAD(received[state][mode], left, cycle + tag, COUNT);
            CHECK(sends[state][mode] != MPI_REQUEST_NULL && receives[state][mode] != MPI_REQUEST_NULL);
        }
    }
    EACH_REQUEST {
        MPI_Request_free(&sends[state][mode]);
        MPI_Request_free(&receives[state][mode]);
    }
    return finish();
}
