/* What every C and C++ test program starts with. A failed check names its line and ends the job with status 1. */
#pragma once

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "window.h"

/* Persistent collectives, partitioned requests and sessions. Open MPI 5 has them, though it claims only MPI 3. */
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
#define HAS_MPI4_OBJECTS 1
#else
#define HAS_MPI4_OBJECTS 0
#endif

/* The standard's ABI has other names for these. */
#ifdef MPI_H_ABI
#define MPI_Fint int
#define MPI_Comm_c2f MPI_Comm_toint
#define MPI_Comm_f2c MPI_Comm_fromint
#endif

/* In MPI_COMM_WORLD; left and right are the neighbours on a ring. */
static int rank, size, left, right;

#define FAIL(...)                                                                                  \
    do {                                                                                           \
        char reason_[512];                                                                         \
        snprintf(reason_, sizeof reason_, __VA_ARGS__);                                            \
        fprintf(stderr, "%s:%d: rank %d: %s\n", __FILE__, __LINE__, rank, reason_);                \
        _exit(1);                                                                                  \
    } while (0)

#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) FAIL("not true: %s", #condition);                                        \
    } while (0)

/* For integers. */
#define CHECK_EQ(actual, expected)                                                                 \
    do {                                                                                           \
        long long actual_ = (actual), expected_ = (expected);                                      \
        if (actual_ != expected_) FAIL("%s is %lld, not %lld", #actual, actual_, expected_);       \
    } while (0)

#define CHECK_STR(actual, expected)                                                                \
    do {                                                                                           \
        if (strcmp(actual, expected) != 0) FAIL("%s is \"%.200s\", not \"%.200s\"", #actual, actual, expected); \
    } while (0)

#define LENGTH(array) ((int)(sizeof(array) / sizeof(array)[0]))

static inline void find_place(void) {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    left = (rank + size - 1) % size;
    right = (rank + 1) % size;
}

static inline void start(void) {
    MPI_Init(NULL, NULL);
    find_place();
}

static inline void start_threaded(int required) {
    int provided;
    MPI_Init_thread(NULL, NULL, required, &provided);
    find_place();
    CHECK(provided >= required);
}

static inline int finish(void) {
    CHECK_EQ(MPI_Finalize(), MPI_SUCCESS);
    return 0;
}

/* In place of finish(), before any window, where this MPI lacks what the program tests. */
static inline int skip(const char *reason) {
    if (rank == 0) puts(reason);
    fflush(stdout);
    finish();
    return 77;
}

/* In place of a whole program that cannot be compiled with this MPI. */
#define SKIPPING_MAIN(reason) int main(void) { start(); return skip(reason); }

static inline int error_class(int code) {
    int found;
    MPI_Error_class(code, &found);
    return found;
}

static inline int count_of(const MPI_Status *status, MPI_Datatype type) {
    int count;
    MPI_Get_count(status, type, &count);
    return count;
}
