/* The text of /proc has the saved ids, so ps and pkill find a child, and a file that is read again is up to date. */
#include <sys/stat.h>

#include "ids.h"

static void check_stat(const char *path, pid_t id, pid_t parent) {
    int found[3];
    FILE *file = fopen(path, "r");
    CHECK(file && fscanf(file, "%d %*s %*c %d %d", &found[0], &found[1], &found[2]) == 3 && fclose(file) == 0);
    CHECK(found[0] == id && found[1] == parent && found[2] == getpgrp());
}

static void check_rereading(void) {
    char text[4096], line[64];
    int file = open("/proc/self/status", O_RDONLY | O_CLOEXEC);
    FILE *stream = fopen("/proc/self/status", "r");
    CHECK(stream && fcntl(file, F_GETFD) == FD_CLOEXEC && fcntl(fileno(stream), F_GETFD) == 0);
    setbuf(stream, NULL);
    for (int way = 0; way < 3; way++) {
        umask(way + 1);
        memset(text, 0, sizeof text);
        if (way == 0) CHECK(lseek(file, 0, SEEK_SET) == 0 && read(file, text, sizeof text - 1) > 0);
        if (way == 1) CHECK(pread(file, text, sizeof text - 1, 0) > 0);
        if (way == 2) CHECK((rewind(stream), fread(text, 1, sizeof text - 1, stream)) > 0);
        sprintf(line, "\nUmask:\t%04o\n", way + 1);
        CHECK(strstr(text, line));
        sprintf(line, "\nPid:\t%d\nPPid:\t%d\n", getpid(), getppid());
        CHECK(strstr(text, line));
    }
    umask(022);
    CHECK(close(file) == 0 && fclose(stream) == 0);
}

int main(void) {
    start();
    EACH_CYCLE(cycle) {
        char text[128];
        pid_t child = fork();
        if (child == 0) execlp("sleep", "sleep", "600", NULL);
        window();
        check_stat("/proc/self/stat", getpid(), getppid());
        sprintf(text, "/proc/%d/stat", child);
        check_stat(text, child, getpid());
        check_rereading();
        sprintf(text, "test $(ps -o ppid= -p %d) = %d", child, getpid());
        CHECK_EQ(system(text), 0);
        sprintf(text, "until pkill -KILL -x -P %d sleep; do :; done", getpid());
        CHECK_EQ(system(text), 0);
        int status;
        CHECK(waitpid(child, &status, 0) == child && WTERMSIG(status) == SIGKILL);
    }
    return finish();
}
