/* A user operation that reads thread-local data and checks its datatype handle. Its reduction is completed by the
 * drain, after the program has freed the operation. */
#include "communicator.h"

static __thread int modulus;
static MPI_Datatype affine;

/* Composes the maps x -> a x + b, which does not commute. */
static void compose(void *in, void *in_out, int *count, MPI_Datatype *type) {
    CHECK(modulus != 0 && *type == affine);
    int(*first)[2] = in, (*second)[2] = in_out;
    for (int i = 0; i < *count; i++) {
        second[i][1] = (second[i][0] * first[i][1] + second[i][1]) % modulus;
        second[i][0] = second[i][0] * first[i][0] % modulus;
    }
}

static void check_result(const int *map) {
    int x = 1;
    for (int peer = 0; peer < size; peer++) x = ((peer + 2) * x + peer + 5) % modulus;
    CHECK_EQ((map[0] + map[1]) % modulus, x);
}

int main(void) {
    start();
    MPI_Op kept, freed;
    MPI_Type_contiguous(2, MPI_INT, &affine);
    MPI_Type_commit(&affine);
    MPI_Op_create(compose, 0, &kept);
    EACH_CYCLE(cycle) {
        modulus = 101 + cycle;
        int mine[2] = {rank + 2, rank + 5}, result[2], commutes;
        MPI_Request request;
        MPI_Op_create(compose, 0, &freed);
        if (rank % 2 == 1) open_window_and_await_drain();
        MPI_Iallreduce(mine, result, 1, affine, freed, MPI_COMM_WORLD, &request);
        MPI_Op_free(&freed);
        if (rank % 2 == 0) window_open();
        window_close();
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        check_result(result);

        MPI_Allreduce(MPI_IN_PLACE, mine, 1, affine, kept, MPI_COMM_WORLD);
        check_result(mine);
        MPI_Op_commutative(kept, &commutes);
        CHECK(!commutes);
        int local[2] = {3, 4};
        MPI_Reduce_local((int[]){5, 6}, local, 1, affine, kept);
        CHECK(local[0] == 15 && local[1] == 22);
    }
    return finish();
}
