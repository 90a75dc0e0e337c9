/* Receives that are posted, and whose messages are sent only after the checkpoint, match in the order of posting.
 * Their datatype is freed meanwhile. */
#include "payload.h"

enum { RECEIVES = 6 };

int main(void) {
    start();
    EACH_CYCLE(cycle) {
        int data[RECEIVES][4];
        MPI_Request requests[RECEIVES];
        MPI_Status statuses[RECEIVES];
        MPI_Datatype quad;
        MPI_Type_contiguous(4, MPI_INT, &quad);
        MPI_Type_commit(&quad);
        for (int i = 0; i < RECEIVES; i++) {
            MPI_Irecv(data[i], 1, quad, i % 2 ? MPI_ANY_SOURCE : left, i % 3 ? 9 : MPI_ANY_TAG, MPI_COMM_WORLD, &requests[i]);
        }
        MPI_Type_free(&quad);
        window();
        for (int i = 0; i < RECEIVES; i++) CHECK(!is_complete(requests[i]));
        MPI_Barrier(MPI_COMM_WORLD);
        for (int i = 0; i < RECEIVES; i++) {
            int *sent = payload(cycle + i, 4);
            MPI_Send(sent, 4, MPI_INT, right, 9, MPI_COMM_WORLD);
            free(sent);
        }
        /* Backwards, so that the next cycle gets its handles in another order than it posts. */
        for (int i = RECEIVES - 1; i >= 0; i--) {
            MPI_Wait(&requests[i], &statuses[i]);
            CHECK_STATUS(statuses[i], left, 9, 4);
            CHECK_PAYLOAD(data[i], left, cycle + i, 4);
        }
    }
    return finish();
}
