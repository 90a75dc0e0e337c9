/* Children that have a large table in common with their parent, and each a few pages of their own in it. */
#include "family.h"

enum { CHILDREN = 3, WORDS = 8 << 20, PAGE_WORDS = 512, STRIDE = 100 * PAGE_WORDS };

static unsigned long *table;

static unsigned long expected(long index, int who) {
    if (index / STRIDE == 10 + who) return index % STRIDE < PAGE_WORDS ? 0 : who + 1;
    return (index + rank) * 0x9e3779b97f4a7c15;
}

static void fill(long from, long to, int who) {
    for (long index = from; index < to; index++) table[index] = expected(index, who);
}

/* In KiB. */
static long shared_memory(void) {
    char line[128];
    long amount = 0;
    FILE *summary = fopen("/proc/self/smaps_rollup", "r");
    while (fgets(line, sizeof line, summary)) sscanf(line, "Shared_Dirty: %ld", &amount);
    fclose(summary);
    return amount;
}

static void check(int who) {
    for (long index = 0; index < WORDS; index++) CHECK(table[index] == expected(index, who));
    CHECK(shared_memory() > 48 << 10);
}

int main(void) {
    start();
    table = mmap(NULL, WORDS * sizeof *table, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    fill(0, WORDS, -1000);
    int orders[CHILDREN][2], answers[2], who = 0;
    CHECK(pipe(answers) == 0);
    while (who < CHILDREN && pipe(orders[who]) == 0 && fork() != 0) who++;
    fill((10 + who) * STRIDE, (11 + who) * STRIDE, who);
    if (who < CHILDREN) {
        for (; get(orders[who][0]); put(answers[1], 1)) check(who);
        /* This takes a single mapping. */
        _exit(mremap(table, WORDS * sizeof *table, 2 * WORDS * sizeof *table, MREMAP_MAYMOVE) == MAP_FAILED);
    }
    EACH_CYCLE(cycle) {
        window();
        check(who);
        for (int child = 0; child < CHILDREN; child++) {
            put(orders[child][1], 1);
            CHECK_EQ(get(answers[0]), 1);
        }
    }
    for (int child = 0, status; child < CHILDREN; child++) {
        put(orders[child][1], 0);
        CHECK(wait(&status) > 0 && status == 0);
    }
    return finish();
}
