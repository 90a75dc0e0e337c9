/* Mappings, files and channels that one process has to itself, unless it forks. */
#pragma once

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/socket.h>

#include "plan.h"

static void memory(const State *state) {
    size_t length = (1 + state->seed % 100) * PAGE;
    int flags = MAP_ANONYMOUS | (IS("shared") ? MAP_SHARED : MAP_PRIVATE) | (IS("unreserved") ? MAP_NORESERVE : 0);
    char *start = MUST(mmap(NULL, length, PROT_READ | PROT_WRITE, flags, -1, 0));
    fill(state, start + length / 3, length / 2);
    if (IS("hidden")) MUST(mprotect(start, length, PROT_NONE));
    if (IS("locked")) MUST(mlock(start, PAGE));
    if (IS("unforked")) MUST(madvise(start, length, MADV_DONTFORK));
    if (IS("wiped")) MUST(madvise(start, length, MADV_WIPEONFORK));
    if (IS("undumped")) MUST(madvise(start, length, MADV_DONTDUMP));
    inside(state);
    if (IS("hidden")) MUST(mprotect(start, length, PROT_READ));
    OBSERVE(digest(start, length));
    MUST(munmap(start, length));
}

/* A file that holds something, and is open for reading and writing. */
static int make_file(const State *state, const char *name) {
    int file = MUST(IS("memfd") ? memfd_create("file", 0) : open(name, O_RDWR | O_CREAT | O_EXCL, 0600));
    put(state, file);
    if (IS("deleted")) MUST(unlink(name));
    return file;
}

static int reopen(int file, const char *name, int flags) {
    MUST(close(file));
    return MUST(open(name, flags));
}

static void mapped_file(const State *state) {
    Name name = file_name(state, rank);
    int file = make_file(state, name.text), is_writable = !IS("read_only");
    MUST(ftruncate(file, 3 * PAGE));
    if (!is_writable) file = reopen(file, name.text, O_RDONLY);
    int flags = IS("private") ? MAP_PRIVATE : MAP_SHARED;
    char *start = MUST(mmap(NULL, 3 * PAGE, PROT_READ | (is_writable ? PROT_WRITE : 0), flags, file, 0));
    if (is_writable) fill(state, start + PAGE, PAGE);
    int is_open = state->seed % 2;
    if (!is_open) MUST(close(file));
    inside(state);
    if (is_writable) fill(state, start + 2 * PAGE, PAGE);
    OBSERVE(digest(start, 3 * PAGE));
    if (is_open) {
        OBSERVE(take(file));
        MUST(close(file));
    }
    MUST(munmap(start, 3 * PAGE));
    OBSERVE(TRY(unlink(name.text)));
}

static void file(const State *state) {
    Name name = file_name(state, rank);
    int file = make_file(state, name.text);
    if (IS("read")) file = reopen(file, name.text, O_RDONLY | O_CLOEXEC);
    if (IS("appended")) file = reopen(file, name.text, O_RDWR | O_APPEND);
    if (IS("locked")) MUST(flock(file, LOCK_EX));
    int copy = MUST(dup(file));
    MUST(lseek(file, state->seed % 100, SEEK_SET));
    inside(state);
    OBSERVE(TRY(write(file, "after", 5)));
    OBSERVE(lseek(copy, 0, SEEK_CUR));
    OBSERVE(fcntl(file, F_GETFD));
    OBSERVE(fcntl(file, F_GETFL) & (O_ACCMODE | O_APPEND));
    MUST(lseek(copy, 0, SEEK_SET));
    OBSERVE(take(file));
    int rival = open(name.text, O_RDONLY);
    OBSERVE(TRY(flock(rival, LOCK_EX | LOCK_NB)));
    close(rival);
    close_both((int[]){file, copy});
    OBSERVE(TRY(unlink(name.text)));
}

static void stream(const State *state) {
    Name name = file_name(state, rank);
    FILE *stream = fopen(name.text, "w+");
    CHECK(stream);
    fprintf(stream, "%lu", state->seed);
    if (IS("flushed")) fflush(stream);
    inside(state);
    fputs("after", stream);
    rewind(stream);
    OBSERVE(take(fileno(stream)));
    OBSERVE(fclose(stream));
    MUST(unlink(name.text));
}

static void event(const State *state) {
    int counter = MUST(eventfd(state->seed + 1, EFD_NONBLOCK | (IS("semaphore") ? EFD_SEMAPHORE : 0)));
    int set = MUST(epoll_create1(0));
    struct epoll_event event = {EPOLLIN, {.u64 = state->seed}};
    MUST(epoll_ctl(set, EPOLL_CTL_ADD, counter, &event));
    inside(state);
    OBSERVE(epoll_wait(set, &event, 1, 0) == 1 ? event.data.u64 : -1);
    OBSERVE(take(counter));
    OBSERVE(take(counter));
    close_both((int[]){counter, set});
}

/* The end to read from, and the end to write to. */
static void open_channel(const State *state, int ends[2]) {
    if (IS("pipe")) {
        MUST(pipe(ends));
    } else if (IS("fifo")) {
        Name name = file_name(state, rank);
        MUST(mkfifo(name.text, 0600));
        ends[0] = MUST(open(name.text, O_RDONLY | O_NONBLOCK));
        ends[1] = MUST(open(name.text, O_WRONLY));
        MUST(fcntl(ends[0], F_SETFL, 0));
        if (state->seed % 2) MUST(unlink(name.text));
    } else {
        MUST(socketpair(AF_UNIX, IS("stream") ? SOCK_STREAM : IS("datagram") ? SOCK_DGRAM : SOCK_SEQPACKET, 0, ends));
    }
}

static void channel(const State *state) {
    int ends[2];
    open_channel(state, ends);
    MUST(fcntl(ends[0], F_SETFL, O_NONBLOCK));
    put(state, ends[1]);
    put(state, ends[1]);
    inside(state);
    put(state, ends[1]);
    for (int i = 0; i < 4; i++) OBSERVE(take(ends[0]));
    close_both(ends);
    OBSERVE(TRY(unlink(file_name(state, rank).text)));
}
