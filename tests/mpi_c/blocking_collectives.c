/* All blocking collectives in a row. Even ranks are inside one when the drain begins, another in each cycle, and
 * odd ranks reach it during the drain. */
#include "collectives.h"

int main(void) {
    start();
    prepare_collectives();
    const int interrupted[] = {GATHER, BCAST, NEIGHBOR_ALLTOALLW, ALLTOALLV, SCAN};
    EACH_CYCLE(cycle) {
        fill_buffers(cycle);
        for (int kind = 0; kind < COLLECTIVES; kind++) {
            if (kind == interrupted[cycle % LENGTH(interrupted)]) {
                window_open();
                if (rank % 2 == 1) window_await_drain();
            }
            CHECK_EQ(call_collective(kind, BLOCKING), MPI_SUCCESS);
        }
        window_close();
        check_results(cycle);
    }
    return finish();
}
