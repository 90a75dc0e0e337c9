/* tail follows a file by inotify, and the rank's own watch keeps its number. */
#include "family.h"

#include <sys/inotify.h>

int main(void) {
    start();
    int log = open(own("log"), O_WRONLY | O_CREAT | O_CLOEXEC, 0600), watcher = inotify_init1(IN_CLOEXEC);
    struct inotify_event event;
    CHECK_EQ(inotify_rm_watch(watcher, inotify_add_watch(watcher, ".", IN_DELETE_SELF)), 0);
    CHECK(read(watcher, &event, sizeof event) == sizeof event && event.mask == IN_IGNORED);
    int watch = inotify_add_watch(watcher, own("log"), IN_MODIFY);
    char command[64];
    snprintf(command, sizeof command, "echo $$; exec tail -c +1 -F %s", own("log"));
    FILE *follower = popen(command, "r");
    pid_t tail;
    CHECK(fgets(command, sizeof command, follower) && sscanf(command, "%d", &tail) == 1);
    EACH_CYCLE(cycle) {
        window();
        put(log, cycle);
        CHECK(read(watcher, &event, sizeof event) == sizeof event && event.wd == watch && event.mask == IN_MODIFY);
        CHECK_EQ(get(fileno(follower)), cycle);
    }
    CHECK(kill(tail, SIGKILL) == 0 && pclose(follower) == SIGKILL);
    return finish();
}
