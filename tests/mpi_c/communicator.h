/* Small questions about communicators, for checks. */
#pragma once
#include "check.h"

static inline int rank_in(MPI_Comm comm) {
    int found;
    MPI_Comm_rank(comm, &found);
    return found;
}

static inline int size_of(MPI_Comm comm) {
    int found;
    MPI_Comm_size(comm, &found);
    return found;
}

static inline int sum_over(MPI_Comm comm, int value) {
    int sum;
    MPI_Allreduce(&value, &sum, 1, MPI_INT, MPI_SUM, comm);
    return sum;
}

static inline int compare(MPI_Comm first, MPI_Comm second) {
    int result;
    MPI_Comm_compare(first, second, &result);
    return result;
}

static inline int topology_of(MPI_Comm comm) {
    int kind;
    MPI_Topo_test(comm, &kind);
    return kind;
}

static inline MPI_Comm duplicate(MPI_Comm comm) {
    MPI_Comm copy;
    MPI_Comm_dup(comm, &copy);
    return copy;
}

static inline MPI_Comm split_world(int color, int key) {
    MPI_Comm part;
    MPI_Comm_split(MPI_COMM_WORLD, color, key, &part);
    return part;
}

static inline MPI_Group group_of(int count, const int *world_ranks) {
    MPI_Group world, group;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, count, world_ranks, &group);
    MPI_Group_free(&world);
    return group;
}

/* Ends a loop that runs while a window is open, in the same iteration on every rank. */
static inline int all_see_window_done(void) { return sum_over(MPI_COMM_WORLD, window_done()) == size; }

/* Between the two calls that start an operation on half of the ranks before the drain, and on the rest during it. */
static inline void open_window_and_await_drain(void) {
    window_open();
    window_await_drain();
}
