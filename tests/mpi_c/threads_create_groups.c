/* Several threads call MPI_Comm_create_group without a break, so that nearly always one of them is inside it. */
#include <pthread.h>

#include "communicator.h"

enum { THREADS = 3 };

static MPI_Group world;

static void *create_until_done(void *tag) {
    for (int done = 0; done < size;) {
        MPI_Comm comm;
        MPI_Comm_create_group(MPI_COMM_WORLD, world, *(int *)tag, &comm);
        CHECK_EQ(sum_over(comm, *(int *)tag), size * *(int *)tag);
        done = sum_over(comm, window_done());
        MPI_Comm_free(&comm);
    }
    return NULL;
}

int main(void) {
    start_threaded(MPI_THREAD_MULTIPLE);
    pthread_t threads[THREADS];
    int tags[THREADS] = {1, 2, 3};
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    EACH_CYCLE(cycle) {
        window_open();
        for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, create_until_done, &tags[i]);
        for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
        window_close();
    }
    return finish();
}
