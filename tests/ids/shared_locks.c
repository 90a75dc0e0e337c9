/* A child waits for locks in shared memory that its parent holds, and then ends with them. */
#include <sys/mman.h>

#include "mutexes.h"

static void takes(void *mutex) {
    expect_anothers(mutex);
    CHECK_EQ(pthread_mutex_lock(mutex), 0);
}

int main(void) {
    start();
    size_t length = LENGTH(KINDS) * sizeof(pthread_mutex_t);
    pthread_mutex_t *mutexes = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    EACH_CYCLE(cycle) {
        int ready[2];
        char byte = 0;
        EACH_KIND(kind) {
            make_mutex(&mutexes[kind], KINDS[kind], PTHREAD_PROCESS_SHARED);
            CHECK_EQ(pthread_mutex_lock(&mutexes[kind]), 0);
        }
        CHECK_EQ(pipe(ready), 0);
        pid_t child = fork();
        if (child == 0) {
            Thread threads[LENGTH(KINDS)];
            EACH_KIND(kind) start_blocked(&threads[kind], takes, &mutexes[kind]);
            CHECK_EQ(write(ready[1], &byte, 1), 1);
            EACH_KIND(kind) join(&threads[kind]);
            _exit(0);
        }
        close(ready[1]);
        CHECK_EQ(read(ready[0], &byte, 1), 1);
        close(ready[0]);
        window();
        EACH_KIND(kind) release_own(&mutexes[kind], KINDS[kind]);
        expect_exit(child, 0);
        EACH_KIND(kind) if (KINDS[kind].is_robust) recover(&mutexes[kind]);
    }
    return finish();
}
