/* Threads fight over every kind of lock, so that a checkpoint finds them anywhere in the lock functions. */
#include "mutexes.h"

static pthread_mutex_t mutexes[LENGTH(KINDS)];
static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
static long counts[LENGTH(KINDS)], writes;
static atomic_long rounds;
static atomic_int is_over;

static void fight(void *unused) {
    for (struct timespec limit = in_an_hour(); !is_over; rounds++) {
        EACH_KIND(kind) {
            pthread_mutex_t *mutex = &mutexes[kind];
            CHECK_EQ(rounds % 2 ? pthread_mutex_lock(mutex) : pthread_mutex_timedlock(mutex, &limit), 0);
            counts[kind]++;
            release_own(mutex, KINDS[kind]);
        }
        CHECK_EQ(pthread_rwlock_wrlock(&rwlock), 0);
        writes++;
        CHECK_EQ(pthread_rwlock_unlock(&rwlock), 0);
    }
}

int main(void) {
    start_threaded(MPI_THREAD_FUNNELED);
    Thread threads[3];
    EACH_KIND(kind) make_mutex(&mutexes[kind], KINDS[kind], PTHREAD_PROCESS_PRIVATE);
    for (int i = 0; i < LENGTH(threads); i++) start_thread(&threads[i], fight, NULL);
    EACH_CYCLE(cycle) {
        window();
        for (long until = rounds + 100; rounds < until;) usleep(1000);
    }
    is_over = 1;
    for (int i = 0; i < LENGTH(threads); i++) join(&threads[i]);
    EACH_KIND(kind) CHECK_EQ(counts[kind], rounds);
    CHECK_EQ(writes, rounds);
    return finish();
}
