/* What the kernel keeps for a process or a thread: ids, clocks, timers, signals and settings. */
#pragma once

#include <fenv.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/times.h>
#include <ucontext.h>

#include "plan.h"

static void ids(const State *state) {
    pid_t process = getpid(), parent = getppid(), thread = syscall(SYS_gettid);
    inside(state);
    OBSERVE(getpid() == process && getppid() == parent && syscall(SYS_gettid) == thread);
    if (IS("calls")) {
        cpu_set_t cpus;
        clockid_t clock;
        OBSERVE(TRY(kill(process, 0)));
        OBSERVE(TRY(syscall(SYS_tgkill, process, thread, 0)));
        OBSERVE(pthread_kill(pthread_self(), 0));
        OBSERVE(TRY(sched_getaffinity(thread, sizeof cpus, &cpus)));
        OBSERVE(getpgid(process) == getpgrp());
        OBSERVE(clock_getcpuclockid(process, &clock) == 0 && now(clock) > 0);
    } else {
        char path[64], target[PATH_MAX] = "";
        snprintf(path, sizeof path, "/proc/%d/task/%d/status", process, thread);
        OBSERVE(TRY(access(path, R_OK)));
        snprintf(path, sizeof path, "/proc/%d/exe", process);
        OBSERVE(readlink(path, target, sizeof target - 1) > 0 && strcmp(target, program) == 0);
    }
}

static long read_clock(const State *state) {
    struct rusage usage;
    struct tms ticks;
    if (IS("clock")) return clock();
    if (IS("times")) return times(&ticks) + ticks.tms_utime + ticks.tms_stime;
    if (IS("usage")) {
        MUST(getrusage(RUSAGE_SELF, &usage));
        timeradd(&usage.ru_utime, &usage.ru_stime, &usage.ru_utime);
        return usage.ru_utime.tv_sec * 1000000 + usage.ru_utime.tv_usec;
    }
    return now(IS("thread") ? CLOCK_THREAD_CPUTIME_ID : IS("process") ? CLOCK_PROCESS_CPUTIME_ID : CLOCK_BOOTTIME);
}

static void clock_reading(const State *state) {
    /* More processor time than a new thread would have used. */
    for (long end = now(CLOCK_THREAD_CPUTIME_ID) + 10 * MILLISECOND; now(CLOCK_THREAD_CPUTIME_ID) < end;) {}
    long before = read_clock(state);
    inside(state);
    OBSERVE(read_clock(state) >= before);
}

/* Set for a distant deadline over the checkpoints, and for a near one after them. */
static void timer(const State *state) {
    const long distant = 3600L * SECOND;
    struct itimerspec setting = {.it_value = timespec_of(now(CLOCK_MONOTONIC) + distant)};
    timer_t posix = NULL;
    int descriptor = IS("descriptor") ? MUST(timerfd_create(CLOCK_MONOTONIC, 0)) : -1;
    if (descriptor < 0) MUST(timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_NONE}, &posix));
    MUST(descriptor < 0 ? timer_settime(posix, TIMER_ABSTIME, &setting, NULL)
                        : timerfd_settime(descriptor, TFD_TIMER_ABSTIME, &setting, NULL));
    inside(state);
    MUST(descriptor < 0 ? timer_gettime(posix, &setting) : timerfd_gettime(descriptor, &setting));
    OBSERVE(setting.it_value.tv_sec / 600);
    if (descriptor >= 0) {
        long deadline = now(CLOCK_MONOTONIC) + 3 * MILLISECOND;
        setting.it_value = timespec_of(deadline);
        MUST(timerfd_settime(descriptor, TFD_TIMER_ABSTIME, &setting, NULL));
        OBSERVE(take(descriptor));
        OBSERVE(now(CLOCK_MONOTONIC) >= deadline);
    }
    OBSERVE(TRY(descriptor < 0 ? timer_delete(posix) : close(descriptor)));
}

static void post(union sigval semaphore) { sem_post(semaphore.sival_ptr); }

static void timer_thread(const State *state) {
    /* glibc's helper thread may hold its lock on these timers at a fork, and then the child can never make one. */
    static _Atomic pid_t helped;
    if (helped && helped != getpid()) return inside(state);
    helped = getpid();
    /* Never freed: a call can still be on its way when the timer is deleted. */
    sem_t *ticks = malloc(sizeof *ticks);
    sem_init(ticks, 0, 0);
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = post, .sigev_value.sival_ptr = ticks};
    MUST(timer_create(CLOCK_MONOTONIC, &event, &timer));
    struct timespec period = timespec_of(20 * MILLISECOND);
    MUST(timer_settime(timer, 0, &(struct itimerspec){period, period}, NULL));
    inside(state);
    while (sem_trywait(ticks) == 0) {}
    OBSERVE(TRY(sem_wait(ticks)));
    OBSERVE(TRY(timer_delete(timer)));
}

static void interval_timer(const State *state) {
    int which = IS("real") ? ITIMER_REAL : ITIMER_PROF;
    struct itimerval earlier, left;
    MUST(setitimer(which, &(struct itimerval){{state->seed, 0}, {3300, 0}}, &earlier));
    inside(state);
    MUST(setitimer(which, &earlier, &left));
    OBSERVE(left.it_interval.tv_sec);
    OBSERVE(left.it_value.tv_sec / 600);
}

static void pending_signal(const State *state) {
    int number = SIGRTMIN + 1 + state->seed % 4;
    sigset_t one, earlier;
    sigemptyset(&one);
    sigaddset(&one, number);
    pthread_sigmask(SIG_BLOCK, &one, &earlier);
    CHECK_EQ(IS("queued") ? pthread_sigqueue(pthread_self(), number, (union sigval){state->seed}) : raise(number), 0);
    inside(state);
    siginfo_t signal = {0};
    OBSERVE(TRY(sigtimedwait(&one, &signal, &(struct timespec){0})));
    OBSERVE(signal.si_code == SI_QUEUE ? signal.si_value.sival_int : signal.si_code);
    OBSERVE(signal.si_pid == getpid());
    pthread_sigmask(SIG_SETMASK, &earlier, NULL);
}

static __thread const State *diverted;

static void go_on(void) { inside(diverted); }

static void go_on_in_handler(int number) { go_on(); }

/* The rest of the plan runs in a signal's handler, or on a stack from the heap. */
static void diversion(const State *state) {
    enum { STACK = 1 << 20 };
    diverted = state;
    if (IS("handler")) {
        struct sigaction earlier, ours = {.sa_handler = go_on_in_handler, .sa_flags = SA_NODEFER};
        MUST(sigaction(SIGUSR2, &ours, &earlier));
        OBSERVE(raise(SIGUSR2));
        MUST(sigaction(SIGUSR2, &earlier, &ours));
        OBSERVE(ours.sa_handler == go_on_in_handler);
    } else {
        ucontext_t here, there;
        MUST(getcontext(&there));
        there.uc_stack = (stack_t){.ss_sp = malloc(STACK), .ss_size = STACK};
        there.uc_link = &here;
        makecontext(&there, go_on, 0);
        OBSERVE(swapcontext(&here, &there));
        free(there.uc_stack.ss_sp);
    }
}

static void setting(const State *state) {
    if (IS("umask")) {
        mode_t earlier = umask(state->seed & 077);
        inside(state);
        OBSERVE(umask(earlier));
    } else if (IS("rounding")) {
        int earlier = fegetround();
        fesetround(FE_UPWARD);
        inside(state);
        OBSERVE(fegetround());
        fesetround(earlier);
    } else if (IS("name")) {
        char earlier[16], name[16];
        MUST(prctl(PR_GET_NAME, earlier));
        MUST(prctl(PR_SET_NAME, "a) b\n"));
        inside(state);
        MUST(prctl(PR_GET_NAME, name));
        OBSERVE(digest(name, strlen(name)));
        MUST(prctl(PR_SET_NAME, earlier));
    } else if (IS("signal_stack")) {
        stack_t earlier, found, ours = {.ss_sp = malloc(1 << 17), .ss_size = 1 << 17};
        MUST(sigaltstack(&ours, &earlier));
        inside(state);
        MUST(sigaltstack(&earlier, &found));
        OBSERVE(found.ss_sp == ours.ss_sp && found.ss_size == ours.ss_size);
        free(ours.ss_sp);
    } else {
        int earlier = MUST(open(".", O_PATH));
        char found[PATH_MAX];
        Name name = file_name(state, rank);
        MUST(mkdir(name.text, 0700));
        MUST(chdir(name.text));
        inside(state);
        OBSERVE(getcwd(found, sizeof found) && strcmp(found, name.text) == 0);
        MUST(fchdir(earlier));
        MUST(close(earlier));
        MUST(rmdir(name.text));
    }
}
