/* Takes steps until a file named `finish` exists. Each step changes a little memory, which is checked at the end,
 * and appends its number to steps.log. Arguments are ignored. STEPS_LATE_INIT delays MPI_Init until `init` exists. */
#include "check.h"

enum { CELLS = 1 << 18, CELLS_PER_STEP = 1 << 10 };
static unsigned long cells[CELLS];

static unsigned long noise(unsigned long index) {
    index = (index + rank) * 0x9e3779b97f4a7c15;
    return index ^ index >> 29;
}

static void say(const char *text) {
    if (rank == 0) puts(text);
    fflush(stdout);
}

int main(void) {
    if (getenv("STEPS_LATE_INIT")) {
        say("before MPI_Init");
        while (access("init", F_OK) != 0) usleep(1000);
    }
    start();
    FILE *log = rank == 0 ? fopen("steps.log", "w") : NULL;
    CHECK(rank != 0 || log);
    say("started");

    unsigned long written = 0;
    for (; written < CELLS; written++) cells[written] = noise(written);
    for (long step = 1, is_last = 0; !is_last; step++) {
        for (int i = 0; i < CELLS_PER_STEP; i++, written++) cells[written % CELLS] = noise(written);
        long mine[2] = {step, rank == 0 && access("finish", F_OK) == 0}, sums[2];
        MPI_Allreduce(mine, sums, 2, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
        CHECK_EQ(sums[0], step * size);
        is_last = sums[1];
        if (log) CHECK(fprintf(log, "%ld\n", step) > 0 && fflush(log) == 0);
        usleep(1000);
    }
    for (unsigned long i = written - CELLS; i < written; i++) CHECK(cells[i % CELLS] == noise(i));

    /* A child must get neither the library nor a launch of its own. */
    CHECK_EQ(system("! grep -q -e /runtimes/ -e libstillpoint /proc/self/maps"), 0);
    say("finished");
    return finish();
}
