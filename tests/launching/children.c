/* Every way to start a program gives it Stillpoint's layer, of which it sees nothing in its environment. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "check.h"

#define SH "/bin/sh"
/* Exits with 7 if its variables are as given, and it has the layer exactly if its argument says so. */
#define PROBE                                                                       \
    "test \"$(/usr/bin/env | /bin/grep -c -e ^LD_PRELOAD -e _INHERITED)\" = 0 && "  \
    "test \"$(/bin/grep -l children.so /proc/self/maps)\" = \"$1\" && exit $SEVEN"

static char *layer;

static int status_of(pid_t child) {
    int status;
    CHECK_EQ(waitpid(child, &status, 0), child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

static void execute(int way, char **arguments, char **only) {
    switch (way) {
        case 0: execve(SH, arguments, only); break;
        case 1: execv(SH, arguments); break;
        case 2: execvp("sh", arguments); break;
        case 3: execvpe("sh", arguments, only); break;
        case 4: execl(SH, "sh", "-c", PROBE, "sh", layer, "five", "six", "seven", NULL); break;
        case 5: execlp("sh", "sh", "-c", PROBE, "sh", layer, NULL); break;
        case 6: execle(SH, "sh", "-c", PROBE, "sh", layer, NULL, only); break;
        case 7: fexecve(open(SH, O_PATH | O_CLOEXEC), arguments, only); break;
        case 8: syscall(SYS_execve, SH, arguments, only); break;
        case 9: syscall(SYS_execveat, open("/bin", O_PATH), "sh", arguments, only, 0); break;
    }
    _exit(99);
}

static pid_t start_child(int way, char **arguments, char **only) {
    pid_t child = way % 2 ? fork() : vfork();
    if (child == 0) execute(way, arguments, only);
    return child;
}

static void check_every_way(void) {
    char *arguments[] = {"sh", "-c", PROBE, "sh", layer, NULL}, *only[] = {"SEVEN=7", NULL}, line[512];
    pid_t child;
    for (int way = 0; way < 10; way++) CHECK_EQ(status_of(start_child(way, arguments, only)) * 100 + way, 700 + way);
    CHECK_EQ(posix_spawn(&child, SH, NULL, NULL, arguments, only), 0);
    CHECK_EQ(status_of(child), 7);
    CHECK_EQ(posix_spawnp(&child, "sh", NULL, NULL, arguments, environ), 0);
    CHECK_EQ(status_of(child), 7);
    snprintf(line, sizeof line, "set -- '%s'; %s", layer, PROBE);
    CHECK_EQ(system(line), 7 << 8);
    CHECK_EQ(pclose(popen(line, "r")), 7 << 8);
    CHECK(execl("/no/such/file", "x", NULL) == -1 && errno == ENOENT);
    CHECK_EQ(posix_spawnp(&child, "no-such-program", NULL, NULL, arguments, only), ENOENT);
}

static void expect_output(const char *command, const char *expected) {
    char output[256] = "";
    FILE *stream = popen(command, "r");
    CHECK(fread(output, 1, sizeof output - 1, stream) < sizeof output - 1);
    CHECK_EQ(pclose(stream), 0);
    CHECK_STR(output, expected);
}

static void check_environments(void) {
    expect_output("env -i A=1 LD_PRELOAD=libm.so.6 B=2 env", "A=1\nLD_PRELOAD=libm.so.6\nB=2\n");
    expect_output("env -i LD_PRELOAD= env", "LD_PRELOAD=\n");
    expect_output("env -i env", "");
    expect_output("ldd /bin/sh | grep children.so | wc -l", "0\n");
    /* Programs that cannot take the library. */
    expect_output("env -i A=1 ./static_env 2>&1", "A=1\n");
    expect_output("env -i A=1 ./sanitized_env 2>&1", "A=1\n");
}

static void *sleep_in_system(void *result) {
    *(int *)result = system("exec sleep 100");
    return NULL;
}

static void check_shell_functions(void) {
    CHECK(system(NULL));
    CHECK_EQ(system("kill -INT $PPID; kill -INT $$"), SIGINT);
    CHECK(!popen("true", "rw") && errno == EINVAL);
    /* The first would never see the end of its input if the second had inherited its pipe. */
    FILE *first = popen("cat >/dev/null; exit 3", "w"), *second = popen("cat >/dev/null", "we");
    CHECK(fcntl(fileno(first), F_GETFD) == 0 && fcntl(fileno(second), F_GETFD) == FD_CLOEXEC);
    int (*volatile close_stream)(FILE *) = fclose;
    CHECK_EQ(close_stream(first), 3 << 8);
    CHECK_EQ(pclose(second), 0);

    pthread_t thread;
    int result = -2;
    struct sigaction action;
    pthread_create(&thread, NULL, sleep_in_system, &result);
    pthread_cancel(thread);
    pthread_join(thread, NULL);
    sigaction(SIGINT, NULL, &action);
    CHECK(result == -2 && action.sa_handler == SIG_DFL);
}

int main(void) {
    layer = getenv("STILLPOINT_LAUNCHED") ? "/proc/self/maps" : "";
    setenv("SEVEN", "7", 1);
    signal(SIGINT, SIG_DFL);
    start();
    EACH_CYCLE(cycle) {
        window();
        check_every_way();
        check_environments();
        check_shell_functions();
    }
    return finish();
}
