/* Ranks share memory and semaphores by name, without one, in part, and through a descriptor. */
#include "../family/family.h"

#include <semaphore.h>

enum { PART = 1 << 20, WORDS = PART / sizeof(int) };

static int *map(int descriptor, int parts, int first) {
    int *memory = mmap(NULL, parts * PART, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, first * PART);
    CHECK(memory != MAP_FAILED);
    return memory;
}

static int create(const char *name) {
    int descriptor = shm_open(name, O_RDWR | O_CREAT, 0600);
    CHECK(ftruncate(descriptor, size * PART) == 0);
    MPI_Barrier(MPI_COMM_WORLD);
    return descriptor;
}

int main(void) {
    start();
    char named[64], unnamed[64], split[64], turn[64], path[64];
    int first[2] = {getpid(), memfd_create("table", 0)};
    CHECK(ftruncate(first[1], size * PART) == 0);
    MPI_Bcast(first, 2, MPI_INT, 0, MPI_COMM_WORLD);
    sprintf(named, "/stillpoint-test-named-%d", first[0]);
    sprintf(unnamed, "/stillpoint-test-unnamed-%d", first[0]);
    sprintf(split, "/stillpoint-test-split-%d", first[0]);
    sprintf(turn, "/stillpoint-test-turn-%d", first[0]);
    sprintf(path, "/proc/%d/fd/%d", first[0], first[1]);

    int files[] = {create(named), create(unnamed), open(path, O_RDWR)}, *whole[3], parted = create(split);
    for (int i = 0; i < 3; i++) whole[i] = map(files[i], size, 0);
    /* No rank maps all of this one. */
    int *mine = map(parted, 1, rank), *theirs = map(parted, 1, right);
    close(files[0]), close(files[1]), close(parted);
    sem_t *ready = sem_open(turn, O_CREAT, 0600, 0), *inside = (sem_t *)&whole[1][WORDS / 2];
    CHECK(ready != SEM_FAILED);
    if (rank == 0) CHECK(shm_unlink(unnamed) == 0 && shm_unlink(split) == 0 && sem_init(inside, 1, 0) == 0);
    MPI_Barrier(MPI_COMM_WORLD);

    EACH_CYCLE(cycle) {
        for (int i = 0; i < 3; i++) whole[i][rank * WORDS] += rank + 1;
        mine[WORDS - 1] += rank + 1;
        if (rank == 0) sem_post(ready);
        window_open();
        if (rank == 1) CHECK(sem_wait(inside) == 0);
        window_close();
        if (rank == 0) sem_post(inside);
        if (rank == 1) CHECK(sem_trywait(ready) == 0 && sem_trywait(ready) == -1);
        for (int i = 0; i < 3; i++) whole[i][rank * WORDS + 1] = cycle + 10;
        mine[0] = cycle + 10;
        MPI_Barrier(MPI_COMM_WORLD);

        int again = shm_open(named, O_RDONLY, 0), word;
        CHECK(pread(again, &word, sizeof word, right * PART + sizeof word) == sizeof word && word == cycle + 10);
        close(again);
        for (int i = 0; i < 3; i++) {
            CHECK_EQ(whole[i][right * WORDS], (cycle + 1) * (right + 1));
            CHECK_EQ(whole[i][right * WORDS + 1], cycle + 10);
        }
        CHECK(theirs[WORDS - 1] == (cycle + 1) * (right + 1) && theirs[0] == cycle + 10);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    if (rank == 0) CHECK(shm_unlink(named) == 0 && sem_unlink(turn) == 0);
    return finish();
}
