/* Times calls of libc that Stillpoint wraps, once the file "go" exists. Each line is a name, and the nanoseconds of a
 * call in the fastest round. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <time.h>

#include "check.h"

enum { ROUNDS = 15 };

static pthread_mutex_t normal = PTHREAD_MUTEX_INITIALIZER, recursive = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

#define TIME(name, times, statement)                                                               \
    do {                                                                                           \
        double fastest = INFINITY;                                                                 \
        for (int round = 0; round < ROUNDS; round++) {                                             \
            double began = now();                                                                  \
            for (int i = 0; i < times; i++) statement;                                             \
            fastest = fmin(fastest, (now() - began) / times);                                      \
        }                                                                                          \
        printf("%s\t%f\n", name, fastest);                                                         \
    } while (0)

static void *nothing(void *unused) { return unused; }

int main(void) {
    start();
    /* Until a process has had a second thread, glibc locks without atomic instructions. */
    pthread_t thread;
    pthread_create(&thread, NULL, nothing, NULL);
    pthread_join(thread, NULL);
    while (access("go", F_OK) != 0) usleep(1000);
    struct timespec time;
    TIME("clock_gettime", 50000, clock_gettime(CLOCK_MONOTONIC, &time));
    TIME("Lock and unlock a normal mutex", 50000, (pthread_mutex_lock(&normal), pthread_mutex_unlock(&normal)));
    TIME("Lock and unlock a recursive mutex", 50000, (pthread_mutex_lock(&recursive), pthread_mutex_unlock(&recursive)));
    TIME("getpid", 10000, getpid());
    TIME("open and close", 1000, close(open("go", O_RDONLY)));
    TIME("system(\"true\")", 3, CHECK_EQ(system("true"), 0));
    return finish();
}
