/* An intercommunicator between rank 0 and the rest, with its duplicate, a split and a merge. A message and two
 * collectives are pending on it. */
#include "communicator.h"
#include "payload.h"

static void check_sides(MPI_Comm inter, int others) {
    int is_inter, remote_size, first_remote, zero = 0;
    MPI_Group remote, world;
    MPI_Comm_test_inter(inter, &is_inter);
    MPI_Comm_remote_size(inter, &remote_size);
    CHECK(is_inter && remote_size == (rank == 0 ? others : 1) && size_of(inter) == (rank == 0 ? 1 : others));
    MPI_Comm_remote_group(inter, &remote);
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_translate_ranks(remote, 1, &zero, world, &first_remote);
    CHECK_EQ(first_remote, rank == 0 ? 3 : 0);
    MPI_Group_free(&remote);
    MPI_Group_free(&world);
    CHECK_EQ(sum_over(inter, 1), remote_size);
}

int main(void) {
    start();
    EACH_CYCLE(cycle) {
        MPI_Comm side = split_world(rank == 0, -rank), inter, merged, narrowed;
        MPI_Intercomm_create(side, 0, MPI_COMM_WORLD, rank == 0 ? 3 : 0, 11, &inter);
        MPI_Comm_free(&side);
        MPI_Comm copy = duplicate(inter);
        MPI_Intercomm_merge(inter, rank == 0, &merged);
        MPI_Comm_split(inter, rank == 1 ? MPI_UNDEFINED : 0, 0, &narrowed);

        int *sent = payload(cycle, 3), received[3], told = rank == 2 ? cycle + 40 : -1, sum;
        MPI_Request requests[3] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL, MPI_REQUEST_NULL};
        if (rank < 2) MPI_Issend(sent, 3, MPI_INT, rank == 0 ? 2 : 0, 6, inter, &requests[0]);
        if (rank == 0) open_window_and_await_drain();
        MPI_Ibcast(&told, 1, MPI_INT, rank == 0 ? 1 : rank == 2 ? MPI_ROOT : MPI_PROC_NULL, inter, &requests[1]);
        MPI_Iallreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, copy, &requests[2]);
        if (rank != 0) window_open();
        window_close();

        if (rank < 2) {
            MPI_Status status;
            MPI_Recv(received, 3, MPI_INT, MPI_ANY_SOURCE, 6, inter, &status);
            CHECK_STATUS(status, rank == 0 ? 2 : 0, 6, 3);
            CHECK_PAYLOAD(received, 1 - rank, cycle, 3);
        }
        MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
        CHECK_EQ(told, rank % 2 == 0 ? cycle + 40 : -1);
        CHECK_EQ(sum, rank == 0 ? 6 : 0);
        check_sides(inter, 3);
        check_sides(copy, 3);
        CHECK(rank_in(merged) == 3 - rank && sum_over(merged, 1) == 4);
        if (rank != 1) {
            check_sides(narrowed, 2);
            MPI_Comm_free(&narrowed);
        }
        MPI_Comm_free(&merged);
        MPI_Comm_free(&copy);
        MPI_Comm_free(&inter);
        free(sent);
    }
    return finish();
}
