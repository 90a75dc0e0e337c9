/* Times two threads of one rank that call MPI at once, when the file "go" exists. Each line is a name, and the
 * nanoseconds of one turn of the loop. */
#include <pthread.h>

#include "check.h"

#ifdef MPICH
#define IS_MPICH 1
#else
#define IS_MPICH 0
#endif

enum { TURNS = 50000 };

static MPI_Comm own[2];

static void to_itself(MPI_Comm comm) {
    for (long turn = 0, heard; turn < TURNS; turn++) {
        MPI_Request request;
        MPI_Irecv(&heard, 1, MPI_LONG, 0, 0, comm, &request);
        MPI_Send(&turn, 1, MPI_LONG, 0, 0, comm);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_EQ(heard, turn);
    }
}

static void both_busy(int thread) { to_itself(own[thread]); }

static void one_listens(int thread) {
    if (thread == 1) {
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, own[1], MPI_STATUS_IGNORE);
    } else {
        to_itself(own[0]);
        MPI_Send(NULL, 0, MPI_INT, 0, 0, own[1]);
    }
}

static void ping_pong(int thread) {
    for (int turn = 0; turn < 2 * TURNS; turn++) {
        if (turn % 2 == thread) MPI_Send(NULL, 0, MPI_INT, 0, 0, own[1 - thread]);
        else MPI_Recv(NULL, 0, MPI_INT, 0, 0, own[thread], MPI_STATUS_IGNORE);
    }
}

static void (*work)(int thread);

static void *as_second(void *unused) {
    work(1);
    return unused;
}

static void measure(const char *name, void (*loop)(int thread)) {
    pthread_t second;
    double began = MPI_Wtime();
    work = loop;
    CHECK_EQ(pthread_create(&second, NULL, as_second, NULL), 0);
    work(0);
    pthread_join(second, NULL);
    printf("%s\t%f\n", name, 1e9 * (MPI_Wtime() - began) / TURNS);
}

int main(void) {
    start_threaded(MPI_THREAD_MULTIPLE);
    for (int thread = 0; thread < 2; thread++) MPI_Comm_dup(MPI_COMM_SELF, &own[thread]);
    while (access("go", F_OK) != 0) usleep(1000);
    measure("Each makes an Irecv, a Send and a Wait", both_busy);
    /* MPICH 4.0 by itself can sleep through a message from another thread. */
    if (!IS_MPICH) {
        measure("One does so, and the other waits in Recv", one_listens);
        measure("Ping-pong between them", ping_pong);
    }
    return finish();
}
