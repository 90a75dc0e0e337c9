/* Threads are blocked at the checkpoint on each kind of lock, and on a condition with each kind of mutex. */
#include "mutexes.h"

typedef struct {
    struct Kind kind;
    pthread_mutex_t contended, inherited, guard;
    pthread_cond_t changed;
    int has_changed;
    Thread waiter, timed_waiter, heir, sleeper, cancelled;
} Case;

static void waits(void *given) {
    Case *it = given;
    CHECK_EQ(pthread_mutex_lock(&it->contended), 0);
    release_own(&it->contended, it->kind);
}

static void waits_with_limit(void *given) {
    Case *it = given;
    struct timespec limit = in_an_hour();
    CHECK_EQ(pthread_mutex_timedlock(&it->contended, &limit), 0);
    release_own(&it->contended, it->kind);
}

static void ends_holding_it(void *mutex) { CHECK_EQ(pthread_mutex_lock(mutex), 0); }

static void release_guard(void *given) {
    Case *it = given;
    release_own(&it->guard, it->kind);
}

static void awaits_change(void *given) {
    Case *it = given;
    CHECK_EQ(pthread_mutex_lock(&it->guard), 0);
    pthread_cleanup_push(release_guard, it);
    while (!it->has_changed) CHECK_EQ(pthread_cond_wait(&it->changed, &it->guard), 0);
    pthread_cleanup_pop(1);
}

static void writes(void *lock) {
    CHECK_EQ(pthread_rwlock_wrlock(lock), 0);
    CHECK_EQ(pthread_rwlock_wrlock(lock), EDEADLK);
    CHECK_EQ(pthread_rwlock_unlock(lock), 0);
}

static void reads(void *lock) { CHECK(pthread_rwlock_rdlock(lock) == 0 && pthread_rwlock_unlock(lock) == 0); }

static void set_up(Case *it, struct Kind kind) {
    *it = (Case){.kind = kind, .changed = PTHREAD_COND_INITIALIZER};
    make_mutex(&it->contended, kind, PTHREAD_PROCESS_PRIVATE);
    make_mutex(&it->inherited, kind, PTHREAD_PROCESS_PRIVATE);
    make_mutex(&it->guard, kind, PTHREAD_PROCESS_PRIVATE);
    CHECK(pthread_mutex_lock(&it->contended) == 0 && pthread_mutex_lock(&it->inherited) == 0);
    start_blocked(&it->waiter, waits, it);
    start_blocked(&it->timed_waiter, waits_with_limit, it);
    start_blocked(&it->heir, ends_holding_it, &it->inherited);
    start_blocked(&it->sleeper, awaits_change, it);
    start_blocked(&it->cancelled, awaits_change, it);
    CHECK_EQ(pthread_mutex_lock(&it->guard), 0);
}

static void let_go(Case *it) {
    /* This waiter comes for a mutex that its owner has not touched since the resume. */
    pthread_cancel(it->cancelled.handle);
    usleep(2000);
    CHECK_EQ(pthread_mutex_unlock(&it->guard), 0);
    CHECK(join(&it->cancelled) == PTHREAD_CANCELED);
    CHECK_EQ(pthread_mutex_lock(&it->guard), 0);
    it->has_changed = 1;
    pthread_cond_broadcast(&it->changed);
    CHECK(!pthread_mutex_unlock(&it->guard) && !pthread_mutex_unlock(&it->contended));
    CHECK_EQ(pthread_mutex_unlock(&it->inherited), 0);
    Thread *threads[] = {&it->waiter, &it->timed_waiter, &it->heir, &it->sleeper};
    for (int i = 0; i < LENGTH(threads); i++) join(threads[i]);
    if (it->kind.is_robust) recover(&it->inherited);
}

int main(void) {
    start_threaded(MPI_THREAD_FUNNELED);
    static Case cases[LENGTH(KINDS)];
    pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;
    EACH_CYCLE(cycle) {
        Thread writer, reader;
        EACH_KIND(kind) set_up(&cases[kind], KINDS[kind]);
        CHECK_EQ(pthread_rwlock_wrlock(&lock), 0);
        start_blocked(&writer, writes, &lock);
        start_blocked(&reader, reads, &lock);
        window();
        EACH_KIND(kind) let_go(&cases[kind]);
        CHECK_EQ(pthread_rwlock_unlock(&lock), 0);
        join(&writer);
        join(&reader);
    }
    return finish();
}
