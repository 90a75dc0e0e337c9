/* Holds a communicator that says that all ranks share a host. */
#include "check.h"

int main(void) {
    start();
    MPI_Comm host;
    int one = 1, members;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &host);
    window();
    MPI_Allreduce(&one, &members, 1, MPI_INT, MPI_SUM, host);
    CHECK_EQ(members, size);
    MPI_Comm_free(&host);
    return finish();
}
