/* Prints its soft limits after each resume, and uses its stack if that has none. */
#include <sys/resource.h>

#include "check.h"

static int descend(int mebibytes) {
    volatile char frame[1 << 20];
    frame[0] = 1;
    return mebibytes == 0 ? 0 : descend(mebibytes - 1) + frame[0];
}

static long soft(int resource) {
    struct rlimit limit;
    CHECK_EQ(getrlimit(resource, &limit), 0);
    return limit.rlim_cur;
}

int main(void) {
    start();
    CHECK_EQ(setrlimit(RLIMIT_MSGQUEUE, &(struct rlimit){1000, 2000}), 0);
    EACH_CYCLE(cycle) {
        window();
        struct rlimit own;
        CHECK(getrlimit(RLIMIT_MSGQUEUE, &own) == 0 && own.rlim_cur == 1000 && own.rlim_max == 2000);
        if (soft(RLIMIT_STACK) == RLIM_INFINITY) CHECK_EQ(descend(40), 40);
        printf("stack %ld, files %ld, CPU %ld\n", soft(RLIMIT_STACK), soft(RLIMIT_NOFILE), soft(RLIMIT_CPU));
        fflush(stdout);
    }
    return finish();
}
