/* Threads duplicate their own communicators at once, so each one's progress advances the others' duplications. */
#include <pthread.h>

#include "communicator.h"

enum { THREADS = 3 };

/* Open MPI itself can hang with more than one. */
#ifdef OPEN_MPI
enum { COPIES = 1 };
#else
enum { COPIES = 4 };
#endif

static void *make_copies(void *parent) {
    MPI_Comm copies[COPIES];
    MPI_Request requests[COPIES];
    for (int i = 0; i < COPIES; i++) MPI_Comm_idup(*(MPI_Comm *)parent, &copies[i], &requests[i]);
    MPI_Waitall(COPIES, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < COPIES; i++) CHECK_EQ(sum_over(copies[i], i), i * size);
    for (int i = 1; i < COPIES; i++) MPI_Comm_free(&copies[i]);
    MPI_Comm_free(parent);
    *(MPI_Comm *)parent = copies[0];
    return NULL;
}

int main(void) {
    start_threaded(MPI_THREAD_MULTIPLE);
    MPI_Comm parents[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) parents[i] = duplicate(MPI_COMM_WORLD);
    EACH_CYCLE(cycle) {
        for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, make_copies, &parents[i]);
        for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
        window();
    }
    return finish();
}
