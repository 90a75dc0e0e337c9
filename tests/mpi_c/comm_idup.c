/* Two MPI_Comm_idup calls are pending: odd ranks make theirs during the drain. Nobody waits until afterwards. */
#include "communicator.h"

int main(void) {
    start();
    MPI_Comm halves = split_world(rank / 2, rank), copies[2] = {MPI_COMM_NULL, MPI_COMM_NULL};
    EACH_CYCLE(cycle) {
        MPI_Comm parents[2] = {cycle == 0 ? MPI_COMM_WORLD : copies[0], halves};
        MPI_Request requests[2];
        if (rank % 2 == 1) open_window_and_await_drain();
        for (int i = 0; i < 2; i++) MPI_Comm_idup(parents[i], &copies[i], &requests[i]);
        if (rank % 2 == 0) window_open();
        window_close();
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < 2; i++) {
            CHECK_EQ(compare(copies[i], parents[i]), MPI_CONGRUENT);
            CHECK_EQ(sum_over(copies[i], 1), i == 0 ? size : 2);
        }
    }
    return finish();
}
