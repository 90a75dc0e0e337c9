/* Buffered sends are pending, their sources overwritten. The buffer stays attached, and comes back on detaching. */
#include "payload.h"

enum { MESSAGES = 3, COUNT = 50000 };

int main(void) {
    start();
    EACH_CYCLE(cycle) {
        int space = (MESSAGES + 1) * (COUNT * sizeof(int) + MPI_BSEND_OVERHEAD), detached_space;
        void *buffer = malloc(space), *detached;
        MPI_Buffer_attach(buffer, space);
        for (int i = 0; i <= MESSAGES; i++) {
            if (i == MESSAGES) window();
            int *data = payload(cycle + i, COUNT);
            MPI_Bsend(data, COUNT, MPI_INT, right, 0, MPI_COMM_WORLD);
            memset(data, 0, COUNT * sizeof *data);
            free(data);
        }
        for (int i = 0; i <= MESSAGES; i++) CHECK_RECEIVE(MPI_COMM_WORLD, 0, cycle + i, COUNT);
        MPI_Buffer_detach(&detached, &detached_space);
        CHECK(detached == buffer && detached_space == space);
        free(buffer);
    }
    return finish();
}
