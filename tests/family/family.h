/* What the tests of several processes share. */
#pragma once

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "check.h"

static inline void put(int descriptor, int value) { CHECK_EQ(write(descriptor, &value, sizeof value), sizeof value); }

static inline int get(int descriptor) {
    int value;
    CHECK_EQ(read(descriptor, &value, sizeof value), sizeof value);
    return value;
}

static inline int status_of(pid_t child) {
    int status;
    CHECK_EQ(waitpid(child, &status, 0), child);
    return status;
}

/* A name for this rank's use, which lasts for the next few calls. */
static inline const char *own(const char *stem) {
    static char names[8][64];
    static int next;
    char *name = names[next++ % 8];
    snprintf(name, sizeof names[0], "%s.%d", stem, rank);
    return name;
}
