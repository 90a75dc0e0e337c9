/* Natively each of these ranges is one mapping again when mremap gets it. Tracked or restored, it is several. */
#include "mappings.h"

#include <linux/userfaultfd.h>
#include <sys/ioctl.h>

#define SIZE (16 * MIB)
#define TAIL (SIZE - MIB)

enum { REPLACED, EXTENDED, UNPROTECTED, HABITS };
enum { GROWS, GROWS_IN_PLACE, MOVES, MOVES_AND_SHRINKS, CALLS };

static char *reserve(size_t length) {
    return mmap(NULL, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void map_at(char *place, size_t length) {
    CHECK(mmap(place, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == place);
}

static char *prepare(int habit) {
    char *start = reserve(2 * SIZE + 2 * PAGE) + PAGE;
    size_t length = habit == EXTENDED ? TAIL : SIZE;
    map_at(start, length);
    memset(start, 1, length);
    if (habit == UNPROTECTED) CHECK_EQ(mprotect(start + TAIL, MIB, PROT_READ), 0);
    return start;
}

static void remap(char *start, int habit, int call) {
    if (habit == REPLACED) map_at(start + 4 * MIB, MIB);
    if (habit == EXTENDED) map_at(start + TAIL, MIB);
    if (habit == UNPROTECTED) CHECK_EQ(mprotect(start + TAIL, MIB, PROT_READ | PROT_WRITE), 0);
    for (size_t at = 0; at < SIZE; at += MIB) start[at] = 2 + at / MIB;

    size_t size = call == MOVES ? SIZE : call == MOVES_AND_SHRINKS ? SIZE - PAGE : 2 * SIZE;
    char *target = call == GROWS_IN_PLACE ? start : call == GROWS ? NULL : reserve(size), *moved;
    if (call == GROWS_IN_PLACE) {
        CHECK(mremap(start, SIZE, size, 0) == MAP_FAILED && errno == ENOMEM);
        CHECK_EQ(munmap(start + SIZE, SIZE), 0);
    }
    /* UCX's hook in mremap drops the last argument. */
    if (call >= MOVES) moved = (char *)syscall(SYS_mremap, start, SIZE, size, MREMAP_MAYMOVE | MREMAP_FIXED, target);
    else moved = mremap(start, SIZE, size, call == GROWS ? MREMAP_MAYMOVE : 0);
    if (moved == MAP_FAILED) FAIL("habit %d, call %d: %s", habit, call, strerror(errno));
    CHECK(!target || moved == target);
    for (size_t at = 0; at < size; at += MIB) CHECK_EQ(moved[at], at < SIZE ? 2 + at / MIB : 0);
    CHECK(moved == start || (faults(start) && faults(start + SIZE - 1)));
    CHECK_EQ(munmap(moved, size), 0);
}

static void watch_by_itself(char *start) {
    int watch = syscall(SYS_userfaultfd, 1);
    if (watch < 0) return;
    struct uffdio_register range = {{(uintptr_t)start, TAIL}, UFFDIO_REGISTER_MODE_MISSING};
    CHECK_EQ(ioctl(watch, UFFDIO_API, &(struct uffdio_api){UFFD_API}), 0);
    CHECK_EQ(ioctl(watch, UFFDIO_REGISTER, &range), 0);
    close(watch);
}

int main(void) {
    start();
    char *watched = prepare(REPLACED);
    EACH_CYCLE(cycle) {
        char *starts[HABITS * CALLS], *unlike = prepare(UNPROTECTED);
        for (int i = 0; i < HABITS * CALLS; i++) starts[i] = prepare(i % HABITS);
        window();
        for (int i = 0; i < HABITS * CALLS; i++) remap(starts[i], i % HABITS, i / HABITS);
        CHECK(mremap(unlike, SIZE, 2 * SIZE, MREMAP_MAYMOVE) == MAP_FAILED && errno == EFAULT);
        watch_by_itself(watched);
    }
    return finish();
}
