/* Collective accesses begin while an earlier one is further on in some ranks than in others, as it is after a drain
 * that was given up. */
#include "files.h"

enum { LENGTH = 4000, ACCESSES = 4, POLLS = 10 };

/* With these, ROMIO takes many steps for one access. */
static MPI_Info small_buffers(void) {
    MPI_Info hints;
    MPI_Info_create(&hints);
    MPI_Info_set(hints, "cb_buffer_size", "4096");
    MPI_Info_set(hints, "romio_cb_write", "enable");
    MPI_Info_set(hints, "romio_cb_read", "enable");
    return hints;
}

static void poll_unevenly(MPI_Request *request) {
    MPI_Barrier(MPI_COMM_WORLD);
    for (int polls = 0, is_done; rank == 0 && polls < POLLS; polls++) MPI_Test(request, &is_done, MPI_STATUS_IGNORE);
}

int main(void) {
    start();
    MPI_File file = create("interleaved", MPI_MODE_RDWR, small_buffers());
    interleave(file, 0, 100);
    EACH_CYCLE(cycle) {
        int first = cycle * ACCESSES, *heard[ACCESSES];
        MPI_Offset origin = position_in(file);
        MPI_Request requests[ACCESSES];
        MPI_Status statuses[ACCESSES];
        MPI_File_iwrite_all(file, payload(first, LENGTH), LENGTH, MPI_INT, &requests[0]);
        poll_unevenly(&requests[0]);
        MPI_File_write_all(file, payload(first + 1, LENGTH), LENGTH, MPI_INT, MPI_STATUS_IGNORE);
        MPI_File_iwrite_all(file, payload(first + 2, LENGTH), LENGTH, MPI_INT, &requests[1]);
        poll_unevenly(&requests[1]);
        MPI_File_iwrite_all(file, payload(first + 3, LENGTH), LENGTH, MPI_INT, &requests[2]);
        CHECK_EQ(position_in(file), origin + ACCESSES * LENGTH);
        window();
        MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);

        MPI_File_seek(file, origin, MPI_SEEK_SET);
        for (int i = 0; i < ACCESSES; i++) {
            MPI_File_iread_all(file, heard[i] = blank(LENGTH), LENGTH, MPI_INT, &requests[i]);
            if (i == 0) poll_unevenly(&requests[0]);
        }
        for (int i = ACCESSES - 1; i >= 0; i--) {
            int was_pending = requests[i] != MPI_REQUEST_NULL;
            MPI_Wait(&requests[i], &statuses[i]);
            if (was_pending) CHECK_EQ(count_of(&statuses[i], MPI_INT), LENGTH);
            CHECK_PAYLOAD(heard[i], rank, first + i, LENGTH);
        }
    }
    MPI_File_close(&file);
    return finish();
}
