/* A child and a grandchild, with all that a fork leaves them to share, live through every window. */
#include "family.h"

#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

static int down[2], up[2], pair[2], counter, log_file, locked;
static atomic_int *shared;

static void *count_for_ever(void *steps) {
    for (;; usleep(100)) ++*(atomic_long *)steps;
    return NULL;
}

static void lock_byte(int byte) {
    CHECK(fcntl(locked, F_SETLK, &(struct flock){.l_type = F_WRLCK, .l_start = byte, .l_len = 1}) == 0);
}

static pid_t holder_of(int byte) {
    struct flock lock = {.l_type = F_WRLCK, .l_start = byte, .l_len = 1};
    CHECK(fcntl(locked, F_GETLK, &lock) == 0);
    return lock.l_type == F_UNLCK ? 0 : lock.l_pid;
}

/* Adds to what it is sent, in a session of its own. */
static void grandchild(void) {
    pid_t id = getpid(), parent = getppid();
    CHECK_EQ(setsid(), id);
    for (int sum = 0, value; (value = get(pair[1])) >= 0;) {
        CHECK(getpid() == id && getppid() == parent && getsid(0) == id);
        put(pair[1], sum += value);
    }
    _exit(7);
}

static void child(pid_t parent) {
    static atomic_long steps;
    pthread_t thread;
    char folder[256];
    close(down[1]);
    CHECK(setpgid(0, 0) == 0 && chdir("/usr") == 0);
    umask(027);
    lock_byte(1);
    pid_t next = fork();
    if (next == 0) grandchild();
    pthread_create(&thread, NULL, count_for_ever, &steps);
    for (int value; read(down[0], &value, sizeof value) == sizeof value;) {
        for (long before = steps; steps == before;) usleep(100);
        CHECK(getppid() == parent && getpgrp() == getpid() && umask(027) == 027 && holder_of(0) == parent);
        CHECK_STR(getcwd(folder, sizeof folder), "/usr");
        CHECK(kill(next, 0) == 0 && eventfd_write(counter, 1) == 0);
        *shared += value;
        put(log_file, value);
        put(pair[0], value);
        put(up[1], get(pair[0]));
    }
    put(pair[0], -1);
    _exit(WEXITSTATUS(status_of(next)) + 1);
}

int main(void) {
    start();
    CHECK(pipe(down) == 0 && pipe(up) == 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
    shared = mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    counter = eventfd(0, 0);
    log_file = open(own("log"), O_RDWR | O_CREAT, 0600);
    locked = open(own("locked"), O_RDWR | O_CREAT, 0600);
    lock_byte(0);
    pid_t parent = getpid(), worker = fork();
    if (worker == 0) child(parent);

    int sum = 0, count = 0;
    EACH_CYCLE(cycle) {
        /* The answer lies unread in the pipe, or is on its way. */
        put(down[1], 10 + cycle);
        window();
        CHECK_EQ(get(up[0]), sum += 10 + cycle);
        put(down[1], 1);
        CHECK_EQ(get(up[0]), ++sum);
        count += 2;
        eventfd_t events;
        CHECK(eventfd_read(counter, &events) == 0 && events == 2);
        CHECK_EQ(*shared, sum);
        CHECK_EQ(lseek(log_file, 0, SEEK_CUR), count * sizeof(int));
        CHECK(holder_of(1) == worker && getpgid(worker) == worker);
    }
    close(down[1]);
    CHECK_EQ(WEXITSTATUS(status_of(worker)), 8);
    CHECK(wait(NULL) == -1 && errno == ECHILD);
    return finish();
}
