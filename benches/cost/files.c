/* Times what the undo log follows, once the file "go" exists. Each line is a name, and the milliseconds of the whole
 * loop, with the log's first records. */
#include <fcntl.h>
#include <sys/stat.h>

#include "check.h"

static void put(const char *path, int flags) {
    int file = open(path, O_WRONLY | O_CREAT | flags, 0644);
    CHECK(write(file, "one line of a program's results\n", 32) == 32 && close(file) == 0);
}

static void replace(void) {
    put("new", O_TRUNC);
    CHECK_EQ(rename("new", "state"), 0);
}

#define TIME(name, times, statement)                                                               \
    do {                                                                                           \
        sync();                                                                                    \
        double began = MPI_Wtime();                                                                \
        for (int i = 0; i < times; i++) statement;                                                 \
        printf("%s\t%f\n", name, 1e3 * (MPI_Wtime() - began));                                     \
    } while (0)

int main(void) {
    char path[64];
    start();
    while (access("go", F_OK) != 0) usleep(1000);
    char folder[] = "run-XXXXXX";
    TIME("Open, append and close, 200,000 times", 200000, put("log", O_APPEND));
    CHECK(mkdtemp(folder));
    TIME("Make 10,000 small files", 10000, (sprintf(path, "%s/%d", folder, i), put(path, O_TRUNC)));
    TIME("Replace one file by renaming, 2,000 times", 2000, replace());
    return finish();
}
