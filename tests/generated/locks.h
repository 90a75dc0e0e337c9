/* Locks that are held, and threads that wait. */
#pragma once

#include <semaphore.h>

#include "plan.h"

static void init_mutex(const State *state, pthread_mutex_t *mutex, int sharing) {
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setpshared(&kind, sharing);
    if (IS("recursive")) pthread_mutexattr_settype(&kind, PTHREAD_MUTEX_RECURSIVE);
    if (IS("checking")) pthread_mutexattr_settype(&kind, PTHREAD_MUTEX_ERRORCHECK);
    if (IS("inheriting")) pthread_mutexattr_setprotocol(&kind, PTHREAD_PRIO_INHERIT);
    if (IS("robust")) pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    CHECK_EQ(pthread_mutex_init(mutex, &kind), 0);
}

static void *pass_mutex(void *mutex) {
    long error = pthread_mutex_lock(mutex);
    return (void *)(error ? error : pthread_mutex_unlock(mutex));
}

static void hold_mutex(const State *state, pthread_mutex_t *mutex) {
    inside(state);
    int again = pthread_mutex_trylock(mutex);
    OBSERVE(again);
    if (again == 0) OBSERVE(pthread_mutex_unlock(mutex));
    CHECK_EQ(pthread_mutex_unlock(mutex), 0);
}

static void mutex(const State *state) {
    pthread_mutex_t mutex;
    init_mutex(state, &mutex, PTHREAD_PROCESS_PRIVATE);
    CHECK_EQ(pthread_mutex_lock(&mutex), 0);
    pthread_t waiter = state->seed % 2 ? start_thread(pass_mutex, &mutex) : 0;
    hold_mutex(state, &mutex);
    OBSERVE(result_of(waiter ? waiter : start_thread(pass_mutex, &mutex)));
    OBSERVE(pthread_mutex_destroy(&mutex));
}

static void *pass_rwlock(void *lock) {
    long error = pthread_rwlock_wrlock(lock);
    return (void *)(error ? error : pthread_rwlock_unlock(lock));
}

static void rwlock(const State *state) {
    pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;
    CHECK_EQ(IS("writing") ? pthread_rwlock_wrlock(&lock) : pthread_rwlock_rdlock(&lock), 0);
    pthread_t waiter = start_thread(pass_rwlock, &lock);
    inside(state);
    if (IS("writing")) OBSERVE(pthread_rwlock_rdlock(&lock));
    OBSERVE(pthread_rwlock_unlock(&lock));
    OBSERVE(result_of(waiter));
}

/* Bytes that are a held mutex's, and are never handed to libc. */
static void lookalike(const State *state) {
    pthread_mutex_t mutex, copy;
    init_mutex(state, &mutex, PTHREAD_PROCESS_PRIVATE);
    pthread_mutex_lock(&mutex);
    memcpy(&copy, &mutex, sizeof copy);
    pthread_mutex_unlock(&mutex);
    unsigned before = digest(&copy, sizeof copy);
    inside(state);
    OBSERVE(digest(&copy, sizeof copy) == before);
}

typedef struct {
    const State *state;
    pthread_mutex_t mutex;
    pthread_cond_t condition;
    pthread_barrier_t barrier;
    sem_t semaphore;
    int is_over;
} Meeting;

static void *attend(void *argument) {
    Meeting *meeting = argument;
    const State *state = meeting->state;
    if (IS("semaphore")) return (void *)TRY(sem_wait(&meeting->semaphore));
    if (IS("barrier")) return (void *)(long)(pthread_barrier_wait(&meeting->barrier) > 0);
    struct timespec deadline = timespec_of(now(CLOCK_MONOTONIC) + 3600L * SECOND);
    long error = pthread_mutex_lock(&meeting->mutex);
    while (!error && !meeting->is_over)
        error = IS("deadline") ? pthread_cond_timedwait(&meeting->condition, &meeting->mutex, &deadline)
                               : pthread_cond_wait(&meeting->condition, &meeting->mutex);
    return (void *)(error ? error : pthread_mutex_unlock(&meeting->mutex));
}

static void init_monotonic(pthread_cond_t *condition) {
    pthread_condattr_t kind;
    pthread_condattr_init(&kind);
    pthread_condattr_setclock(&kind, CLOCK_MONOTONIC);
    CHECK_EQ(pthread_cond_init(condition, &kind), 0);
}

/* A variant that names a kind of mutex waits for a condition with one. */
static void waiter(const State *state) {
    Meeting meeting = {state};
    init_mutex(state, &meeting.mutex, PTHREAD_PROCESS_PRIVATE);
    init_monotonic(&meeting.condition);
    pthread_barrier_init(&meeting.barrier, NULL, 2);
    sem_init(&meeting.semaphore, 0, 0);
    pthread_t thread = start_thread(attend, &meeting);
    inside(state);
    OBSERVE(pthread_mutex_lock(&meeting.mutex));
    meeting.is_over = 1;
    OBSERVE(pthread_cond_broadcast(&meeting.condition));
    OBSERVE(pthread_mutex_unlock(&meeting.mutex));
    OBSERVE(sem_post(&meeting.semaphore));
    if (IS("barrier")) pthread_barrier_wait(&meeting.barrier);
    OBSERVE(result_of(thread));
}
