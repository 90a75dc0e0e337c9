/* All nonblocking collectives are pending at once. Odd ranks start theirs during the drain. */
#include "collectives.h"

int main(void) {
    start();
    prepare_collectives();
    EACH_CYCLE(cycle) {
        fill_buffers(cycle);
        if (rank % 2 == 1) open_window_and_await_drain();
        for (int kind = 0; kind < COLLECTIVES; kind++) CHECK_EQ(call_collective(kind, NONBLOCKING), MPI_SUCCESS);
        if (rank % 2 == 0) window_open();
        window_close();
        for (int kind = 0; kind < COLLECTIVES; kind++) MPI_Wait(&collectives[kind].request, MPI_STATUS_IGNORE);
        check_results(cycle);
    }
    return finish();
}
