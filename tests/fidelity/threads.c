/* Threads in each state that a checkpoint can find them in, each with storage of its own. */
#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

#include "check.h"

static __thread long own = -1;
static pthread_mutex_t recursive = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static pthread_mutex_t checked = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP, plain = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static pthread_key_t key;
static sem_t ready, go;
static atomic_int is_over;

static void *waits_on_condition(void *number) {
    char name[16];
    own = (long)number;
    pthread_setspecific(key, &own);
    pthread_setname_np(pthread_self(), "waiter");
    pthread_mutex_lock(&plain);
    sem_post(&ready);
    while (!is_over) pthread_cond_wait(&changed, &plain);
    pthread_mutex_unlock(&plain);
    pthread_getname_np(pthread_self(), name, sizeof name);
    CHECK_STR(name, "waiter");
    CHECK(own == (long)number && pthread_getspecific(key) == &own);
    return number;
}

static void *holds_locks(void *number) {
    pthread_mutex_lock(&recursive);
    pthread_mutex_lock(&recursive);
    pthread_mutex_lock(&checked);
    sem_post(&ready);
    CHECK_EQ(sem_wait(&go), 0);
    CHECK_EQ(pthread_mutex_trylock(&recursive), 0);
    for (int depth = 0; depth < 3; depth++) CHECK_EQ(pthread_mutex_unlock(&recursive), 0);
    CHECK_EQ(pthread_mutex_unlock(&checked), 0);
    return number;
}

static void *waits_for_lock(void *number) {
    sem_post(&ready);
    CHECK_EQ(pthread_mutex_lock(&recursive), 0);
    CHECK(is_over);
    CHECK_EQ(pthread_mutex_unlock(&recursive), 0);
    return number;
}

static void *is_brief(void *number) {
    CHECK_EQ(own, -1);
    own = 0;
    free(malloc(1000));
    return number;
}

static void *starts_threads(void *number) {
    sem_post(&ready);
    while (!is_over) {
        pthread_t thread;
        void *result;
        CHECK_EQ(pthread_create(&thread, NULL, is_brief, number), 0);
        CHECK(pthread_join(thread, &result) == 0 && result == number);
    }
    return number;
}

int main(void) {
    start_threaded(MPI_THREAD_FUNNELED);
    void *(*work[])(void *) = {waits_on_condition, waits_on_condition, holds_locks, waits_for_lock, starts_threads};
    pthread_t threads[LENGTH(work)];
    pthread_key_create(&key, NULL);
    sem_init(&ready, 0, 0);
    sem_init(&go, 0, 0);
    EACH_CYCLE(cycle) {
        is_over = 0;
        for (long i = 0; i < LENGTH(work); i++) {
            pthread_create(&threads[i], NULL, work[i], (void *)i);
            sem_wait(&ready);
        }
        window();
        pthread_mutex_lock(&plain);
        is_over = 1;
        pthread_cond_broadcast(&changed);
        pthread_mutex_unlock(&plain);
        sem_post(&go);
        for (long i = 0; i < LENGTH(work); i++) {
            void *result;
            CHECK(pthread_join(threads[i], &result) == 0 && result == (void *)i);
        }
    }
    return finish();
}
