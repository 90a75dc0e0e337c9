/* A socket pair that signals a child when it has data, and that has options set. */
#include "family.h"

#include <sys/socket.h>

int main(void) {
    start();
    int pair[2], done[2], value = 1;
    socklen_t length = sizeof value;
    sigset_t ready;
    sigemptyset(&ready);
    sigaddset(&ready, SIGRTMIN);
    CHECK(sigprocmask(SIG_BLOCK, &ready, NULL) == 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0 && pipe(done) == 0);
    pid_t child = fork();
    while (child == 0) {
        siginfo_t info;
        CHECK(sigwaitinfo(&ready, &info) == SIGRTMIN && info.si_fd == pair[0]);
        put(done[1], get(pair[0]));
    }
    CHECK(fcntl(pair[0], F_SETOWN, child) == 0 && fcntl(pair[0], F_SETSIG, SIGRTMIN) == 0);
    CHECK(fcntl(pair[0], F_SETFL, O_ASYNC) == 0 && setsockopt(pair[1], SOL_SOCKET, SO_PASSCRED, &value, length) == 0);
    EACH_CYCLE(cycle) {
        window();
        put(pair[1], cycle);
        CHECK(get(done[0]) == cycle && fcntl(pair[0], F_GETOWN) == child);
        CHECK(getsockopt(pair[1], SOL_SOCKET, SO_PASSCRED, &value, &length) == 0 && value == 1);
    }
    CHECK(kill(child, SIGKILL) == 0 && status_of(child) == SIGKILL);
    return finish();
}
