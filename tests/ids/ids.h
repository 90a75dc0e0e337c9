/* Threads and children for the tests of ids. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>

#include "check.h"

static inline pid_t thread_id(void) { return syscall(SYS_gettid); }

typedef struct {
    pthread_t handle;
    _Atomic pid_t id;
    void (*work)(void *);
    void *argument;
} Thread;

static inline void *thread_main(void *given) {
    Thread *thread = given;
    thread->id = thread_id();
    thread->work(thread->argument);
    CHECK_EQ(thread_id(), thread->id);
    return NULL;
}

static inline void start_thread(Thread *thread, void (*work)(void *), void *argument) {
    *thread = (Thread){.work = work, .argument = argument};
    CHECK_EQ(pthread_create(&thread->handle, NULL, thread_main, thread), 0);
    while (!thread->id) usleep(100);
}

static inline void *join(Thread *thread) {
    void *result;
    CHECK_EQ(pthread_join(thread->handle, &result), 0);
    return result;
}

/* The first line of a file. The next call overwrites it. */
static inline const char *first_line(const char *path) {
    static __thread char line[256];
    FILE *file = fopen(path, "r");
    if (!file || !fgets(line, sizeof line, file)) FAIL("cannot read %s: %m", path);
    fclose(file);
    line[strcspn(line, "\n")] = 0;
    return line;
}

/* Returns once the thread is blocked in the kernel. */
static inline void start_blocked(Thread *thread, void (*work)(void *), void *argument) {
    char path[64];
    start_thread(thread, work, argument);
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", thread->id);
    while (!strstr(first_line(path), ") S ")) usleep(100);
}

static inline void await_semaphore(void *semaphore) {
    while (sem_wait(semaphore) != 0) CHECK_EQ(errno, EINTR);
}

static inline void expect_exit(pid_t child, int code) {
    int status;
    CHECK_EQ(waitpid(child, &status, 0), child);
    CHECK(WIFEXITED(status));
    CHECK_EQ(WEXITSTATUS(status), code);
}

static inline sigset_t only(int signal) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, signal);
    return set;
}

/* Call it before MPI starts threads of its own. */
static inline void block(int signal) {
    sigset_t set = only(signal);
    pthread_sigmask(SIG_BLOCK, &set, NULL);
}

/* Takes a blocked signal, and returns who sent it. */
static inline pid_t sender_of(int signal) {
    sigset_t set = only(signal);
    siginfo_t info;
    CHECK_EQ(sigtimedwait(&set, &info, &(struct timespec){.tv_sec = 20}), signal);
    CHECK_EQ(info.si_errno, 0);
    return info.si_pid;
}

static inline struct timespec in_an_hour(void) { return (struct timespec){.tv_sec = time(NULL) + 3600}; }
