/* Signals that the program ignores cut no wait short, though they arrive while its threads are frozen and thawed. */
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/wait.h>

#include "check.h"

enum { WAITERS = 8 };

static int begin[2], release[2];
static pthread_barrier_t all_made;

static void *wait_for_release(void *unused) {
    int set = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN};
    CHECK_EQ(epoll_ctl(set, EPOLL_CTL_ADD, release[0], &event), 0);
    CHECK_EQ(epoll_wait(set, &event, 1, -1), 1);
    return NULL;
}

/* Not in the main thread, at which the signals aim: a window's calls that change files block them for a moment. */
static void *go_through_windows(void *unused) {
    pthread_barrier_wait(&all_made);
    CHECK_EQ(write(begin[1], "x", 1), 1);
    EACH_CYCLE(cycle) window();
    return NULL;
}

int main(void) {
    start_threaded(MPI_THREAD_SERIALIZED);
    signal(SIGHUP, SIG_IGN);
    CHECK(pipe(begin) == 0 && pipe(release) == 0);
    pid_t parent = getpid(), sender = fork();
    CHECK(sender >= 0);
    if (sender == 0) {
        CHECK_EQ(read(begin[0], &(char){0}, 1), 1);
        while (kill(parent, SIGWINCH) == 0 && kill(parent, SIGHUP) == 0) {}
        _exit(1);
    }
    pthread_t waiters[WAITERS], driver;
    pthread_barrier_init(&all_made, NULL, 2);
    for (int i = 0; i < WAITERS; i++) CHECK_EQ(pthread_create(&waiters[i], NULL, wait_for_release, NULL), 0);
    CHECK_EQ(pthread_create(&driver, NULL, go_through_windows, NULL), 0);
    pthread_barrier_wait(&all_made);
    pthread_join(driver, NULL);
    int status;
    CHECK_EQ(kill(sender, SIGKILL), 0);
    CHECK_EQ(waitpid(sender, &status, 0), sender);
    CHECK(WIFSIGNALED(status));
    CHECK_EQ(write(release[1], "x", 1), 1);
    for (int i = 0; i < WAITERS; i++) pthread_join(waiters[i], NULL);
    return finish();
}
