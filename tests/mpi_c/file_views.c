/* A view, both pointers, and nonblocking and split accesses, pending at a checkpoint. */
#include "payload.h"

enum { ROW = 1000, HEADER = 64 };

static MPI_Offset position(MPI_File file) {
    MPI_Offset found;
    MPI_File_get_position(file, &found);
    return found;
}

static MPI_File create(const char *name, int mode) {
    MPI_File file;
    CHECK_EQ(MPI_File_open(MPI_COMM_WORLD, name, MPI_MODE_CREATE | MPI_MODE_EXCL | mode, MPI_INFO_NULL, &file), MPI_SUCCESS);
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
    return file;
}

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
    MPI_File rows = create("rows", MPI_MODE_RDWR), log = create("log", MPI_MODE_RDWR);
    MPI_File scratch = create("scratch", MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE);
    MPI_Datatype row, stripe;
    MPI_Type_contiguous(ROW, MPI_INT, &row);
    MPI_Type_create_resized(row, 0, size * ROW * sizeof(int), &stripe);
    MPI_Type_commit(&stripe);
    MPI_File_set_view(rows, HEADER + rank * ROW * sizeof(int), MPI_INT, stripe, "native", MPI_INFO_NULL);
    MPI_Type_free(&stripe);
    MPI_Type_free(&row);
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
        CHECK_EQ(position(rows), (written - 1) * ROW);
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
