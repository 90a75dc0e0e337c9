/* All persistent collectives, made once. Half of them are inactive at a checkpoint. The others were started by even
 * ranks before the drain, and are by odd ranks during it. */
#include "collectives.h"

/* Three of them fail in MPICH 4.0 itself. Their nonblocking forms stand in. */
static int works(int kind) {
#if defined MPICH_NUMVERSION && MPICH_NUMVERSION < 40100000
    if (kind == GATHER || kind == SCATTER || kind == ALLGATHER) return 0;
#endif
    return 1;
}

static void start_half(int parity) {
    for (int kind = parity; kind < COLLECTIVES; kind += 2) {
        if (works(kind)) MPI_Start(&collectives[kind].request);
        else call_collective(kind, NONBLOCKING);
    }
}

int main(void) {
    start();
    if (!HAS_MPI4_OBJECTS) return skip("this MPI has no persistent collectives");
    prepare_collectives();
    for (int kind = 0; kind < COLLECTIVES; kind++) {
        if (works(kind)) CHECK_EQ(call_collective(kind, PERSISTENT), MPI_SUCCESS);
    }
    EACH_CYCLE(cycle) {
        fill_buffers(cycle);
        if (rank % 2 == 1) open_window_and_await_drain();
        start_half(cycle % 2);
        if (rank % 2 == 0) window_open();
        window_close();
        start_half(1 - cycle % 2);
        for (int kind = 0; kind < COLLECTIVES; kind++) MPI_Wait(&collectives[kind].request, MPI_STATUS_IGNORE);
        check_results(cycle);
    }
    for (int kind = 0; kind < COLLECTIVES; kind++) {
        if (works(kind)) MPI_Request_free(&collectives[kind].request);
    }
    return finish();
}
