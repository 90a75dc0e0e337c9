/* Leaves a buffer out, stops, and learns that it was resumed. Its like in Fortran and Python print the same. */
#include "check.h"
#include "stillpoint.h"

enum { BYTES = 32 << 20 };

int main(void) {
    start();
    unsigned char *work = malloc(BYTES);
    for (unsigned i = 0, state = 1; i < BYTES; i++) work[i] = (state = state * 1103515245 + 12345) >> 16 | 1;
    stillpoint_exclude(work + 100, BYTES - 200);
    MPI_Barrier(MPI_COMM_WORLD);
    if (stillpoint_is_present()) {
        CHECK(stillpoint_resumes() == 0 && (rank != 0 || stillpoint_checkpoint(1)));
        while (stillpoint_resumes() == 0) usleep(1000);
    }
    stillpoint_include(work + 100, BYTES - 200);
    if (rank == 0) printf("resumes %d ends %d middle %d\n", stillpoint_resumes(), work[99] && work[BYTES - 100], !!work[BYTES / 2]);
    return finish();
}
