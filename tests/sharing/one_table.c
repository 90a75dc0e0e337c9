/* Maps the file that it is given, shared, and prints its first bytes after one window. With "write" it fills 8 MiB
 * with noise and removes the name. */
#include "../family/family.h"

int main(int argc, char **argv) {
    start();
    int writes = argc > 2, length = 8 << 20, file = open(argv[1], writes ? O_RDWR : O_RDONLY);
    CHECK(!writes || ftruncate(file, length) == 0);
    char *table = mmap(NULL, length, PROT_READ | (writes ? PROT_WRITE : 0), MAP_SHARED, file, 0);
    CHECK(table != MAP_FAILED && close(file) == 0);
    MPI_Barrier(MPI_COMM_WORLD);
    if (writes && rank == 0) {
        for (int i = 4; i < length; i++) table[i] = random();
        CHECK(unlink(argv[1]) == 0);
    }
    window();
    printf("%.4s\n", table);
    return finish();
}
