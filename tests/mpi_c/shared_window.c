/* Pointers into the other ranks' parts stay good, and the memory stays shared. */
#include "windows.h"

static void an_empty_part_has_no_address(void) {
    MPI_Win win;
    MPI_Aint bytes;
    int *base, unit;
    MPI_Info hints;
    MPI_Info_create(&hints);
    MPI_Info_set(hints, "alloc_shared_noncontig", "true");
    MPI_Win_allocate_shared(rank == 1 ? 0 : sizeof(int), sizeof(int), hints, MPI_COMM_WORLD, &base, &win);
    MPI_Win_shared_query(win, 1, &bytes, &unit, &base);
    CHECK(bytes == 0 && base == NULL);
    MPI_Win_free(&win);
    MPI_Info_free(&hints);
}

int main(void) {
    start();
    an_empty_part_has_no_address();
    Exposed exposed = expose("shared");
    int *theirs, unit;
    MPI_Aint bytes;
    MPI_Win_shared_query(exposed.win, right, &bytes, &unit, &theirs);
    CHECK_EQ(bytes, CELLS * sizeof(int));
    CHECK(theirs == exposed.cells + (right - rank) * CELLS);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, exposed.win);
    EACH_CYCLE(cycle) {
        for (int i = 0; i < CELLS / 2; i++) theirs[i] = element(rank, cycle, i);
        window();
        for (int i = CELLS / 2; i < CELLS; i++) theirs[i] = element(rank, cycle, i);
        MPI_Win_sync(exposed.win);
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Win_sync(exposed.win);
        CHECK_PAYLOAD(exposed.cells, left, cycle, CELLS);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Win_unlock_all(exposed.win);
    withdraw(&exposed);
    return finish();
}
