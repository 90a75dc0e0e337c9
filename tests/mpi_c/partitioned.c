/* Three partitioned sends share an envelope with an ordinary one. At the checkpoint one has no partition ready, one
 * has some, and one is in flight to a receive that has not been started. */
#include "payload.h"

#if HAS_MPI4_OBJECTS
enum { CHANNELS = 3, PARTITIONS = 4, EACH = 20000, COUNT = PARTITIONS * EACH, TAG = 7 };

int main(void) {
    start();
    int *from[CHANNELS], *into[CHANNELS], arrived;
    MPI_Request sends[CHANNELS], receives[CHANNELS];
    MPI_Status statuses[CHANNELS];
    for (int i = 0; i < CHANNELS; i++) {
        from[i] = blank(COUNT), into[i] = blank(COUNT);
        MPI_Psend_init(from[i], PARTITIONS, EACH, MPI_INT, right, TAG, MPI_COMM_WORLD, MPI_INFO_NULL, &sends[i]);
        MPI_Precv_init(into[i], 2, COUNT / 2, MPI_INT, left, TAG, MPI_COMM_WORLD, MPI_INFO_NULL, &receives[i]);
    }
    EACH_CYCLE(cycle) {
        Flight ordinary = take_off(MPI_COMM_WORLD, TAG, -1, 8);
        MPI_Startall(CHANNELS, sends);
        MPI_Startall(2, receives);
        for (int i = 0; i < CHANNELS * COUNT; i++) from[i / COUNT][i % COUNT] = element(rank, cycle + i / COUNT, i % COUNT);
        MPI_Pready_list(2, (int[]){3, 1}, sends[1]);
        MPI_Pready_range(0, PARTITIONS - 1, sends[2]);
        MPI_Parrived(receives[0], 1, &arrived);
        CHECK(!arrived);
        window();
        MPI_Start(&receives[2]);
        MPI_Pready_range(0, PARTITIONS - 1, sends[0]);
        MPI_Pready(0, sends[1]);
        MPI_Pready(2, sends[1]);
        while (!arrived) MPI_Parrived(receives[0], 1, &arrived);
        CHECK_EQ(into[0][COUNT - 1], element(left, cycle, COUNT - 1));
        MPI_Waitall(CHANNELS, receives, statuses);
        for (int i = 0; i < CHANNELS; i++) {
            CHECK_STATUS(statuses[i], left, TAG, COUNT);
            CHECK_PAYLOAD(into[i], left, cycle + i, COUNT);
        }
        MPI_Waitall(CHANNELS, sends, statuses);
        CHECK_RECEIVE(MPI_COMM_WORLD, TAG, -1, 8);
        land(&ordinary);
    }
    for (int i = 0; i < CHANNELS; i++) MPI_Request_free(&sends[i]), MPI_Request_free(&receives[i]);
    return finish();
}
#else
SKIPPING_MAIN("this MPI has no partitioned communication")
#endif
