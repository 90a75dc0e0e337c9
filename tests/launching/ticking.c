/* A library that starts a thread when it is loaded, as jemalloc can. */
#include <pthread.h>
#include <unistd.h>

static void *tick(void *unused) {
    for (;;) usleep(100);
    return unused;
}

__attribute__((constructor)) static void start_ticking(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, tick, NULL);
}
