/* Says on how many CPUs each of its threads may run. */
#define _GNU_SOURCE
#include <pthread.h>

#include "check.h"

static pthread_barrier_t turn;

static void *report(void *name) {
    cpu_set_t cpus;
    pthread_barrier_wait(&turn);
    sched_getaffinity(0, sizeof cpus, &cpus);
    CHECK(CPU_ISSET(sched_getcpu(), &cpus));
    printf("%s thread of rank %d: %d\n", (char *)name, rank, CPU_COUNT(&cpus));
    return NULL;
}

int main(void) {
    start_threaded(MPI_THREAD_FUNNELED);
    pthread_t thread;
    pthread_barrier_init(&turn, NULL, 2);
    pthread_create(&thread, NULL, report, "other");
    window();
    report("main");
    pthread_join(thread, NULL);
    return finish();
}
