/* Records that look like locks held by the program's threads are only records, wherever they lie. */
#include "mutexes.h"

typedef struct {
    pthread_mutex_t mutexes[LENGTH(KINDS)];
    pthread_rwlock_t rwlock;
    pid_t ids[8];
} Records;

/* Copies of locks that are really held are as like them as can be. */
static void forge(Records *records) {
    static Records held;
    EACH_KIND(kind) {
        make_mutex(&held.mutexes[kind], KINDS[kind], PTHREAD_PROCESS_PRIVATE);
        CHECK_EQ(pthread_mutex_lock(&held.mutexes[kind]), 0);
    }
    CHECK_EQ(pthread_rwlock_wrlock(&held.rwlock), 0);
    for (int i = 0; i < LENGTH(held.ids); i++) held.ids[i] = getpid();
    memcpy(records, &held, sizeof held);
    EACH_KIND(kind) CHECK_EQ(pthread_mutex_unlock(&held.mutexes[kind]), 0);
    CHECK_EQ(pthread_rwlock_unlock(&held.rwlock), 0);
}

int main(void) {
    start();
    static Records in_data;
    static __thread Records in_thread;
    Records on_stack, *places[] = {&in_data, &in_thread, &on_stack, malloc(sizeof(Records))};
    unsigned char inverted[sizeof(Records)];
    EACH_CYCLE(cycle) {
        forge(places[0]);
        for (int i = 1; i < LENGTH(places); i++) memcpy(places[i], places[0], sizeof(Records));
        for (int at = 0; at < LENGTH(inverted); at++) inverted[at] = ~((unsigned char *)places[0])[at];
        window();
        for (int i = 0; i < LENGTH(places); i++) {
            for (int at = 0; at < LENGTH(inverted); at++) CHECK_EQ(((volatile unsigned char *)places[i])[at] ^ inverted[at], 255);
        }
    }
    return finish();
}
