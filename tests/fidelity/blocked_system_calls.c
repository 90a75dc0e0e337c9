/* No call that waits is cut short by a checkpoint. */
#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <time.h>

#include "check.h"

enum { SLEEP, NANOSLEEP, TIMED_POLL, POLL, SELECT, EPOLL, READ, KINDS };

static int pipes[KINDS][2];

static void *wait_in(void *number) {
    int input = pipes[(long)number][0], set;
    double began = MPI_Wtime();
    struct pollfd polled = {.fd = input, .events = POLLIN};
    struct epoll_event event = {.events = EPOLLIN};
    fd_set selected;
    char byte;
    switch ((long)number) {
    case SLEEP: CHECK_EQ(sleep(1), 0); break;
    case NANOSLEEP: CHECK_EQ(nanosleep(&(struct timespec){1, 0}, NULL), 0); break;
    case TIMED_POLL: CHECK_EQ(poll(NULL, 0, 1000), 0); break;
    case POLL: CHECK_EQ(poll(&polled, 1, -1), 1); return NULL;
    case SELECT:
        FD_ZERO(&selected);
        FD_SET(input, &selected);
        CHECK_EQ(select(input + 1, &selected, NULL, NULL, &(struct timeval){1000, 0}), 1);
        return NULL;
    case EPOLL:
        set = epoll_create1(0);
        epoll_ctl(set, EPOLL_CTL_ADD, input, &event);
        CHECK_EQ(epoll_wait(set, &event, 1, 1000000), 1);
        close(set);
        return NULL;
    case READ: CHECK_EQ(read(input, &byte, 1), 1); return NULL;
    }
    CHECK(MPI_Wtime() - began > 0.9);
    return NULL;
}

int main(void) {
    start_threaded(MPI_THREAD_MULTIPLE);
    EACH_CYCLE(cycle) {
        pthread_t threads[KINDS];
        for (long kind = 0; kind < KINDS; kind++) {
            CHECK_EQ(pipe(pipes[kind]), 0);
            pthread_create(&threads[kind], NULL, wait_in, (void *)kind);
        }
        usleep(20000);
        window();
        for (int kind = 0; kind < KINDS; kind++) {
            CHECK_EQ(write(pipes[kind][1], "x", 1), 1);
            pthread_join(threads[kind], NULL);
            close(pipes[kind][0]);
            close(pipes[kind][1]);
        }
    }
    return finish();
}
