/* Partitioned sends and receives pair up in the order of their making, however many there have been, and neither side
 * needs a call of the other's to get on. */
#include "payload.h"

#if HAS_MPI4_OBJECTS
enum { MANY = 5000 };

static MPI_Request send_of(int *data, int count, int tag) {
    MPI_Request send;
    MPI_Psend_init(data, 1, count, MPI_INT, right, tag, MPI_COMM_WORLD, MPI_INFO_NULL, &send);
    return send;
}

static MPI_Request started_receive(int *data, int count, int tag) {
    MPI_Request receive;
    MPI_Precv_init(data, 1, count, MPI_INT, left, tag, MPI_COMM_WORLD, MPI_INFO_NULL, &receive);
    MPI_Start(&receive);
    return receive;
}

static void send_all(MPI_Request *send) {
    MPI_Start(send);
    MPI_Pready(0, *send);
}

static void end(MPI_Request *request) {
    MPI_Wait(request, MPI_STATUS_IGNORE);
    MPI_Request_free(request);
}

static void short_lived_beside_a_lasting_pair(void) {
    int first = -7, last = 0;
    MPI_Request lasting[] = {send_of(&first, 1, 1), started_receive(&last, 1, 1)};
    for (int i = 0, heard; i < MANY; i++) {
        MPI_Request send = send_of(&i, 1, 0), receive = started_receive(&heard, 1, 0);
        send_all(&send);
        end(&receive), end(&send);
        CHECK_EQ(heard, i);
    }
    send_all(&lasting[0]);
    end(&lasting[1]), end(&lasting[0]);
    CHECK_EQ(last, first);
}

/* The receive starts before its send is made, and its rank is in a barrier while the send has to complete. */
static void receive_first(int cycle) {
    int *from = payload(cycle, LARGE), *into = blank(LARGE);
    MPI_Request receive = started_receive(into, LARGE, 2);
    window();
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Request send = send_of(from, LARGE, 2);
    for (int round = 0; round < 2; round++) {
        send_all(&send);
        if (rank % 2 == 1) MPI_Barrier(MPI_COMM_WORLD);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
        for (int i = 0; i < LARGE; i++) from[i] = element(rank, cycle + 1, i);
        if (rank % 2 == 0) MPI_Barrier(MPI_COMM_WORLD);
        MPI_Wait(&receive, MPI_STATUS_IGNORE);
        CHECK_PAYLOAD(into, left, cycle + round, LARGE);
        if (round == 0) MPI_Start(&receive);
    }
    MPI_Request_free(&send), MPI_Request_free(&receive);
    free(from), free(into);
}

/* At the checkpoint two sends have no receive yet, and the later one is under way. */
static void sends_first(int cycle) {
    int from[] = {cycle + 10, cycle + 20}, into[] = {0, 0};
    MPI_Request sends[] = {send_of(&from[0], 1, 3), send_of(&from[1], 1, 3)};
    send_all(&sends[1]);
    window();
    MPI_Request earlier = started_receive(&into[0], 1, 3), later = started_receive(&into[1], 1, 3);
    send_all(&sends[0]);
    end(&earlier), end(&later), end(&sends[0]), end(&sends[1]);
    CHECK_EQ(into[0], from[0]);
    CHECK_EQ(into[1], from[1]);
}

int main(void) {
    start();
    short_lived_beside_a_lasting_pair();
    EACH_CYCLE(cycle) {
        receive_first(cycle);
        sends_first(cycle);
    }
    return finish();
}
#else
SKIPPING_MAIN("this MPI has no partitioned communication")
#endif
