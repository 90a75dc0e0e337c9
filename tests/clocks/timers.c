/* A timer keeps its date, or its point on a CPU clock. */
#include "clocks.h"

#include <signal.h>

static timer_t timer_at(clockid_t clock, int flags, long time, long interval) {
    timer_t timer;
    CHECK_EQ(timer_create(clock, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1}, &timer), 0);
    CHECK_EQ(timer_settime(timer, flags, &(struct itimerspec){timespec(interval), timespec(time)}, NULL), 0);
    return timer;
}

static long left_of(timer_t timer) {
    struct itimerspec setting;
    CHECK_EQ(timer_gettime(timer, &setting), 0);
    return nanoseconds(setting.it_value);
}

static void check_due(timer_t timer, clockid_t clock, long due, long tolerance) {
    long earliest = now(clock), left = left_of(timer), latest = now(clock);
    if (earliest + left > due + tolerance || latest + left < due - tolerance)
        FAIL("a timer on clock %d is off by %ld ns", clock, latest + left - due);
}

static void *time_own_work(void *turn) {
    compute_for(200 * MILLISECOND);
    long due = now(CLOCK_THREAD_CPUTIME_ID) + HOUR;
    timer_t timer = timer_at(CLOCK_THREAD_CPUTIME_ID, TIMER_ABSTIME, due, 0);
    pthread_barrier_wait(turn);
    pthread_barrier_wait(turn);
    compute_for(100 * MILLISECOND);
    check_due(timer, CLOCK_THREAD_CPUTIME_ID, due, 50 * MILLISECOND);
    timer_delete(timer);
    return NULL;
}

int main(void) {
    start_threaded(MPI_THREAD_FUNNELED);
    signal(SIGUSR1, SIG_IGN);
    long date = now(CLOCK_REALTIME) + HOUR;
    timer_t once = timer_at(CLOCK_REALTIME, TIMER_ABSTIME, date, 0);
    timer_t repeating = timer_at(CLOCK_REALTIME, TIMER_ABSTIME, date, 2 * HOUR);
    timer_t disarmed = timer_at(CLOCK_REALTIME, TIMER_ABSTIME, date, 0);
    CHECK_EQ(timer_settime(disarmed, 0, &(struct itimerspec){0}, NULL), 0);
    pthread_barrier_t turn;
    pthread_barrier_init(&turn, NULL, 2);
    EACH_CYCLE(cycle) {
        pthread_t thread;
        pthread_create(&thread, NULL, time_own_work, &turn);
        pthread_barrier_wait(&turn);
        window();
        pthread_barrier_wait(&turn);
        pthread_join(thread, NULL);
        check_due(once, CLOCK_REALTIME, date, 0);
        check_due(repeating, CLOCK_REALTIME, date, 0);
        CHECK_EQ(left_of(disarmed), 0);

        long due = now(CLOCK_PROCESS_CPUTIME_ID) + HOUR;
        timer_t later = timer_at(CLOCK_PROCESS_CPUTIME_ID, TIMER_ABSTIME, due, 0);
        check_due(later, CLOCK_PROCESS_CPUTIME_ID, due, 50 * MILLISECOND);
        timer_delete(later);
    }
    return finish();
}
