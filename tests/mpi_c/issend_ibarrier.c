/* A sparse exchange: MPI_Issend, MPI_Iprobe, and MPI_Ibarrier once one's own sends were received. It loses messages
 * if a synchronous send completes because a checkpoint drained it. */
#include <sched.h>

#include "communicator.h"
#include "payload.h"

static int sends_to(int sender, int receiver, int round) {
    return receiver == (sender + 1) % size || (sender + receiver + round) % 3 == 0;
}

static void exchange(int round, int with_window) {
    MPI_Request sends[size], barrier = MPI_REQUEST_NULL;
    int count = 0, expected = 0, tag = round % 2;
    for (int peer = 0; peer < size; peer++) {
        if (sends_to(rank, peer, round)) MPI_Issend(&round, 1, MPI_INT, peer, tag, MPI_COMM_WORLD, &sends[count++]);
        expected += sends_to(peer, rank, round);
    }
    if (with_window) {
        window();
        for (int i = 0; i < count; i++) CHECK(!is_complete(sends[i]));
        MPI_Barrier(MPI_COMM_WORLD);
    }
    for (int ended = 0; !ended; sched_yield()) {
        int flag, value;
        MPI_Status status;
        MPI_Iprobe(MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, &flag, &status);
        if (flag) {
            MPI_Recv(&value, 1, MPI_INT, status.MPI_SOURCE, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            CHECK_EQ(value, round);
            expected--;
        }
        if (barrier != MPI_REQUEST_NULL) {
            MPI_Test(&barrier, &ended, MPI_STATUS_IGNORE);
        } else {
            MPI_Testall(count, sends, &flag, MPI_STATUSES_IGNORE);
            if (flag) MPI_Ibarrier(MPI_COMM_WORLD, &barrier);
        }
    }
    CHECK_EQ(expected, 0);
}

int main(void) {
    start();
    int round = 0;
    EACH_CYCLE(cycle) {
        exchange(round++, 1);
        window_open();
        do {
            for (int i = 0; i < 20; i++) exchange(round++, 0);
        } while (!all_see_window_done());
        window_close();
    }
    return finish();
}
