/* A view, both pointers, and nonblocking and split accesses, pending at a checkpoint. */
#include "files.h"

enum { ROW = 1000, HEADER = 64 };

/* Rows alternate between the ranks. */
static void check_rows(int rows) {
    FILE *file = fopen("rows", "r");
    int *row = blank(ROW);
    fseek(file, HEADER, SEEK_SET);
    for (int i = 0; i < rows * size; i++) {
        CHECK_EQ(fread(row, sizeof *row, ROW, file), ROW);
        CHECK_PAYLOAD(row, i % size, i / size, ROW);
    }
    CHECK_EQ(fgetc(file), EOF);
    fclose(file);
}

int main(void) {
    start();
    MPI_File rows = create("rows", MPI_MODE_RDWR, MPI_INFO_NULL), log = create("log", MPI_MODE_RDWR, MPI_INFO_NULL);
    MPI_File scratch = create("scratch", MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL);
    interleave(rows, HEADER, ROW);
    int written = 0, cycles = 0;
    EACH_CYCLE(cycle) {
        int *first = payload(written++, ROW), *second = payload(written++, ROW), *third = payload(written++, ROW);
        int kept = -1, entry = cycle * size + rank;
        MPI_Request requests[2];
        MPI_Status status;
        MPI_File_write(rows, first, ROW, MPI_INT, MPI_STATUS_IGNORE);
        MPI_File_write_all_begin(rows, second, ROW, MPI_INT);
        MPI_File_iwrite_at_all(scratch, rank * sizeof entry, &entry, 1, MPI_INT, &requests[0]);
        MPI_File_write_ordered(log, &entry, 1, MPI_INT, MPI_STATUS_IGNORE);
        window();
        MPI_File_write_all_end(rows, second, &status);
        CHECK_EQ(count_of(&status, MPI_INT), ROW);
        CHECK_EQ(position_in(rows), (written - 1) * ROW);
        MPI_File_iwrite(rows, third, ROW, MPI_INT, &requests[1]);
        window();
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        MPI_File_read_at(scratch, rank * sizeof entry, &kept, 1, MPI_INT, MPI_STATUS_IGNORE);
        CHECK_EQ(kept, entry);
        cycles++;
    }
    MPI_File_seek_shared(log, 0, MPI_SEEK_SET);
    for (int cycle = 0; cycle < cycles; cycle++) {
        int entry;
        MPI_File_read_ordered(log, &entry, 1, MPI_INT, MPI_STATUS_IGNORE);
        CHECK_EQ(entry, cycle * size + rank);
    }
    MPI_File_close(&rows);
    MPI_File_close(&log);
    MPI_File_close(&scratch);
    MPI_Barrier(MPI_COMM_WORLD);
    check_rows(written);
    CHECK(access("scratch", F_OK) != 0);
    return finish();
}
