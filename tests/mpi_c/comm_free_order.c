/* Even ranks free one communicator and then start MPI_Ibarrier on another; odd ranks do the opposite. The drain
 * begins between the two. */
#include "communicator.h"

int main(void) {
    start();
    MPI_Comm kept = duplicate(MPI_COMM_WORLD);
    EACH_CYCLE(cycle) {
        MPI_Comm doomed = duplicate(MPI_COMM_WORLD);
        MPI_Request request;
        for (int step = 0; step < 2; step++) {
            if (step == rank % 2) MPI_Comm_free(&doomed);
            else MPI_Ibarrier(kept, &request);
            if (step == 0) open_window_and_await_drain();
        }
        window_close();
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(doomed == MPI_COMM_NULL);
        CHECK_EQ(sum_over(kept, cycle), cycle * size);
    }
    return finish();
}
