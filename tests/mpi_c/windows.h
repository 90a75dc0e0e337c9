/* A window of each kind over the same array of ints, so that one test serves all four. */
#pragma once
#include "communicator.h"
#include "payload.h"

enum { CELLS = 3000, MOST_RANKS = 8 };

typedef struct {
    MPI_Win win;
    int *cells;
    /* In a dynamic window a displacement is an address. */
    MPI_Aint origins[MOST_RANKS];
    int unit, flavor;
} Exposed;

static inline Exposed expose(const char *kind) {
    Exposed made = {.unit = 1};
    MPI_Aint bytes = CELLS * sizeof(int), origin = 0;
    if (strcmp(kind, "allocate") == 0) {
        made.flavor = MPI_WIN_FLAVOR_ALLOCATE;
        MPI_Win_allocate(bytes, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &made.cells, &made.win);
    } else if (strcmp(kind, "shared") == 0) {
        made.flavor = MPI_WIN_FLAVOR_SHARED;
        MPI_Win_allocate_shared(bytes, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &made.cells, &made.win);
    } else if (strcmp(kind, "create") == 0) {
        made.flavor = MPI_WIN_FLAVOR_CREATE;
        made.cells = malloc(bytes);
        MPI_Win_create(made.cells, bytes, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &made.win);
    } else {
        CHECK_STR(kind, "dynamic");
        made.flavor = MPI_WIN_FLAVOR_DYNAMIC;
        made.cells = malloc(bytes);
        made.unit = sizeof(int);
        MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &made.win);
        MPI_Win_attach(made.win, made.cells, bytes);
        MPI_Get_address(made.cells, &origin);
    }
    memset(made.cells, 0, bytes);
    MPI_Allgather(&origin, 1, MPI_AINT, made.origins, 1, MPI_AINT, MPI_COMM_WORLD);
    return made;
}

static inline MPI_Aint at(const Exposed *exposed, int target, int cell) {
    return exposed->origins[target] + cell * exposed->unit;
}

static inline void withdraw(Exposed *exposed) {
    MPI_Barrier(MPI_COMM_WORLD);
    if (exposed->flavor == MPI_WIN_FLAVOR_DYNAMIC) MPI_Win_detach(exposed->win, exposed->cells);
    MPI_Win_free(&exposed->win);
    CHECK(exposed->win == MPI_WIN_NULL);
}
