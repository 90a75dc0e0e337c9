/* C is inside a call that needs B. B first needs a message from A, and A first wants a collective with D, at which
 * it parks. The drain has to let A go on.
 *
 * The first argument says how B waits, the second what C is inside. */
#include <sched.h>

#include "communicator.h"

enum { A, B, C, D };

static int await_message(const char *how) {
    int value = -1, flag = 0;
    MPI_Request request;
    if (strcmp(how, "test") == 0) {
        MPI_Irecv(&value, 1, MPI_INT, A, 0, MPI_COMM_WORLD, &request);
        for (; !flag; sched_yield()) MPI_Test(&request, &flag, MPI_STATUS_IGNORE);
        return value;
    }
    if (strcmp(how, "iprobe") == 0) {
        for (; !flag; sched_yield()) MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
    }
    MPI_Recv(&value, 1, MPI_INT, strcmp(how, "wildcard") == 0 ? MPI_ANY_SOURCE : A, 0, MPI_COMM_WORLD,
             MPI_STATUS_IGNORE);
    return value;
}

static void meet(const char *call, MPI_Comm pair) {
    if (strcmp(call, "allreduce") == 0) {
        CHECK_EQ(sum_over(pair, rank), B + C);
        return;
    }
    MPI_Comm made;
    if (strcmp(call, "create_group") == 0) {
        MPI_Group group = group_of(2, (int[]){B, C});
        MPI_Comm_create_group(MPI_COMM_WORLD, group, 1, &made);
        MPI_Group_free(&group);
        CHECK_EQ(sum_over(made, rank), B + C);
    } else {
        MPI_Intercomm_create(MPI_COMM_SELF, 0, MPI_COMM_WORLD, B + C - rank, 1, &made);
        CHECK_EQ(sum_over(made, rank), B + C - rank);
    }
    MPI_Comm_free(&made);
}

int main(int argc, char **argv) {
    start();
    CHECK(argc == 3 && size == 4);
    MPI_Comm pair = split_world(rank == B || rank == C, rank);
    EACH_CYCLE(cycle) {
        window_open();
        if (rank == A || rank == D) {
            window_await_drain();
            CHECK_EQ(sum_over(pair, rank), A + D);
            if (rank == A) MPI_Send(&cycle, 1, MPI_INT, B, 0, MPI_COMM_WORLD);
        } else {
            if (rank == B) CHECK_EQ(await_message(argv[1]), cycle);
            meet(argv[2], pair);
        }
        window_close();
    }
    return finish();
}
