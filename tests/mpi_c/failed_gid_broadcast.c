/* Needs faulty_libmpi.c. A constructor whose gid broadcast fails returns the error, and leaves nothing behind that
 * a drain would wait for or a resume would rebuild. */
#include <sys/stat.h>

#include "communicator.h"

static void set_fault(int on) {
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) CHECK_EQ(on ? mkdir("fail-gid", 0700) : rmdir("fail-gid"), 0);
    MPI_Barrier(MPI_COMM_WORLD);
}

int main(void) {
    start();
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    EACH_CYCLE(cycle) {
        MPI_Comm comm = MPI_COMM_NULL;
        set_fault(1);
        CHECK_EQ(error_class(MPI_Comm_dup(MPI_COMM_WORLD, &comm)), MPI_ERR_OTHER);
        CHECK(comm == MPI_COMM_NULL);
        CHECK_EQ(error_class(MPI_Comm_split(MPI_COMM_WORLD, rank % 2, 0, &comm)), MPI_ERR_OTHER);
        CHECK(comm == MPI_COMM_NULL);
        set_fault(0);
        CHECK_EQ(MPI_Comm_dup(MPI_COMM_WORLD, &comm), MPI_SUCCESS);
        window();
        CHECK_EQ(sum_over(comm, 1), size);
        MPI_Comm_free(&comm);
    }
    return finish();
}
