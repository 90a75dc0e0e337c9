/* Threads and processes that run a part of the plan: `fork/plain/7 [ STATE... wait/poll/3 ]`. A branch sends its
 * report to its parent in two parts, each ended by a zero: up to its wait, and after it. */
#pragma once

#include <poll.h>
#include <spawn.h>
#include <sys/epoll.h>
#include <sys/select.h>

#include "locks.h"

typedef struct {
    int first, report[2], release[2];
} Branch;

static void end_part(void) { CHECK_EQ(write(report, "", 1), 1); }

static void copy_part(const Branch *branch) {
    char part[PAGE];
    for (long length, is_last = 0; !is_last;) {
        CHECK((length = MUST(read(branch->report[0], part, sizeof part))) > 0);
        is_last = part[length - 1] == 0;
        CHECK_EQ(write(report, part, length - is_last), length - is_last);
    }
}

static void *run_branch(void *argument) {
    const Branch *branch = argument;
    report = branch->report[1];
    release = branch->release[0];
    run(branch->first);
    end_part();
    return NULL;
}

static Branch open_branch(const State *state) {
    Branch branch = {state->position + 2};
    MUST(pipe(branch.report));
    MUST(pipe(branch.release));
    MUST(fcntl(branch.release[1], F_SETFD, FD_CLOEXEC));
    return branch;
}

static void go_on_beside(const State *state, const Branch *branch) {
    copy_part(branch);
    inside(state);
    CHECK_EQ(write(branch->release[1], "", 1), 1);
    copy_part(branch);
}

static void thread(const State *state) {
    Branch branch = open_branch(state);
    pthread_t thread = start_thread(run_branch, &branch);
    go_on_beside(state, &branch);
    OBSERVE(result_of(thread));
    close_both(branch.report);
    close_both(branch.release);
}

static void go_on_as_parent(const State *state, const Branch *branch, pid_t child) {
    close_both((int[]){branch->report[1], branch->release[0]});
    go_on_beside(state, branch);
    OBSERVE(TRY(kill(child, 0)));
    OBSERVE(status_of(child));
    close_both((int[]){branch->report[0], branch->release[1]});
}

static void forked(const State *state) {
    Branch branch = open_branch(state);
    pid_t child = MUST(fork());
    if (child == 0) {
        MUST(close(branch.release[1]));
        if (IS("group")) MUST(setpgid(0, 0));
        if (IS("session")) MUST(setsid());
        run_branch(&branch);
        _exit((getpgrp() == getpid()) + 2 * (getsid(0) == getpid()));
    }
    go_on_as_parent(state, &branch, child);
}

#define BRANCH_FORMAT "branch=%d,%d,%d,%d"

static pid_t fork_and_execute(int shares_memory, char **command) {
    pid_t child = shares_memory ? vfork() : fork();
    if (child != 0) return MUST(child);
    execv(command[0], command);
    _exit(127);
}

static void executed(const State *state) {
    Branch branch = open_branch(state);
    int words = 0;
    while (plan[words]) words++;
    char place[64], *shell[words + 6], **command = IS("shell") ? shell : shell + 3;
    snprintf(place, sizeof place, BRANCH_FORMAT, rank, branch.first, branch.report[1], branch.release[0]);
    memcpy(shell, (char *[]){"/bin/sh", "-c", "\"$0\" \"$@\"; exit $((10 + $?))", program, place}, 5 * sizeof *shell);
    memcpy(shell + 5, plan, (words + 1) * sizeof *plan);
    pid_t child;
    if (IS("fork") || IS("vfork")) child = fork_and_execute(IS("vfork"), command);
    else CHECK_EQ(posix_spawn(&child, command[0], NULL, NULL, command, environ), 0);
    go_on_as_parent(state, &branch, child);
}

static int is_released(void) { return MUST(poll(&(struct pollfd){release, POLLIN}, 1, 0)); }

static void sleep_to_deadline(const State *state) {
    long deadline = now(CLOCK_MONOTONIC) + 10 * MILLISECOND;
    struct timespec until = timespec_of(deadline);
    if (IS("condition")) {
        pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
        pthread_cond_t condition;
        init_monotonic(&condition);
        pthread_mutex_lock(&mutex);
        while (pthread_cond_timedwait(&condition, &mutex, &until) == 0) {}
        pthread_mutex_unlock(&mutex);
    } else {
        CHECK_EQ(clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL), 0);
    }
    CHECK(now(CLOCK_MONOTONIC) >= deadline);
}

static void use_heap_and_clock(void) {
    long earlier = now(CLOCK_MONOTONIC);
    void *volatile block = malloc(scramble(earlier) % (1 << 18));
    sched_yield();
    free(block);
    CHECK(now(CLOCK_MONOTONIC) >= earlier);
}

/* Ends a branch: the checkpoints find it here. */
static void await_release(const State *state) {
    end_part();
    if (IS("poll")) {
        OBSERVE(TRY(poll(&(struct pollfd){release, POLLIN}, 1, 3600 * 1000)));
    } else if (IS("select")) {
        fd_set set;
        FD_ZERO(&set);
        FD_SET(release, &set);
        OBSERVE(TRY(select(release + 1, &set, NULL, NULL, NULL)));
    } else if (IS("epoll")) {
        int set = MUST(epoll_create1(0));
        struct epoll_event event = {EPOLLIN};
        MUST(epoll_ctl(set, EPOLL_CTL_ADD, release, &event));
        /* While `system` blocks SIGCHLD in another thread, Linux would end this call with EINTR for it. */
        sigset_t child_ends, earlier;
        sigemptyset(&child_ends);
        sigaddset(&child_ends, SIGCHLD);
        pthread_sigmask(SIG_BLOCK, &child_ends, &earlier);
        OBSERVE(TRY(epoll_wait(set, &event, 1, -1)));
        pthread_sigmask(SIG_SETMASK, &earlier, NULL);
        MUST(close(set));
    } else if (IS("busy")) {
        while (!is_released()) use_heap_and_clock();
    } else if (IS("commands")) {
        while (!is_released()) CHECK_EQ(system("sleep 0.02; exit 3"), 3 << 8);
    } else if (!IS("read")) {
        while (!is_released()) sleep_to_deadline(state);
    }
    OBSERVE(take(release));
}
