/* Opening files through MPI-IO, with errors fatal. */
#pragma once
#include "payload.h"

static inline MPI_File open_file(const char *name, int mode, MPI_Info hints) {
    MPI_File file;
    CHECK_EQ(MPI_File_open(MPI_COMM_WORLD, name, mode, hints, &file), MPI_SUCCESS);
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
    return file;
}

static inline MPI_File create(const char *name, int mode, MPI_Info hints) {
    return open_file(name, MPI_MODE_CREATE | MPI_MODE_EXCL | mode, hints);
}

static inline MPI_Offset position_in(MPI_File file) {
    MPI_Offset found;
    MPI_File_get_position(file, &found);
    return found;
}

/* After `header` bytes, the ranks take turns with `length` integers each. */
static inline void interleave(MPI_File file, int header, int length) {
    MPI_Datatype row, stripe;
    MPI_Type_contiguous(length, MPI_INT, &row);
    MPI_Type_create_resized(row, 0, size * length * sizeof(int), &stripe);
    MPI_Type_commit(&stripe);
    MPI_File_set_view(file, header + rank * length * sizeof(int), MPI_INT, stripe, "native", MPI_INFO_NULL);
    MPI_Type_free(&stripe);
    MPI_Type_free(&row);
}
