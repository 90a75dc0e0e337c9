/* The stack and both heaps grow after each resume, and mappings keep their contents, protection and advice. */
#include <sys/mman.h>

#include "check.h"

enum { PAGE = 4096, HUGE_PAGE = 2 << 20 };
static const size_t TEBIBYTE = 1ul << 40;

static long descend(int kibibytes) {
    volatile char frame[1024];
    frame[0] = 1;
    return kibibytes == 0 ? 0 : descend(kibibytes - 1) + frame[0];
}

/* Whether the kernel lists this flag for the mapping at that address. */
static int has_flag(void *address, const char *flag) {
    FILE *maps = fopen("/proc/self/smaps", "r");
    char line[4096];
    unsigned long from, to;
    int is_it = 0, found = 0;
    while (fgets(line, sizeof line, maps)) {
        if (sscanf(line, "%lx-%lx ", &from, &to) == 2) is_it = from <= (size_t)address && (size_t)address < to;
        found |= is_it && strncmp(line, "VmFlags:", 8) == 0 && strstr(line, flag);
    }
    fclose(maps);
    return found;
}

static char *map(size_t bytes, int protection, int flags) {
    char *mapping = mmap(NULL, bytes, protection, flags | MAP_ANONYMOUS, -1, 0);
    CHECK(mapping != MAP_FAILED);
    return mapping;
}

int main(void) {
    start();
    char *reserved = map(TEBIBYTE, PROT_NONE, MAP_PRIVATE | MAP_NORESERVE), *hidden = reserved + TEBIBYTE / 2;
    char *shared = map(PAGE, PROT_READ | PROT_WRITE, MAP_SHARED), *huge = aligned_alloc(HUGE_PAGE, 2 * HUGE_PAGE);
    int has_huge_pages = madvise(huge, 2 * HUGE_PAGE, MADV_HUGEPAGE) == 0;
    EACH_CYCLE(cycle) {
        char *pieces[100], *end = sbrk(0);
        mprotect(hidden, PAGE, PROT_READ | PROT_WRITE);
        *hidden = *shared = huge[HUGE_PAGE] = cycle + 1;
        mprotect(hidden, PAGE, PROT_NONE);
        window();
        CHECK(!has_flag(hidden, " rd") && has_flag(shared, " sh") && has_flag(huge, " hg") == has_huge_pages);
        mprotect(hidden, PAGE, PROT_READ);
        CHECK(*hidden == cycle + 1 && *shared == cycle + 1 && huge[HUGE_PAGE] == cycle + 1);
        CHECK_EQ(descend(1500 * (cycle + 1)), 1500 * (cycle + 1));
        for (int i = 0; i < LENGTH(pieces); i++) pieces[i] = memset(malloc(50000), i, 50000);
        for (int i = 0; i < LENGTH(pieces); i++) CHECK_EQ(pieces[i][49999], i);
        CHECK((char *)sbrk(0) > end);
    }
    return finish();
}
