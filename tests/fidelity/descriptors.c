/* The working directory, the umask, descriptors of several kinds, a shared mapping of a file, and standard input. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "check.h"

/* Among the numbers that launchers give their own descriptors. */
enum { DUPLICATES = 40 };

int main(void) {
    start();
    char folder[16], line[16];
    int ends[2], duplicates[DUPLICATES], number;
    snprintf(folder, sizeof folder, "rank%d", rank);
    CHECK(mkdir(folder, 0700) == 0 && chdir(folder) == 0 && pipe(ends) == 0);
    umask(0026);
    int file = open("mapped", O_RDWR | O_CREAT, 0600);
    CHECK_EQ(ftruncate(file, 4096), 0);
    int *mapped = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    for (int i = 0; i < DUPLICATES; i++) duplicates[i] = dup(file);
    FILE *nameless = tmpfile();
    EACH_CYCLE(cycle) {
        mapped[cycle] = 100 + cycle;
        fprintf(nameless, "%d\n", cycle);
        CHECK_EQ(write(ends[1], &cycle, sizeof cycle), sizeof cycle);
        if (rank == 0) CHECK_EQ(atoi(fgets(line, sizeof line, stdin)), 2 * cycle);
        MPI_Barrier(MPI_COMM_WORLD);
        window();
        if (rank == 0) CHECK_EQ(atoi(fgets(line, sizeof line, stdin)), 2 * cycle + 1);
        CHECK(access("mapped", F_OK) == 0 && umask(0026) == 0026);
        CHECK(read(ends[0], &number, sizeof number) == sizeof number && number == cycle);
        mapped[cycle]++;
        CHECK(read(duplicates[7 * cycle], &number, sizeof number) == sizeof number && number == 101 + cycle);
        for (int i = 0; i < DUPLICATES; i++) CHECK_EQ(lseek(duplicates[i], 0, SEEK_CUR), (cycle + 1) * sizeof number);
        rewind(nameless);
        for (int earlier = 0; earlier <= cycle; earlier++) CHECK_EQ(atoi(fgets(line, sizeof line, nameless)), earlier);
        fseek(nameless, 0, SEEK_END);
    }
    return finish();
}
