/* Private and shared mappings with each flag that a program can set. A flag that this kernel lacks is left out. */
#include "mappings.h"

#define BYTES (8 * PAGE)
enum { GUARD_INSTALL = 102, GUARD_REMOVE = 103, DROPPABLE = 8, SYS_SEAL = 462 };

static int advise(char *start, int advice) { return madvise(start, BYTES, advice); }
static int lock(char *start, int flags) { return mlock2(start, BYTES, flags); }
static int seal(char *start, int flags) { return syscall(SYS_SEAL, start, BYTES, flags); }

static const struct kind {
    const char *letter;
    int (*set)(char *, int), argument;
} kinds[] = {
    {"sr", advise, MADV_SEQUENTIAL}, {"rr", advise, MADV_RANDOM},    {"hg", advise, MADV_HUGEPAGE},
    {"nh", advise, MADV_NOHUGEPAGE}, {"dd", advise, MADV_DONTDUMP},  {"dc", advise, MADV_DONTFORK},
    {"wf", advise, MADV_WIPEONFORK}, {"mg", advise, MADV_MERGEABLE}, {"lo", lock, 0},
    {"lf", lock, MLOCK_ONFAULT},     {"sl", seal, 0},
};

struct subject {
    char *start;
    const char *letter;
};

static int make_subjects(struct subject *subjects) {
    int count = 0;
    for (int index = 0; index < 2 * LENGTH(kinds); index++) {
        const struct kind *kind = &kinds[index / 2];
        char *start = map(BYTES, index % 2 ? MAP_SHARED : MAP_PRIVATE);
        if (kind->set(start, kind->argument) != 0) continue;
        /* Older kernels have no letters for MLOCK_ONFAULT. */
        const char *letter = has_flag(start, "??") ? "??" : kind->letter;
        if (has_flag(start, letter)) subjects[count++] = (struct subject){start, letter};
    }
    return count;
}

/* Its second page is a guard. NULL on a kernel without them. */
static char *guarded(int sharing) {
    char *start = map(3 * PAGE, sharing);
    fill(start, 3 * PAGE, 0);
    return madvise(start + PAGE, PAGE, GUARD_INSTALL) == 0 ? start : NULL;
}

static void check_guarded(char *start) {
    if (!start) return;
    CHECK(faults(start + PAGE));
    CHECK_EQ(wrong_words(start, PAGE, 0) + wrong_words(start + 2 * PAGE, PAGE, 0), 0);
    CHECK(madvise(start + PAGE, PAGE, GUARD_REMOVE) == 0 && !faults(start + PAGE));
    CHECK_EQ(madvise(start + PAGE, PAGE, GUARD_INSTALL), 0);
}

/* Two pages of a file that has only one, and no name. */
static char *past_its_file(void) {
    FILE *file = tmpfile();
    CHECK(file && pwrite(fileno(file), "x", 1, 0) == 1);
    char *start = mmap(NULL, 2 * PAGE, PROT_READ, MAP_PRIVATE, fileno(file), 0);
    CHECK(start != MAP_FAILED && fclose(file) == 0);
    return start;
}

int main(void) {
    start();
    struct subject subjects[2 * LENGTH(kinds)];
    int count = make_subjects(subjects);
    CHECK(count >= 12);
    char *private = guarded(MAP_PRIVATE), *shared = guarded(MAP_SHARED), *hidden = map(BYTES, MAP_PRIVATE);
    char *short_file = past_its_file();
    char *droppable = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, DROPPABLE | MAP_ANONYMOUS, -1, 0);

    EACH_CYCLE(cycle) {
        for (int index = 0; index < count; index++) fill(subjects[index].start, BYTES, cycle);
        fill(hidden, BYTES, cycle);
        CHECK_EQ(mprotect(hidden, BYTES, PROT_NONE), 0);
        window();

        for (struct subject *it = subjects; it < subjects + count; it++) {
            if (!has_flag(it->start, it->letter)) FAIL("%s is lost:%s", it->letter, detail(it->start, "VmFlags:"));
            if (wrong_words(it->start, BYTES, cycle)) FAIL("the memory with %s has changed", it->letter);
        }
        check_guarded(private);
        check_guarded(shared);
        CHECK(faults(hidden) && mprotect(hidden, BYTES, PROT_READ | PROT_WRITE) == 0);
        CHECK_EQ(wrong_words(hidden, BYTES, cycle), 0);
        CHECK(!has_flag(hidden, "lo") && !has_flag(hidden, "sl"));
        CHECK_EQ(short_file[0], 'x');
        CHECK(droppable == MAP_FAILED || has_flag(droppable, "dp"));
    }
    return finish();
}
