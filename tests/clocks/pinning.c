/* After each resume, prints the CPUs of threads that are pinned in each way. With OpenMP, libgomp does the pinning. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sys/syscall.h>

#include "check.h"

static cpu_set_t own_cpus(void) {
    cpu_set_t cpus;
    CHECK_EQ(sched_getaffinity(0, sizeof cpus, &cpus), 0);
    return cpus;
}

static void print(const char *name, cpu_set_t cpus) {
    printf(" %s=", name);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &cpus)) printf("%d,", cpu);
}

#ifdef _OPENMP
#include <omp.h>

static void *print_team(void *name) {
    cpu_set_t cpus[2];
#pragma omp parallel num_threads(2)
    cpus[omp_get_thread_num()] = own_cpus();
    for (int i = 0; name && i < 2; i++) print(name, cpus[i]);
    return NULL;
}

static void set_up(void) { print_team(NULL); }

static void print_all(void) {
    pthread_t leader;
    print_team("old");
    pthread_create(&leader, NULL, print_team, "new");
    pthread_join(leader, NULL);
}
#else
enum { FREE, OWN, RAW, BY_OTHER, BY_ATTRIBUTE, KINDS };

static pthread_barrier_t turn;
static cpu_set_t first, last, seen[KINDS];
static pthread_attr_t on_last;

static void *report(void *kind) {
    if ((long)kind == OWN) CHECK_EQ(sched_setaffinity(0, sizeof first, &first), 0);
    if ((long)kind == RAW) CHECK_EQ(syscall(SYS_sched_setaffinity, syscall(SYS_gettid), sizeof last, &last), 0);
    for (;;) {
        pthread_barrier_wait(&turn);
        pthread_barrier_wait(&turn);
        seen[(long)kind] = own_cpus();
    }
}

static void *print_own(void *name) {
    print(name, own_cpus());
    return NULL;
}

static void set_up(void) {
    cpu_set_t all = own_cpus();
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &all)) continue;
        CPU_ZERO(&last);
        CPU_SET(cpu, &last);
        if (CPU_COUNT(&first) == 0) first = last;
    }
    pthread_attr_init(&on_last);
    pthread_attr_setaffinity_np(&on_last, sizeof last, &last);
    pthread_barrier_init(&turn, NULL, KINDS + 1);
    for (long kind = 0; kind < KINDS; kind++) {
        pthread_t thread;
        CHECK_EQ(pthread_create(&thread, kind == BY_ATTRIBUTE ? &on_last : NULL, report, (void *)kind), 0);
        if (kind == BY_OTHER) CHECK_EQ(pthread_setaffinity_np(thread, sizeof first, &first), 0);
    }
    pthread_barrier_wait(&turn);
}

static void print_all(void) {
    static const char *names[] = {"free", "own", "raw", "other", "attribute"};
    pthread_barrier_wait(&turn);
    pthread_barrier_wait(&turn);
    for (int kind = 0; kind < KINDS; kind++) print(names[kind], seen[kind]);
    pthread_t thread;
    pthread_attr_setaffinity_np(&on_last, sizeof last, &last);
    CHECK_EQ(pthread_create(&thread, &on_last, print_own, "new"), 0);
    pthread_join(thread, NULL);
}
#endif

int main(void) {
    start_threaded(MPI_THREAD_FUNNELED);
    set_up();
    EACH_CYCLE(cycle) {
        window();
        print_all();
        puts("");
        fflush(stdout);
    }
    return finish();
}
