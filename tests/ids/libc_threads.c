/* libc's helper threads go on working, and so do its functions that signal a thread. */
#include <aio.h>
#include <netdb.h>
#include <sys/resource.h>

#include "ids.h"

static sem_t ticked, notified, handled, go;

static void post(union sigval semaphore) { sem_post(semaphore.sival_ptr); }

static struct sigevent posting(sem_t *semaphore) {
    return (struct sigevent){.sigev_notify = SIGEV_THREAD, .sigev_notify_function = post, .sigev_value.sival_ptr = semaphore};
}

static timer_t start_timer(sem_t *semaphore, long interval) {
    timer_t timer;
    struct sigevent event = posting(semaphore);
    CHECK_EQ(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
    CHECK_EQ(timer_settime(timer, 0, &(struct itimerspec){{0, interval}, {0, 1000000}}, NULL), 0);
    return timer;
}

static void check_timers(void) {
    while (sem_trywait(&ticked) == 0) continue;
    for (int i = 0; i < 3; i++) await_semaphore(&ticked);
    timer_t fresh = start_timer(&notified, 0);
    await_semaphore(&notified);
    timer_delete(fresh);
}

static void begin_read(struct aiocb *request, int from) {
    static char byte;
    *request = (struct aiocb){.aio_fildes = from, .aio_buf = &byte, .aio_nbytes = 1, .aio_sigevent = posting(&notified)};
    CHECK_EQ(aio_read(request), 0);
}

static void end_read(struct aiocb *request, int to) {
    CHECK_EQ(write(to, "x", 1), 1);
    await_semaphore(&notified);
    CHECK(aio_error(request) == 0 && aio_return(request) == 1);
}

static void check_look_up(void) {
    struct addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_family = AF_INET};
    struct gaicb request = {.ar_name = "127.0.0.1", .ar_request = &hints};
    struct sigevent event = posting(&notified);
    CHECK_EQ(getaddrinfo_a(GAI_NOWAIT, (struct gaicb *[]){&request}, 1, &event), 0);
    await_semaphore(&notified);
    CHECK_EQ(gai_error(&request), 0);
    freeaddrinfo(request.ar_result);
}

static volatile pid_t handler_thread;

static void note_thread(int signal) {
    handler_thread = thread_id();
    sem_post(&handled);
}

static void check_signalling(Thread *thread) {
    char name[16];
    CHECK_EQ(pthread_kill(thread->handle, SIGWINCH), 0);
    await_semaphore(&handled);
    CHECK_EQ(handler_thread, thread->id);
    CHECK(!pthread_setname_np(thread->handle, "renamed") && !pthread_getname_np(thread->handle, name, sizeof name));
    CHECK_STR(name, "renamed");
    /* Every thread has to answer a signal before this returns. */
    CHECK_EQ(setuid(getuid()), 0);
    CHECK_EQ(pthread_cancel(thread->handle), 0);
    CHECK(join(thread) == PTHREAD_CANCELED);
}

static void check_abort(void) {
    int status;
    pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        signal(SIGABRT, SIG_DFL);
        abort();
    }
    CHECK(waitpid(child, &status, 0) == child && WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
}

int main(void) {
    start_threaded(MPI_THREAD_FUNNELED);
    sem_t *semaphores[] = {&ticked, &notified, &handled, &go};
    for (int i = 0; i < LENGTH(semaphores); i++) sem_init(semaphores[i], 0, 0);
    signal(SIGWINCH, note_thread);
    int ends[2];
    CHECK_EQ(pipe(ends), 0);
    timer_t ticker = start_timer(&ticked, 5000000);
    EACH_CYCLE(cycle) {
        Thread idle;
        struct aiocb request;
        start_thread(&idle, await_semaphore, &go);
        begin_read(&request, ends[0]);
        check_look_up();
        window();
        end_read(&request, ends[1]);
        begin_read(&request, ends[0]);
        end_read(&request, ends[1]);
        check_timers();
        check_look_up();
        check_signalling(&idle);
        check_abort();
    }
    timer_delete(ticker);
    return finish();
}
