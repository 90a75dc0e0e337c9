/* Saved ids name the same process and thread under /proc, whichever function gets the path. */
#include <dirent.h>
#include <limits.h>
#include <sys/stat.h>

#include "ids.h"

extern int __open_2(const char *, int);

static void expect_name(int descriptor) {
    char name[16] = "";
    CHECK(descriptor >= 0 && read(descriptor, name, sizeof name - 1) > 0);
    CHECK_STR(name, "idler\n");
    close(descriptor);
}

static void check_file(const char *path) {
    struct stat status;
    CHECK_STR(first_line(path), "idler");
    expect_name(open(path, O_RDONLY));
    expect_name(__open_2(path, O_RDONLY));
    expect_name(openat(AT_FDCWD, path, O_RDONLY));
    expect_name(syscall(SYS_openat, AT_FDCWD, path, O_RDONLY));
    CHECK(stat(path, &status) == 0 && lstat(path, &status) == 0 && fstatat(AT_FDCWD, path, &status, 0) == 0);
    CHECK(access(path, R_OK) == 0 && faccessat(AT_FDCWD, path, R_OK, 0) == 0);
}

static void expect_link(const char *path, const char *expected) {
    char text[PATH_MAX] = "";
    CHECK_EQ(readlink(path, text, sizeof text - 1), strlen(expected));
    CHECK_STR(text, expected);
}

static pid_t wanted;
static int is_wanted(const struct dirent *entry) { return atoi(entry->d_name) == wanted; }

static void check_listed(const char *path, pid_t id) {
    int found = 0;
    wanted = id;
    DIR *folder = opendir(path);
    CHECK(folder);
    for (struct dirent *entry; (entry = readdir(folder));) found += is_wanted(entry);
    CHECK_EQ(found, 1);

    _Alignas(8) char records[4096];
    lseek(dirfd(folder), 0, SEEK_SET);
    for (long length; (length = syscall(SYS_getdents64, dirfd(folder), records, sizeof records)) > 0;) {
        for (char *at = records; at < records + length; at += ((struct dirent *)at)->d_reclen) {
            found += is_wanted((struct dirent *)at);
        }
    }
    CHECK_EQ(found, 2);
    closedir(folder);

    struct dirent **entries;
    CHECK_EQ(scandir(path, &entries, is_wanted, alphasort), 1);
    free(entries[0]);
    free(entries);
}

int main(void) {
    start_threaded(MPI_THREAD_FUNNELED);
    sem_t go;
    Thread idle;
    sem_init(&go, 0, 0);
    start_thread(&idle, await_semaphore, &go);
    pthread_setname_np(idle.handle, "idler");
    pid_t me = getpid();
    char by_id[64], by_self[64], relative[64], process[64], thread[64], look_alike[64];
    sprintf(by_id, "/proc/%d/task/%d/comm", me, idle.id);
    sprintf(by_self, "/proc/self/task/%d/comm", idle.id);
    sprintf(relative, "%d/comm", idle.id);
    sprintf(process, "/proc/%d", me);
    sprintf(thread, "%d/task/%d", me, me);
    sprintf(look_alike, "%d", me);
    CHECK_EQ(mkdir(look_alike, 0700), 0);
    EACH_CYCLE(cycle) {
        window();
        check_file(by_id);
        check_file(by_self);
        int threads = open("/proc/self/task", O_DIRECTORY);
        expect_name(openat(threads, relative, O_RDONLY));
        close(threads);
        expect_link("/proc/self", look_alike);
        expect_link("/proc/thread-self", thread);
        char *resolved = realpath("/proc/self", NULL);
        CHECK_STR(resolved, process);
        free(resolved);
        check_listed("/proc/self/task", idle.id);
        check_listed("/proc", me);
        CHECK_EQ(access(look_alike, F_OK), 0);
        check_listed(".", me);
    }
    rmdir(look_alike);
    sem_post(&go);
    join(&idle);
    return finish();
}
