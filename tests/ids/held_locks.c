/* Locks of every kind are held at a checkpoint, some of them untouched through all resumes. */
#include <threads.h>

#include "mutexes.h"

typedef struct {
    pthread_mutex_t mutexes[LENGTH(KINDS)];
    pthread_rwlock_t written;
    mtx_t c11;
} Locks;

static void take(Locks *locks) {
    EACH_KIND(kind) {
        make_mutex(&locks->mutexes[kind], KINDS[kind], PTHREAD_PROCESS_PRIVATE);
        CHECK_EQ(pthread_mutex_lock(&locks->mutexes[kind]), 0);
    }
    pthread_rwlock_init(&locks->written, NULL);
    CHECK_EQ(pthread_rwlock_wrlock(&locks->written), 0);
    mtx_init(&locks->c11, mtx_plain | mtx_recursive);
    CHECK_EQ(mtx_lock(&locks->c11), thrd_success);
}

static void expect_all_taken(void *given) {
    Locks *locks = given;
    EACH_KIND(kind) expect_anothers(&locks->mutexes[kind]);
    CHECK_EQ(pthread_rwlock_trywrlock(&locks->written), EBUSY);
    CHECK_EQ(mtx_trylock(&locks->c11), thrd_busy);
}

static void expect_all_free(void *given) {
    Locks *locks = given;
    EACH_KIND(kind) CHECK(!pthread_mutex_trylock(&locks->mutexes[kind]) && !pthread_mutex_unlock(&locks->mutexes[kind]));
    CHECK(pthread_rwlock_trywrlock(&locks->written) == 0 && pthread_rwlock_unlock(&locks->written) == 0);
    CHECK(mtx_trylock(&locks->c11) == thrd_success && mtx_unlock(&locks->c11) == thrd_success);
}

static void in_another_thread(void (*work)(void *), void *argument) {
    Thread thread;
    start_thread(&thread, work, argument);
    join(&thread);
}

static void release(Locks *locks) {
    EACH_KIND(kind) release_own(&locks->mutexes[kind], KINDS[kind]);
    CHECK_EQ(pthread_rwlock_rdlock(&locks->written), EDEADLK);
    CHECK_EQ(pthread_rwlock_unlock(&locks->written), 0);
    CHECK(mtx_lock(&locks->c11) == thrd_success && !mtx_unlock(&locks->c11) && !mtx_unlock(&locks->c11));
    in_another_thread(expect_all_free, locks);
}

static void give_up(void *mutex) {
    CHECK(pthread_mutex_lock(mutex) == EOWNERDEAD && pthread_mutex_unlock(mutex) == 0);
    for (int i = 0; i < 2; i++) CHECK_EQ(pthread_mutex_lock(mutex), ENOTRECOVERABLE);
}

static sem_t taken, go;

static void ends_holding_them(void *locks) {
    take(locks);
    sem_post(&taken);
    await_semaphore(&go);
}

/* Only a thread that may have a real-time priority can take such a mutex. */
static void holds_protected(void *mutex) {
    int is_allowed = pthread_setschedparam(pthread_self(), SCHED_FIFO, &(struct sched_param){1}) == 0;
    if (is_allowed) CHECK_EQ(pthread_mutex_lock(mutex), 0);
    sem_post(&taken);
    await_semaphore(&go);
    if (is_allowed) release_own(mutex, KINDS[0]);
}

int main(void) {
    start_threaded(MPI_THREAD_FUNNELED);
    sem_init(&taken, 0, 0);
    sem_init(&go, 0, 0);
    static Locks untouched, owner_first, other_first, abandoned;
    take(&untouched);
    EACH_CYCLE(cycle) {
        Thread holder, real_time;
        pthread_mutex_t protected;
        take(&owner_first);
        take(&other_first);
        make_mutex(&protected, (struct Kind){PTHREAD_MUTEX_RECURSIVE, PTHREAD_PRIO_PROTECT}, PTHREAD_PROCESS_PRIVATE);
        start_thread(&holder, ends_holding_them, &abandoned);
        start_thread(&real_time, holds_protected, &protected);
        for (int i = 0; i < 2; i++) await_semaphore(&taken);
        window();
        release(&owner_first);
        in_another_thread(expect_all_taken, &other_first);
        release(&other_first);
        for (int i = 0; i < 2; i++) sem_post(&go);
        join(&holder);
        join(&real_time);
        EACH_KIND(kind) if (KINDS[kind].is_robust) (cycle % 2 ? recover : give_up)(&abandoned.mutexes[kind]);
    }
    release(&untouched);
    return finish();
}
