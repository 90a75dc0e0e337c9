/* Threads make and free communicators, reduce and exchange messages at their own pace. One more is blocked in a
 * receive throughout. All of them start anew in each cycle. */
#include <pthread.h>

#include "communicator.h"

enum { WORKERS = 3 };
static pthread_barrier_t all_busy;

static void *work(void *argument) {
    MPI_Comm comm = *(MPI_Comm *)argument;
    int is_main, step = 0, heard;
    MPI_Is_thread_main(&is_main);
    CHECK(!is_main);
    do {
        MPI_Comm copy = duplicate(comm);
        MPI_Sendrecv(&step, 1, MPI_INT, right, 0, &heard, 1, MPI_INT, left, 0, copy, MPI_STATUS_IGNORE);
        CHECK_EQ(heard, step);
        CHECK_EQ(sum_over(copy, step), step * size);
        MPI_Comm_free(&copy);
        if (step++ == 0) pthread_barrier_wait(&all_busy);
    } while (sum_over(comm, window_done()) < size);
    return NULL;
}

static void *listen(void *heard) {
    MPI_Recv(heard, 1, MPI_INT, left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return NULL;
}

int main(void) {
    start_threaded(MPI_THREAD_MULTIPLE);
    MPI_Comm comms[WORKERS];
    for (int i = 0; i < WORKERS; i++) comms[i] = duplicate(MPI_COMM_WORLD);
    pthread_barrier_init(&all_busy, NULL, WORKERS + 1);
    EACH_CYCLE(cycle) {
        pthread_t workers[WORKERS], listener;
        int heard = -1;
        pthread_create(&listener, NULL, listen, &heard);
        for (int i = 0; i < WORKERS; i++) pthread_create(&workers[i], NULL, work, &comms[i]);
        pthread_barrier_wait(&all_busy);
        window_open();
        for (int i = 0; i < WORKERS; i++) pthread_join(workers[i], NULL);
        window_close();
        MPI_Send(&cycle, 1, MPI_INT, right, 0, MPI_COMM_WORLD);
        pthread_join(listener, NULL);
        CHECK_EQ(heard, cycle);
    }
    return finish();
}
