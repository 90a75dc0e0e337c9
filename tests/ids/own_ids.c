/* The ids from before the first checkpoint work in every call, and every call gives them back. */
#include <sched.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include "ids.h"

#define SIGNAL (SIGRTMIN + 3)

static pid_t me, parent, group, session;
static volatile pid_t handled_sender;
static atomic_int is_over;
static sem_t go;

static void note_sender(int signal, siginfo_t *info, void *context) { handled_sender = info->si_pid; }

/* A checkpoint finds this thread anywhere in the wrappers. */
static void keep_asking(void *unused) {
    for (pid_t id = thread_id(); !is_over;) {
        CHECK(getpid() == me && getppid() == parent && thread_id() == id);
        CHECK(kill(me, 0) == 0 && syscall(SYS_tgkill, me, id, 0) == 0 && raise(0) == 0);
    }
}

static void check_queries(void) {
    CHECK(getpid() == me && syscall(SYS_getpid) == me && thread_id() == me);
    CHECK(getppid() == parent && syscall(SYS_getppid) == parent && kill(parent, 0) == 0);
    CHECK(getpgrp() == group && getpgid(me) == group && getsid(me) == session);
    CHECK(killpg(group, 0) == 0 && kill(-group, 0) == 0);
}

static void check_scheduling(pid_t thread) {
    cpu_set_t cpus;
    struct sched_param parameters;
    CHECK(sched_getaffinity(thread, sizeof cpus, &cpus) == 0 && CPU_COUNT(&cpus) > 0);
    CHECK_EQ(sched_getparam(thread, &parameters), 0);
    CHECK_EQ(sched_setscheduler(thread, SCHED_BATCH, &parameters), 0);
    CHECK(sched_getscheduler(thread) == SCHED_BATCH && sched_getscheduler(me) != SCHED_BATCH);
    CHECK_EQ(setpriority(PRIO_PROCESS, thread, 19), 0);
    CHECK_EQ(getpriority(PRIO_PROCESS, thread), 19);
}

static void check_process_calls(void) {
    struct rlimit by_id, own;
    CHECK(prlimit(me, RLIMIT_NOFILE, NULL, &by_id) == 0 && getrlimit(RLIMIT_NOFILE, &own) == 0);
    CHECK_EQ(by_id.rlim_cur, own.rlim_cur);
    pid_t copy = 0;
    struct iovec to = {&copy, sizeof copy}, from = {&me, sizeof me};
    CHECK(process_vm_readv(me, &to, 1, &from, 1, 0) == sizeof me && copy == me);
#ifdef SYS_pidfd_open
    int handle = syscall(SYS_pidfd_open, me, 0);
    CHECK(handle >= 0 ? close(handle) == 0 : errno == ENOSYS);
#endif
}

static void check_credentials(int pair[2]) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct ucred))];
    struct ucred *sender = (struct ucred *)CMSG_DATA((struct cmsghdr *)control);
    *(struct cmsghdr *)control = (struct cmsghdr){CMSG_LEN(sizeof *sender), SOL_SOCKET, SCM_CREDENTIALS};
    *sender = (struct ucred){me, getuid(), getgid()};
    struct iovec byte = {&(char){0}, 1};
    struct msghdr message = {.msg_iov = &byte, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    CHECK_EQ(setsockopt(pair[1], SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int)), 0);
    CHECK_EQ(sendmsg(pair[0], &message, 0), 1);
    sender->pid = 0;
    CHECK(recvmsg(pair[1], &message, 0) == 1 && sender->pid == me);
}

static void check_owners(pid_t thread) {
    int pair[2];
    struct ucred peer;
    struct f_owner_ex owner = {F_OWNER_TID, thread};
    CHECK_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
    CHECK(getsockopt(pair[0], SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 && peer.pid == me);
    CHECK(fcntl(pair[0], F_SETOWN, me) == 0 && fcntl(pair[0], F_GETOWN) == me);
    CHECK(fcntl(pair[0], F_SETOWN, -group) == 0 && fcntl(pair[0], F_GETOWN) == -group);
    CHECK(fcntl(pair[0], F_SETOWN_EX, &owner) == 0 && fcntl(pair[0], F_GETOWN_EX, &owner) == 0 && owner.pid == thread);
    check_credentials(pair);
    close(pair[0]);
    close(pair[1]);
}

static void send_in_every_way(void) {
    CHECK(kill(me, SIGNAL) == 0 && sigqueue(me, SIGNAL, (union sigval){0}) == 0 && raise(SIGNAL) == 0);
    CHECK(syscall(SYS_tgkill, me, me, SIGNAL) == 0 && pthread_sigqueue(pthread_self(), SIGNAL, (union sigval){0}) == 0);
}
enum { WAYS = 5 };

static void check_signals(void) {
    sigset_t set = only(SIGNAL);
    send_in_every_way();
    /* The first half has waited through the checkpoint. */
    for (int i = 0; i < 2 * WAYS; i++) CHECK_EQ(sender_of(SIGNAL), me);

    struct signalfd_siginfo records[WAYS];
    int reader = signalfd(-1, &set, 0);
    send_in_every_way();
    CHECK_EQ(read(reader, records, sizeof records), sizeof records);
    for (int i = 0; i < WAYS; i++) CHECK_EQ(records[i].ssi_pid, me);
    close(reader);

    handled_sender = 0;
    raise(SIGWINCH);
    CHECK_EQ(handled_sender, me);

    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGNAL, ._sigev_un._tid = me};
    CHECK_EQ(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1}, NULL);
    CHECK_EQ(sigwaitinfo(&set, NULL), SIGNAL);
    timer_delete(timer);
}

int main(void) {
    me = getpid(), parent = getppid(), group = getpgrp(), session = getsid(0);
    block(SIGNAL);
    start_threaded(MPI_THREAD_FUNNELED);
    sigaction(SIGWINCH, &(struct sigaction){.sa_sigaction = note_sender, .sa_flags = SA_SIGINFO}, NULL);
    sem_init(&go, 0, 0);
    Thread idle, busy;
    start_thread(&idle, await_semaphore, &go);
    EACH_CYCLE(cycle) {
        is_over = 0;
        start_thread(&busy, keep_asking, NULL);
        send_in_every_way();
        window();
        is_over = 1;
        join(&busy);
        check_queries();
        check_scheduling(idle.id);
        check_process_calls();
        check_owners(idle.id);
        check_signals();
    }
    sem_post(&go);
    join(&idle);
    return finish();
}
