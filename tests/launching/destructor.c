/* The drain completes a freed receive, which holds the last reference to an error handler. The handler's destructor
 * needs a lock that the program holds over the checkpoint. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>

#include "check.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_t main_thread;

static void handle(MPI_Comm comm, int code, void *state) {}

static void destroy(void *count) {
    pthread_mutex_lock(&lock);
    CHECK(pthread_equal(pthread_self(), main_thread));
    ++*(int *)count;
    pthread_mutex_unlock(&lock);
}

int main(void) {
    /* MPICH 5's. Stillpoint has it with any version. */
    int (*create)(void *, void *, void *, MPI_Errhandler *) = dlsym(RTLD_DEFAULT, "MPIX_Comm_create_errhandler_x");
    int destroyed = 0, received;
    main_thread = pthread_self();
    start();
    EACH_CYCLE(cycle) {
        MPI_Comm comm;
        MPI_Errhandler handler;
        MPI_Request request;
        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
        if (create) {
            create(handle, destroy, &destroyed, &handler);
            MPI_Comm_set_errhandler(comm, handler);
            MPI_Errhandler_free(&handler);
        }
        MPI_Irecv(&received, 1, MPI_INT, left, 0, comm, &request);
        MPI_Request_free(&request);
        MPI_Barrier(comm);
        MPI_Send(&cycle, 1, MPI_INT, right, 0, comm);
        MPI_Comm_free(&comm);

        pthread_mutex_lock(&lock);
        window();
        pthread_mutex_unlock(&lock);
        MPI_Barrier(MPI_COMM_WORLD);
        if (create && getenv("WINDOW_DIR")) CHECK_EQ(destroyed, cycle + 1);
    }
    return finish();
}
