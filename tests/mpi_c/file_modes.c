/* Files that are appended to, sequential or atomic, with accesses at the shared pointer and reads pending. */
#include "files.h"

enum { PREFIX = 5, MOST_ENTRIES = 64 };

static void write_numbers(const char *name, int count) {
    FILE *file = fopen(name, "w");
    for (int i = 0; i < count; i++) CHECK_EQ(fwrite(&i, sizeof i, 1, file), 1);
    fclose(file);
}

/* The file holds each number below `count` once, in any order. */
static void check_numbers(const char *name, int count) {
    FILE *file = fopen(name, "r");
    int seen[MOST_ENTRIES] = {0}, number, total = 0;
    for (; fread(&number, sizeof number, 1, file) == 1; total++) CHECK(number >= 0 && number < count && !seen[number]++);
    CHECK_EQ(total, count);
    fclose(file);
}

static void set_buffer_size(MPI_File file, const char *bytes) {
    MPI_Info hints;
    MPI_Info_create(&hints);
    MPI_Info_set(hints, "cb_buffer_size", bytes);
    MPI_File_set_info(file, hints);
    MPI_Info_free(&hints);
}

static void get_buffer_size(MPI_File file, char *bytes, int room) {
    MPI_Info hints;
    int found;
    MPI_File_get_info(file, &hints);
    MPI_Info_get(hints, "cb_buffer_size", room - 1, bytes, &found);
    if (!found) strcpy(bytes, "none");
    MPI_Info_free(&hints);
}

int main(void) {
    start();
    if (rank == 0) write_numbers("appended", PREFIX);
    if (rank == 0) write_numbers("input", MOST_ENTRIES);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_File appended = open_file("appended", MPI_MODE_WRONLY | MPI_MODE_APPEND, MPI_INFO_NULL);
    MPI_File stream = open_file("stream", MPI_MODE_WRONLY | MPI_MODE_CREATE | MPI_MODE_SEQUENTIAL, MPI_INFO_NULL);
    MPI_File input = open_file("input", MPI_MODE_RDWR, MPI_INFO_NULL);
    char before[32], after[32];
    int cycles = 0;
    MPI_File_set_atomicity(input, 1);
    set_buffer_size(input, "1048576");
    get_buffer_size(input, before, sizeof before);
    EACH_CYCLE(cycle) {
        int entry = cycle * size + rank, later = PREFIX + entry, heard = -1, is_atomic, mode;
        MPI_Request requests[2];
        MPI_File_iwrite_shared(stream, &entry, 1, MPI_INT, &requests[0]);
        MPI_File_iread(input, &heard, 1, MPI_INT, &requests[1]);
        window();
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK_EQ(heard, cycle);
        CHECK_EQ(position_in(appended), PREFIX * sizeof(int));
        MPI_File_write_shared(appended, &later, 1, MPI_INT, MPI_STATUS_IGNORE);
        MPI_File_get_atomicity(input, &is_atomic);
        CHECK(is_atomic);
        MPI_File_get_amode(stream, &mode);
        CHECK_EQ(mode, MPI_MODE_WRONLY | MPI_MODE_CREATE | MPI_MODE_SEQUENTIAL);
        get_buffer_size(input, after, sizeof after);
        CHECK_STR(after, before);
        cycles++;
    }
    MPI_File_close(&appended);
    MPI_File_close(&stream);
    MPI_File_close(&input);
    MPI_Barrier(MPI_COMM_WORLD);
    check_numbers("appended", PREFIX + cycles * size);
    check_numbers("stream", cycles * size);
    return finish();
}
