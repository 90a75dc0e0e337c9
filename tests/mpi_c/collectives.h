/* Every collective, in each of its forms, with the result that it has to give. With -DLARGE_COUNTS, the _c calls. */
#pragma once
#include "communicator.h"

#ifdef LARGE_COUNTS
typedef MPI_Count Count;
typedef MPI_Aint Offset;
#define NAMED(name) MPI_##name##_c
#else
typedef int Count;
typedef int Offset;
#define NAMED(name) MPI_##name
#endif

enum { RANKS = 4, SLOTS = 2 * RANKS, ROOT = 2, UNSET = -1 };
enum {
    BARRIER, BCAST, GATHER, GATHERV, SCATTER, SCATTERV, ALLGATHER, ALLGATHERV, ALLTOALL, ALLTOALLV, ALLTOALLW, REDUCE,
    ALLREDUCE, REDUCE_SCATTER, REDUCE_SCATTER_BLOCK, SCAN, EXSCAN, NEIGHBOR_ALLGATHER, NEIGHBOR_ALLGATHERV,
    NEIGHBOR_ALLTOALL, NEIGHBOR_ALLTOALLV, NEIGHBOR_ALLTOALLW, COLLECTIVES
};
typedef enum { BLOCKING, NONBLOCKING, PERSISTENT } Form;

typedef struct {
    int in[SLOTS], out[SLOTS];
    MPI_Request request;
} Collective;

static Collective collectives[COLLECTIVES];
static MPI_Comm ring;
static MPI_Datatype one_int, int_types[RANKS];

static void prepare_collectives(void) {
    CHECK_EQ(size, RANKS);
    MPI_Cart_create(MPI_COMM_WORLD, 1, &size, (int[]){1}, 0, &ring);
    MPI_Type_contiguous(1, MPI_INT, &one_int);
    MPI_Type_commit(&one_int);
    for (int i = 0; i < RANKS; i++) int_types[i] = i % 2 ? one_int : MPI_INT;
}

static int input(int of_rank, int slot, int cycle) { return 1000 * cycle + 10 * of_rank + slot; }

static void fill_buffers(int cycle) {
    for (int kind = 0; kind < COLLECTIVES; kind++) {
        for (int slot = 0; slot < SLOTS; slot++) {
            collectives[kind].in[slot] = input(rank, slot, cycle);
            collectives[kind].out[slot] = kind == BCAST && rank == ROOT && slot == 0 ? input(rank, 0, cycle) : UNSET;
        }
    }
}

#if HAS_MPI4_OBJECTS
#define PREPARE(function, ...) function(__VA_ARGS__, ring, MPI_INFO_NULL, request)
#else
#define PREPARE(function, ...) MPI_ERR_OTHER
#endif

#define CALL(blocking, nonblocking, ...)                                                           \
    return form == BLOCKING      ? NAMED(blocking)(__VA_ARGS__, ring)                              \
           : form == NONBLOCKING ? NAMED(nonblocking)(__VA_ARGS__, ring, request)                  \
                                 : PREPARE(NAMED(blocking##_init), __VA_ARGS__)

/* The v and w forms use every other slot. */
static int call_collective(int kind, Form form) {
    static const Count ones[RANKS] = {1, 1, 1, 1};
    static const Offset spread[RANKS] = {0, 2, 4, 6}, bytes[RANKS] = {0, 8, 16, 24};
    static const MPI_Aint wide_bytes[RANKS] = {0, 8, 16, 24};
    int *in = collectives[kind].in, *out = collectives[kind].out;
    MPI_Request *request = &collectives[kind].request;
    switch (kind) {
    case BCAST: CALL(Bcast, Ibcast, out, 1, one_int, ROOT);
    case GATHER: CALL(Gather, Igather, in, 1, MPI_INT, out, 1, one_int, ROOT);
    case GATHERV: CALL(Gatherv, Igatherv, in, 1, one_int, out, ones, spread, MPI_INT, ROOT);
    case SCATTER: CALL(Scatter, Iscatter, in, 1, one_int, out, 1, MPI_INT, ROOT);
    case SCATTERV: CALL(Scatterv, Iscatterv, in, ones, spread, MPI_INT, out, 1, one_int, ROOT);
    case ALLGATHER: CALL(Allgather, Iallgather, in, 1, one_int, out, 1, MPI_INT);
    case ALLGATHERV: CALL(Allgatherv, Iallgatherv, in, 1, MPI_INT, out, ones, spread, one_int);
    case ALLTOALL: CALL(Alltoall, Ialltoall, in, 1, one_int, out, 1, MPI_INT);
    case ALLTOALLV: CALL(Alltoallv, Ialltoallv, in, ones, spread, MPI_INT, out, ones, spread, one_int);
    case ALLTOALLW: CALL(Alltoallw, Ialltoallw, in, ones, bytes, int_types, out, ones, bytes, int_types);
    case REDUCE: CALL(Reduce, Ireduce, in, out, 1, MPI_INT, MPI_SUM, ROOT);
    case ALLREDUCE: CALL(Allreduce, Iallreduce, in, out, 1, MPI_INT, MPI_SUM);
    case REDUCE_SCATTER: CALL(Reduce_scatter, Ireduce_scatter, in, out, ones, MPI_INT, MPI_SUM);
    case REDUCE_SCATTER_BLOCK: CALL(Reduce_scatter_block, Ireduce_scatter_block, in, out, 1, MPI_INT, MPI_SUM);
    case SCAN: CALL(Scan, Iscan, in, out, 1, MPI_INT, MPI_SUM);
    case EXSCAN: CALL(Exscan, Iexscan, in, out, 1, MPI_INT, MPI_SUM);
    case NEIGHBOR_ALLGATHER: CALL(Neighbor_allgather, Ineighbor_allgather, in, 1, one_int, out, 1, MPI_INT);
    case NEIGHBOR_ALLGATHERV:
        CALL(Neighbor_allgatherv, Ineighbor_allgatherv, in, 1, MPI_INT, out, ones, spread, one_int);
    case NEIGHBOR_ALLTOALL: CALL(Neighbor_alltoall, Ineighbor_alltoall, in, 1, MPI_INT, out, 1, one_int);
    case NEIGHBOR_ALLTOALLV:
        CALL(Neighbor_alltoallv, Ineighbor_alltoallv, in, ones, spread, one_int, out, ones, spread, MPI_INT);
    case NEIGHBOR_ALLTOALLW:
        CALL(Neighbor_alltoallw, Ineighbor_alltoallw, in, ones, wide_bytes, int_types, out, ones, wide_bytes, int_types);
    }
#if HAS_MPI4_OBJECTS
    if (form == PERSISTENT) return MPI_Barrier_init(ring, MPI_INFO_NULL, request);
#endif
    return form == BLOCKING ? MPI_Barrier(ring) : MPI_Ibarrier(ring, request);
}

static int sum_of_inputs(int ranks, int slot, int cycle) {
    return ranks == 0 ? 0 : input(ranks - 1, slot, cycle) + sum_of_inputs(ranks - 1, slot, cycle);
}

static int expected(int kind, int slot, int cycle) {
    int is_spread = kind == GATHERV || kind == ALLGATHERV || kind == ALLTOALLV || kind == ALLTOALLW ||
                    kind == NEIGHBOR_ALLGATHERV || kind == NEIGHBOR_ALLTOALLV || kind == NEIGHBOR_ALLTOALLW;
    int stride = is_spread ? 2 : 1, block = slot / stride, neighbor = block == 0 ? left : right;
    if (slot % stride != 0 || block >= (kind >= NEIGHBOR_ALLGATHER ? 2 : RANKS)) return UNSET;
    switch (kind) {
    case GATHER: case GATHERV: return rank == ROOT ? input(block, 0, cycle) : UNSET;
    case ALLGATHER: case ALLGATHERV: return input(block, 0, cycle);
    case ALLTOALL: case ALLTOALLV: case ALLTOALLW: return input(block, rank * stride, cycle);
    case NEIGHBOR_ALLGATHER: case NEIGHBOR_ALLGATHERV: return input(neighbor, 0, cycle);
    case NEIGHBOR_ALLTOALL: case NEIGHBOR_ALLTOALLV: case NEIGHBOR_ALLTOALLW:
        return input(neighbor, (1 - block) * stride, cycle);
    }
    if (slot > 0) return UNSET;
    switch (kind) {
    case BCAST: return input(ROOT, 0, cycle);
    case SCATTER: return input(ROOT, rank, cycle);
    case SCATTERV: return input(ROOT, 2 * rank, cycle);
    case REDUCE: case ALLREDUCE: return sum_of_inputs(RANKS, 0, cycle);
    case REDUCE_SCATTER: case REDUCE_SCATTER_BLOCK: return sum_of_inputs(RANKS, rank, cycle);
    case SCAN: return sum_of_inputs(rank + 1, 0, cycle);
    case EXSCAN: return sum_of_inputs(rank, 0, cycle);
    }
    return UNSET;
}

static void check_results(int cycle) {
    for (int kind = 0; kind < COLLECTIVES; kind++) {
        if ((kind == REDUCE && rank != ROOT) || (kind == EXSCAN && rank == 0)) continue; /* left undefined */
        for (int slot = 0; slot < SLOTS; slot++) {
            int found = collectives[kind].out[slot], wanted = expected(kind, slot, cycle);
            if (found != wanted) FAIL("collective %d gave %d, not %d, in slot %d", kind, found, wanted, slot);
        }
    }
}
