/* What the states share. A state sets itself up, calls inside() to run the rest of the plan, which ends in the
 * checkpoints, and then looks at what it has. So states begin and end in the order of a stack, in all threads and
 * processes of a rank, and what they observe does not depend on timing. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>

#include "check.h"

enum { PAGE = 4096, MILLISECOND = 1000000, SECOND = 1000000000 };

/* One word of the plan, NAME/VARIANT/SEED. */
typedef struct {
    int position, next;
    char name[32], variant[32];
    unsigned long seed;
} State;

static char *program, **plan, folder[PATH_MAX];

/* Where this branch writes what it observes, and where it hears that the checkpoints are over. */
static __thread int report, release;

static void run(int position);

static void inside(const State *state) { run(state->next); }

#define IS(name) (strcmp(state->variant, name) == 0)

/* Adds a value to the report, which has to equal the native run's. */
#define OBSERVE(value) observe(state, #value, (long)(value))

static void observe(const State *state, const char *what, long value) {
    CHECK(dprintf(report, "%s: %s = %ld\n", plan[state->position], what, value) > 0);
}

/* For calls that give -1 when they fail. */
#define MUST(call)                                                                                 \
    ({                                                                                             \
        __auto_type result_ = (call);                                                              \
        if ((long)result_ == -1) FAIL("%s: %s", #call, strerror(errno));                           \
        result_;                                                                                   \
    })

/* The result of such a call, or the negative of its error. */
#define TRY(call) ({ long result_ = (call); result_ == -1 ? -errno : result_; })

static unsigned long scramble(unsigned long value) {
    value = (value + 1) * 0x9e3779b97f4a7c15;
    return value ^ value >> 29;
}

static void fill(const State *state, void *memory, size_t length) {
    for (size_t i = 0; i < length; i++) ((char *)memory)[i] = scramble(state->seed * (rank + 1) + i);
}

static unsigned digest(const void *memory, size_t length) {
    unsigned long sum = length;
    for (size_t i = 0; i < length; i++) sum = scramble(sum + ((const unsigned char *)memory)[i]);
    return sum;
}

/* Writes less than a page. */
static void put(const State *state, int descriptor) {
    char bytes[PAGE];
    long length = 1 + state->seed % (PAGE - 1);
    fill(state, bytes, length);
    CHECK_EQ(write(descriptor, bytes, length), length);
}

/* The digest of what one read gives. */
static long take(int descriptor) {
    char bytes[4 * PAGE];
    long length = TRY(read(descriptor, bytes, sizeof bytes));
    return length < 0 ? length : digest(bytes, length);
}

typedef struct {
    char text[PATH_MAX + 64];
} Name;

static Name file_name(const State *state, int owner) {
    Name name;
    snprintf(name.text, sizeof name.text, "%s/%s.%d.%d", folder, state->name, owner, state->position);
    return name;
}

static long now(clockid_t clock) {
    struct timespec time;
    MUST(clock_gettime(clock, &time));
    return time.tv_sec * SECOND + time.tv_nsec;
}

static struct timespec timespec_of(long nanoseconds) {
    return (struct timespec){nanoseconds / SECOND, nanoseconds % SECOND};
}

static pthread_t start_thread(void *(*function)(void *), void *argument) {
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, function, argument), 0);
    return thread;
}

static long result_of(pthread_t thread) {
    void *result;
    CHECK_EQ(pthread_join(thread, &result), 0);
    return (long)result;
}

static int status_of(pid_t child) {
    int status;
    CHECK_EQ(MUST(waitpid(child, &status, 0)), child);
    return status;
}

static void close_both(const int ends[2]) {
    MUST(close(ends[0]));
    MUST(close(ends[1]));
}
