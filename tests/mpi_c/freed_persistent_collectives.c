/* Freeing a persistent collective is local: some members have done it at a checkpoint, and some never will. */
#include "communicator.h"

#if HAS_MPI4_OBJECTS
/* More than MPICH has communicators. */
enum { MANY = 2500 };

static MPI_Request used_once(MPI_Comm comm, int members) {
    static int one = 1, sum;
    MPI_Request request;
    MPI_Allreduce_init(&one, &sum, 1, MPI_INT, MPI_SUM, comm, MPI_INFO_NULL, &request);
    sum = 0;
    MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_EQ(sum, members);
    return request;
}

static void use_and_free(MPI_Comm comm, int members, int times) {
    while (times--) {
        MPI_Request request = used_once(comm, members);
        MPI_Request_free(&request);
    }
}

/* News of a freed request travels only while another is made. So rank 0 alone learns that all have freed this one. */
static void free_everywhere_unknown_to_most(void) {
    use_and_free(MPI_COMM_WORLD, size, 1);
    if (rank != 0) use_and_free(MPI_COMM_SELF, 1, 1);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) use_and_free(MPI_COMM_SELF, 1, 20);
}

int main(void) {
    start();
    MPI_Comm half = split_world(rank % 2, rank), inter, grid;
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - rank % 2, 0, &inter);
    MPI_Cart_create(MPI_COMM_WORLD, 1, &size, (int[]){1}, 0, &grid);
    MPI_Comm comms[] = {MPI_COMM_WORLD, grid, inter};
    int members[] = {size, size, size / 2};
    EACH_CYCLE(cycle) {
        MPI_Request requests[LENGTH(comms)];
        for (int i = 0; i < LENGTH(comms); i++) {
            requests[i] = used_once(comms[i], members[i]);
            if (rank == cycle % size) MPI_Request_free(&requests[i]);
            use_and_free(comms[i], members[i], 5);
        }
        MPI_Comm parent = duplicate(MPI_COMM_WORLD);
        MPI_Request survivor = used_once(parent, size), kept_by_some = used_once(parent, size);
        use_and_free(parent, size, 1);
        MPI_Comm_free(&parent);
        if (rank % 2 == cycle % 2) MPI_Request_free(&kept_by_some);
        free_everywhere_unknown_to_most();
        window();
        MPI_Start(&survivor);
        MPI_Wait(&survivor, MPI_STATUS_IGNORE);
        MPI_Request_free(&survivor);
        for (int i = 0; i < LENGTH(comms); i++) {
            if (requests[i] != MPI_REQUEST_NULL && (cycle > 0 || rank == 1)) MPI_Request_free(&requests[i]);
        }
    }
    use_and_free(MPI_COMM_SELF, 1, MANY);
    return finish();
}
#else
SKIPPING_MAIN("this MPI has no persistent collectives")
#endif
