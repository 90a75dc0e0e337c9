/* X and Y have the same members. Even ranks start MPI_Ibarrier on X then Y, odd ranks on Y then X. The drain begins
 * between the two, where one clock for both would show every rank at the same count. */
#include "communicator.h"

int main(void) {
    start();
    MPI_Comm comms[2] = {duplicate(MPI_COMM_WORLD), duplicate(MPI_COMM_WORLD)};
    EACH_CYCLE(cycle) {
        MPI_Request requests[2];
        MPI_Ibarrier(comms[rank % 2], &requests[0]);
        open_window_and_await_drain();
        MPI_Ibarrier(comms[1 - rank % 2], &requests[1]);
        window_close();
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < 2; i++) CHECK_EQ(sum_over(comms[i], cycle + i), (cycle + i) * size);
    }
    return finish();
}
