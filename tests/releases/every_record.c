/* Holds one of each thing that format 1's index can describe, and needs nothing that its release lacks. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/timerfd.h>

#include "check.h"

enum { PAGE = 4096 };

static int valid(int descriptor) {
    CHECK(descriptor >= 0);
    return descriptor;
}

static int open_own(const char *stem, int flags) {
    char name[64];
    snprintf(name, sizeof name, "%s.%d", stem, rank);
    int file = valid(open(name, flags | O_CREAT | O_TRUNC, 0600));
    if (strcmp(stem, "deleted") == 0) CHECK_EQ(unlink(name), 0);
    return file;
}

static int *map(int file, int flags) {
    if (file >= 0) CHECK_EQ(ftruncate(file, PAGE), 0);
    int *cell = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, flags, file, 0);
    CHECK(cell != MAP_FAILED);
    return cell;
}

static void open_idle_descriptors(void) {
    valid(open(".", O_RDONLY | O_DIRECTORY));
    valid(dup(valid(open("/dev/null", O_RDONLY))));
    valid(open("/proc/meminfo", O_RDONLY));
    valid(dup(STDERR_FILENO));
    CHECK_EQ(flock(open_own("locked", O_WRONLY | O_APPEND), LOCK_EX), 0);
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR2);
    valid(signalfd(-1, &signals, 0));
    int timer = valid(timerfd_create(CLOCK_MONOTONIC, 0));
    CHECK_EQ(timerfd_settime(timer, 0, &(struct itimerspec){.it_value = {3600, 0}}, NULL), 0);
    CHECK_EQ(epoll_ctl(valid(epoll_create1(0)), EPOLL_CTL_ADD, timer, &(struct epoll_event){.events = EPOLLIN}), 0);
}

int main(void) {
    start();
    open_idle_descriptors();
    int channels[3][2], mapped = open_own("mapped", O_RDWR);
    CHECK_EQ(pipe(channels[0]), 0);
    CHECK_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, channels[1]), 0);
    channels[2][0] = channels[2][1] = valid(eventfd(0, 0));
    int *cells[] = {map(-1, MAP_SHARED | MAP_ANONYMOUS), map(mapped, MAP_SHARED),
                    map(open_own("deleted", O_RDWR), MAP_SHARED), map(valid(memfd_create("cell", 0)), MAP_SHARED)};

    EACH_CYCLE(cycle) {
        long sent = cycle + 1, heard;
        for (int i = 0; i < LENGTH(channels); i++) CHECK_EQ(write(channels[i][1], &sent, sizeof sent), sizeof sent);
        MPI_Request request;
        MPI_Isend(&sent, 1, MPI_LONG, right, 0, MPI_COMM_WORLD, &request);
        window();
        MPI_Recv(&heard, 1, MPI_LONG, left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_EQ(heard, sent);
        for (int i = 0; i < LENGTH(channels); i++) {
            CHECK_EQ(read(channels[i][0], &heard, sizeof heard), sizeof heard);
            CHECK_EQ(heard, sent);
        }
        for (int i = 0; i < LENGTH(cells); i++) CHECK_EQ(++*cells[i], sent);
    }
    return finish();
}
