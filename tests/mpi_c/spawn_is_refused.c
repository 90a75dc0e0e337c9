/* Only under Stillpoint: calls that would join other processes fail through the error handler, and harm nothing. */
#include "communicator.h"

static int calls;

static void count_refusal(MPI_Comm *comm, int *code, ...) {
    CHECK(*comm == MPI_COMM_WORLD);
    CHECK_EQ(error_class(*code), MPI_ERR_UNSUPPORTED_OPERATION);
    calls++;
}

#define CHECK_REFUSED(call) CHECK_EQ(error_class(call), MPI_ERR_UNSUPPORTED_OPERATION)

int main(int argc, char **argv) {
    start();
    MPI_Errhandler handler;
    MPI_Comm other;
    MPI_Comm_create_errhandler(count_refusal, &handler);
    if (argc == 1) MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    EACH_CYCLE(cycle) {
        calls = 0;
        CHECK_REFUSED(MPI_Comm_spawn("true", MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other,
                                     MPI_ERRCODES_IGNORE));
        window();
        CHECK_REFUSED(MPI_Comm_connect("port", MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other));
        CHECK_REFUSED(MPI_Comm_accept("port", MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other));
        CHECK_EQ(calls, 3);
        MPI_Comm_get_parent(&other);
        CHECK(other == MPI_COMM_NULL);
        CHECK_EQ(sum_over(MPI_COMM_WORLD, 1), size);
    }
    return finish();
}
