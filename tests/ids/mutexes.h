/* Every kind of mutex that knows its owner. */
#pragma once

#include "ids.h"

static const struct Kind {
    int type, protocol, is_robust;
} KINDS[] = {
    {PTHREAD_MUTEX_RECURSIVE, PTHREAD_PRIO_NONE, 0},     {PTHREAD_MUTEX_ERRORCHECK, PTHREAD_PRIO_NONE, 0},
    {PTHREAD_MUTEX_NORMAL, PTHREAD_PRIO_NONE, 1},        {PTHREAD_MUTEX_RECURSIVE, PTHREAD_PRIO_NONE, 1},
    {PTHREAD_MUTEX_ERRORCHECK, PTHREAD_PRIO_NONE, 1},    {PTHREAD_MUTEX_NORMAL, PTHREAD_PRIO_INHERIT, 0},
    {PTHREAD_MUTEX_RECURSIVE, PTHREAD_PRIO_INHERIT, 0},  {PTHREAD_MUTEX_ERRORCHECK, PTHREAD_PRIO_INHERIT, 0},
    {PTHREAD_MUTEX_NORMAL, PTHREAD_PRIO_INHERIT, 1},     {PTHREAD_MUTEX_RECURSIVE, PTHREAD_PRIO_INHERIT, 1},
};
#define EACH_KIND(kind) for (int kind = 0; kind < LENGTH(KINDS); kind++)

static inline void make_mutex(pthread_mutex_t *mutex, struct Kind kind, int sharing) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, kind.type);
    pthread_mutexattr_setprotocol(&attributes, kind.protocol);
    pthread_mutexattr_setrobust(&attributes, kind.is_robust ? PTHREAD_MUTEX_ROBUST : PTHREAD_MUTEX_STALLED);
    pthread_mutexattr_setpshared(&attributes, sharing);
    CHECK_EQ(pthread_mutex_init(mutex, &attributes), 0);
}

static inline void expect_anothers(void *mutex) {
    CHECK_EQ(pthread_mutex_trylock(mutex), EBUSY);
    CHECK_EQ(pthread_mutex_unlock(mutex), EPERM);
}

/* The caller holds the mutex once. */
static inline void release_own(pthread_mutex_t *mutex, struct Kind kind) {
    if (kind.type == PTHREAD_MUTEX_ERRORCHECK) CHECK_EQ(pthread_mutex_lock(mutex), EDEADLK);
    if (kind.type == PTHREAD_MUTEX_RECURSIVE) CHECK(pthread_mutex_lock(mutex) == 0 && pthread_mutex_unlock(mutex) == 0);
    CHECK_EQ(pthread_mutex_unlock(mutex), 0);
}

/* Takes a robust mutex whose owner ends. */
static inline void recover(void *mutex) {
    CHECK_EQ(pthread_mutex_lock(mutex), EOWNERDEAD);
    CHECK_EQ(pthread_mutex_consistent(mutex), 0);
    CHECK_EQ(pthread_mutex_unlock(mutex), 0);
}
