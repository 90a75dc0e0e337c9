/* What a thread or the process has told the kernel about itself stays, and no other thread gets it. */
#define _GNU_SOURCE
#include <linux/mempolicy.h>
#include <pthread.h>
#include <signal.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "check.h"

enum { SETTINGS = 10, IDLE_IO = 3 << 13 };

static void read_settings(int *next) {
    *next++ = getpriority(PRIO_PROCESS, 0);
    *next++ = sched_getscheduler(0);
    *next++ = syscall(SYS_ioprio_get, 1, 0);
    *next++ = personality(0xffffffff);
    *next++ = prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0);
    *next++ = prctl(PR_GET_KEEPCAPS, 0, 0, 0, 0);
    *next++ = prctl(PR_MCE_KILL_GET, 0, 0, 0, 0);
    *next++ = prctl(PR_GET_SPECULATION_CTRL, PR_SPEC_STORE_BYPASS, 0, 0, 0);
    prctl(PR_GET_PDEATHSIG, next++);
    syscall(SYS_get_mempolicy, next++, NULL, 0, NULL, 0);
}

static void check_settings(const int *expected) {
    int found[SETTINGS] = {0};
    read_settings(found);
    for (int i = 0; i < SETTINGS; i++)
        if (found[i] != expected[i]) FAIL("setting %d is %d, not %d", i, found[i], expected[i]);
}

static void *keep_own(void *turn) {
    int chosen[SETTINGS] = {0};
    CHECK_EQ(setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + 1), 0);
    CHECK_EQ(sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0}), 0);
    CHECK_EQ(syscall(SYS_ioprio_set, 1, 0, IDLE_IO), 0);
    CHECK_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    CHECK_EQ(prctl(PR_SET_KEEPCAPS, 1, 0, 0, 0), 0);
    CHECK_EQ(prctl(PR_MCE_KILL, PR_MCE_KILL_SET, PR_MCE_KILL_EARLY, 0, 0), 0);
    CHECK_EQ(prctl(PR_SET_PDEATHSIG, SIGWINCH), 0);
    /* A kernel or a container may not offer these. */
    personality(UNAME26);
    prctl(PR_SET_SPECULATION_CTRL, PR_SPEC_STORE_BYPASS, PR_SPEC_DISABLE, 0, 0);
    syscall(SYS_set_mempolicy, MPOL_INTERLEAVE, &(long){1}, 64);
    read_settings(chosen);
    for (;;) {
        pthread_barrier_wait(turn);
        pthread_barrier_wait(turn);
        check_settings(chosen);
    }
}

static void exchange(const char *path, const char *mode, char *text) {
    FILE *file = fopen(path, mode);
    CHECK(file && (*mode == 'w' ? fputs(text, file) >= 0 : fscanf(file, "%15s", text) == 1) && fclose(file) == 0);
}

int main(void) {
    start_threaded(MPI_THREAD_FUNNELED);
    int inherited[SETTINGS] = {0};
    read_settings(inherited);
    exchange("/proc/self/oom_score_adj", "w", "999");
    exchange("/proc/self/coredump_filter", "w", "0x11");
    pthread_t thread;
    pthread_barrier_t turn;
    pthread_barrier_init(&turn, NULL, 2);
    pthread_create(&thread, NULL, keep_own, &turn);
    pthread_barrier_wait(&turn);
    EACH_CYCLE(cycle) {
        char text[16];
        window();
        pthread_barrier_wait(&turn);
        pthread_barrier_wait(&turn);
        check_settings(inherited);
        exchange("/proc/self/oom_score_adj", "r", text);
        CHECK_STR(text, "999");
        exchange("/proc/self/coredump_filter", "r", text);
        CHECK_STR(text, "00000011");
    }
    return finish();
}
