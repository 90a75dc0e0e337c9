/* Holds something that cannot be saved in its first window, and no longer in its second. */
#include <netinet/in.h>
#include <signal.h>
#include <sys/wait.h>

#include "check.h"

int main(int, char **argv) {
    start();
    if (rank == 0) {
        window();
    } else if (strcmp(argv[1], "child") == 0) {
        pid_t child = fork();
        while (child == 0) pause();
        window();
        kill(child, SIGKILL);
        CHECK_EQ(wait(NULL), child);
    } else {
        struct sockaddr_in loopback = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
        int listener = socket(AF_INET, SOCK_STREAM, 0);
        CHECK(bind(listener, (struct sockaddr *)&loopback, sizeof loopback) == 0 && listen(listener, 1) == 0);
        window();
        close(listener);
    }
    window();
    return finish();
}
