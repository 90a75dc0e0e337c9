/* Not a program: a library that stands in for libmpi in the engine. As MVAPICH's can, its test of a duplication blocks
 * once all ranks have begun that. It does so on the checkpoint thread of rank BLOCKING_RANK, and then needs tests that
 * the other ranks make well afterwards. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

static const char HAS_BLOCKED[] = "test-has-blocked";
static const double LATER = 0.05;

static int rank, size;
/* The first duplication of a communicator with all ranks. */
static MPI_Request watched;
static int is_watching;
static double progress_from = INFINITY;

static const char *mark_of(int beginner) {
    static char name[32];
    snprintf(name, sizeof name, "begun-by-%d", beginner);
    return name;
}

static int exists(const char *name) { return access(name, F_OK) == 0; }

static int all_have_begun(void) {
    int count = 0;
    for (int other = 0; other < size; other++) count += exists(mark_of(other));
    return count == size;
}

int PMPI_Comm_idup(MPI_Comm parent, MPI_Comm *copy, MPI_Request *request) {
    int result = NEXT(PMPI_Comm_idup)(parent, copy, request), members;
    PMPI_Comm_size(parent, &members);
    PMPI_Comm_size(MPI_COMM_WORLD, &size);
    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (members == size && mkdir(mark_of(rank), 0700) == 0) {
        watched = *request;
        is_watching = 1;
    }
    return result;
}

int PMPI_Test(MPI_Request *request, int *is_done, MPI_Status *status) {
    if (!is_watching) return NEXT(PMPI_Test)(request, is_done, status);
    if (rank == BLOCKING_RANK && *request == watched && gettid() != getpid() && all_have_begun()) {
        mkdir(HAS_BLOCKED, 0700);
        is_watching = 0;
        *is_done = 1;
        return PMPI_Wait(request, status);
    }
    if (progress_from == INFINITY && exists(HAS_BLOCKED)) progress_from = PMPI_Wtime() + LATER;
    is_watching = PMPI_Wtime() < progress_from;
    /* A test of any request would advance the watched one too. */
    *is_done = 0;
    return MPI_SUCCESS;
}

int MPI_Comm_idup(MPI_Comm parent, MPI_Comm *copy, MPI_Request *request) {
    return PMPI_Comm_idup(parent, copy, request);
}

int MPI_Test(MPI_Request *request, int *is_done, MPI_Status *status) { return PMPI_Test(request, is_done, status); }
