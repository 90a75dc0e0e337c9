/* A rank reaches its neighbour on the host by the id that it was told at the start. */
#include "ids.h"

#define SIGNAL (SIGRTMIN + 3)

int main(void) {
    block(SIGNAL);
    start();
    pid_t me = getpid(), ids[size];
    MPI_Allgather(&me, 1, MPI_INT, ids, 1, MPI_INT, MPI_COMM_WORLD);
    EACH_CYCLE(cycle) {
        CHECK_EQ(kill(ids[right], SIGNAL), 0);
        MPI_Barrier(MPI_COMM_WORLD);
        window();
        CHECK_EQ(sigqueue(ids[right], SIGNAL, (union sigval){0}), 0);
        for (int i = 0; i < 2; i++) CHECK_EQ(sender_of(SIGNAL), ids[left]);
    }
    return finish();
}
