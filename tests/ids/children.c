/* A child has one id, to itself and to its parent, whether it was made before the checkpoint or after. */
#include <pty.h>
#include <sched.h>
#include <spawn.h>
#include <sys/resource.h>

#include "ids.h"

#define SIGNAL (SIGRTMIN + 3)

static pid_t parent;

static int serve(void *unused) {
    pid_t me = getpid();
    CHECK_EQ(sender_of(SIGNAL), parent);
    CHECK(getpid() == me && getppid() == parent && kill(parent, SIGNAL) == 0);
    _exit(7);
}

static pid_t served_by(pid_t child) {
    CHECK(child >= 0);
    return child ? child : serve(NULL);
}

static void dismiss(pid_t child) {
    CHECK_EQ(kill(child, SIGNAL), 0);
    CHECK_EQ(sender_of(SIGNAL), child);
}

static void in_waitpid(void *child) { expect_exit(*(pid_t *)child, 7); }

static void in_waitid(void *child) {
    siginfo_t info;
    CHECK_EQ(waitid(P_PID, *(pid_t *)child, &info, WEXITED), 0);
    CHECK(info.si_pid == *(pid_t *)child && info.si_status == 7);
}

static void in_wait_for_group(void *child) { CHECK_EQ(wait4(-*(pid_t *)child, NULL, 0, NULL), *(pid_t *)child); }

static void in_system_call(void *child) { CHECK_EQ(syscall(SYS_wait4, *(pid_t *)child, 0, 0, 0), *(pid_t *)child); }

static void check_new_children(void) {
    static char stack[1 << 16];
    int terminal;
    pid_t children[] = {
        served_by(fork()),
        served_by(syscall(SYS_fork)),
        served_by(forkpty(&terminal, NULL, NULL, NULL)),
        clone(serve, stack + sizeof stack, SIGCHLD, NULL),
    };
    for (int i = 0; i < LENGTH(children); i++) {
        dismiss(children[i]);
        expect_exit(children[i], 7);
    }
    close(terminal);
    static volatile pid_t own_view, parent_view;
    pid_t child = vfork();
    if (child == 0) {
        own_view = getpid(), parent_view = getppid();
        _exit(0);
    }
    CHECK(own_view == child && parent_view == parent);
    expect_exit(child, 0);
}

static void check_holder_of_file_lock(void) {
    struct flock lock = {.l_type = F_WRLCK};
    FILE *file = tmpfile();
    CHECK_EQ(fcntl(fileno(file), F_SETLK, &lock), 0);
    pid_t child = fork();
    if (child == 0) _exit(fcntl(fileno(file), F_GETLK, &lock) != 0 || lock.l_pid != parent);
    expect_exit(child, 0);
    fclose(file);
}

static void check_spawn_into(pid_t group) {
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    CHECK(!posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP) && !posix_spawnattr_setpgroup(&attributes, group));
    pid_t child;
    CHECK_EQ(posix_spawnp(&child, "true", NULL, &attributes, (char *[]){"true", NULL}, environ), 0);
    CHECK_EQ(getpgid(child), group);
    expect_exit(child, 0);
}

int main(void) {
    parent = getpid();
    block(SIGNAL);
    start_threaded(MPI_THREAD_FUNNELED);
    void (*waits[])(void *) = {in_waitpid, in_waitid, in_wait_for_group, in_system_call};
    EACH_CYCLE(cycle) {
        pid_t children[LENGTH(waits)];
        Thread waiters[LENGTH(waits)], cancelled;
        for (int i = 0; i < LENGTH(waits); i++) {
            children[i] = served_by(fork());
            CHECK_EQ(setpgid(children[i], children[i]), 0);
            start_blocked(&waiters[i], waits[i], &children[i]);
        }
        start_blocked(&cancelled, in_waitpid, &children[0]);
        window();
        CHECK(pthread_cancel(cancelled.handle) == 0 && join(&cancelled) == PTHREAD_CANCELED);
        check_spawn_into(children[0]);
        for (int i = 0; i < LENGTH(waits); i++) {
            CHECK_EQ(getpgid(children[i]), children[i]);
            dismiss(children[i]);
            join(&waiters[i]);
        }
        check_new_children();
        check_holder_of_file_lock();
    }
    return finish();
}
