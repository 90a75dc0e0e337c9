/* Counts up in a file, in place, so that a resume after a crash has something to roll back. */
#include "check.h"

int main(void) {
    start();
    MPI_File file;
    MPI_File_open(MPI_COMM_WORLD, "counts", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    for (int step = 0; step < 3; step++) {
        int count = 0;
        if (step > 0) MPI_File_read_at_all(file, rank * sizeof count, &count, 1, MPI_INT, MPI_STATUS_IGNORE);
        CHECK_EQ(count++, step);
        MPI_File_write_at_all(file, rank * sizeof count, &count, 1, MPI_INT, MPI_STATUS_IGNORE);
        window();
    }
    MPI_File_close(&file);
    return finish();
}
