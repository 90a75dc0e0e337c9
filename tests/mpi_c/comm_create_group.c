/* In each iteration the even ranks make a communicator that the odd ones know nothing of, then all reduce. */
#include "communicator.h"

int main(void) {
    start();
    int evens[size], count = 0, sum = 0;
    for (int even = 0; even < size; even += 2) sum += evens[count++] = even;
    MPI_Group group = group_of(count, evens);
    MPI_Comm comm = MPI_COMM_NULL;
    EACH_CYCLE(cycle) {
        window_open();
        do {
            if (rank % 2 == 1) continue;
            if (comm != MPI_COMM_NULL) {
                CHECK_EQ(sum_over(comm, rank), sum);
                MPI_Comm_free(&comm);
            }
            MPI_Comm_create_group(MPI_COMM_WORLD, group, 7, &comm);
            CHECK_EQ(rank_in(comm), rank / 2);
        } while (!all_see_window_done());
        window_close();
    }
    return finish();
}
