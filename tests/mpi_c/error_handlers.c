/* Errors reach the program's handler with the program's communicator, after the handler's handle was freed. A
 * drained message that does not fit is an error as any other. */
#include "communicator.h"
#include "payload.h"

static int calls, last_class;
static MPI_Comm last_comm;

static void record(MPI_Comm *comm, int *code, ...) {
    calls++;
    last_comm = *comm;
    last_class = error_class(*code);
}

/* What the failed call then returns differs: MPICH 5 returns success. */
#define CHECK_HANDLED(comm, wanted)                                                                \
    do {                                                                                           \
        CHECK_EQ(calls, 1);                                                                        \
        CHECK_EQ(last_class, wanted);                                                              \
        CHECK(last_comm == comm);                                                                  \
        calls = 0;                                                                                 \
    } while (0)

int main(void) {
    start();
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    EACH_CYCLE(cycle) {
        MPI_Comm handled = duplicate(MPI_COMM_WORLD);
        MPI_Errhandler handler;
        MPI_Comm_create_errhandler(record, &handler);
        MPI_Comm_set_errhandler(handled, handler);
        MPI_Errhandler_free(&handler);
        MPI_Comm heir = duplicate(handled);
        Flight flights[2] = {take_off(handled, 0, cycle, 8), take_off(MPI_COMM_WORLD, 0, cycle, 8)};
        window();

        int small[2];
        CHECK_EQ(calls, 0);
        MPI_Send(small, 1, MPI_INT, size, 0, handled);
        CHECK_HANDLED(handled, MPI_ERR_RANK);
        MPI_Bcast(small, 1, MPI_INT, size, heir);
        CHECK_HANDLED(heir, MPI_ERR_ROOT);
        MPI_Comm_call_errhandler(heir, MPI_ERR_OTHER);
        CHECK_HANDLED(heir, MPI_ERR_OTHER);
        MPI_Recv(small, 2, MPI_INT, left, 0, handled, MPI_STATUS_IGNORE);
        CHECK_HANDLED(handled, MPI_ERR_TRUNCATE);

        MPI_Request request;
        MPI_Status status;
        CHECK_EQ(MPI_Irecv(small, 2, MPI_INT, left, 0, MPI_COMM_WORLD, &request), MPI_SUCCESS);
        CHECK_EQ(error_class(MPI_Waitall(1, &request, &status)), MPI_ERR_IN_STATUS);
        CHECK_EQ(error_class(status.MPI_ERROR), MPI_ERR_TRUNCATE);
        CHECK_EQ(error_class(MPI_Send(small, 1, MPI_INT, right, -5, MPI_COMM_WORLD)), MPI_ERR_TAG);
        CHECK_EQ(calls, 0);
        MPI_Comm_get_errhandler(MPI_COMM_WORLD, &handler);
        CHECK(handler == MPI_ERRORS_RETURN);
        MPI_Errhandler_free(&handler);
        for (int i = 0; i < 2; i++) land(&flights[i]);
        MPI_Comm_free(&heir);
        MPI_Comm_free(&handled);
    }
    return finish();
}
