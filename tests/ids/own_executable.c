/* /proc/self/exe and $ORIGIN still mean the program, also when they are first used after a resume. */
#include <dlfcn.h>
#include <limits.h>
#include <sys/stat.h>

#include "ids.h"

static int loaded;
void plugin_is_loading(void) { loaded++; }

static void check_link(const char *link, const char *name, const struct stat *file) {
    char text[PATH_MAX] = "", cut[4];
    struct stat status;
    CHECK_EQ(readlink(link, text, sizeof text - 1), strlen(name));
    CHECK_STR(text, name);
    CHECK(readlink(link, cut, sizeof cut) == sizeof cut && memcmp(cut, name, sizeof cut) == 0);
    CHECK(realpath(link, text));
    CHECK_STR(text, name);
    CHECK(lstat(link, &status) == 0 && S_ISLNK(status.st_mode));
    CHECK(stat(link, &status) == 0 && status.st_ino == file->st_ino);
    int opened = open(link, O_RDONLY);
    CHECK(fstat(opened, &status) == 0 && status.st_ino == file->st_ino);
    close(opened);
}

int main(int count, char **arguments) {
    if (count > 1) return 42;
    start();
    char name[PATH_MAX] = "", by_id[64], plugin[64];
    struct stat file;
    CHECK(readlink("/proc/self/exe", name, sizeof name - 1) > 0 && stat(name, &file) == 0);
    sprintf(by_id, "/proc/%d/exe", getpid());
    int cycles = 0;
    EACH_CYCLE(cycle) {
        window();
        check_link("/proc/self/exe", name, &file);
        check_link(by_id, name, &file);
        pid_t child = fork();
        if (child == 0) {
            check_link(by_id, name, &file);
            _exit(execl("/proc/self/exe", arguments[0], "again", NULL));
        }
        expect_exit(child, 42);
        cycles++;
    }
    for (int cycle = 0; cycle < cycles; cycle++) {
        sprintf(plugin, "$ORIGIN/plugin%d.so", cycle);
        if (!dlopen(plugin, RTLD_NOW)) FAIL("%s", dlerror());
    }
    CHECK_EQ(loaded, cycles);
    return finish();
}
