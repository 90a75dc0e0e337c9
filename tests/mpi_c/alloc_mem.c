/* Memory from MPI_Alloc_mem is the program's: it keeps its address and contents, and a receive into it is pending. */
#include "payload.h"

int main(void) {
    start();
    const int counts[2] = {5, LARGE};
    EACH_CYCLE(cycle) {
        int *blocks[2], *inbox;
        MPI_Request request;
        for (int block = 0; block < 2; block++) {
            MPI_Alloc_mem(counts[block] * sizeof(int), MPI_INFO_NULL, &blocks[block]);
            for (int i = 0; i < counts[block]; i++) blocks[block][i] = element(rank, cycle, i);
        }
        MPI_Alloc_mem(LARGE * sizeof(int), MPI_INFO_NULL, &inbox);
        MPI_Irecv(inbox, LARGE, MPI_INT, left, 0, MPI_COMM_WORLD, &request);
        window();
        MPI_Send(blocks[1], LARGE, MPI_INT, right, 0, MPI_COMM_WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_PAYLOAD(inbox, left, cycle, LARGE);
        for (int block = 0; block < 2; block++) {
            CHECK_PAYLOAD(blocks[block], rank, cycle, counts[block]);
            CHECK_EQ(MPI_Free_mem(blocks[block]), MPI_SUCCESS);
        }
        MPI_Free_mem(inbox);
    }
    return finish();
}
