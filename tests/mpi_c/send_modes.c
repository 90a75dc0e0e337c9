/* A small and a large message are pending in each send mode. A synchronous send stays incomplete until it is
 * received, drained or not. */
#include "payload.h"

enum { STANDARD, SYNCHRONOUS, BUFFERED, READY, MODES };

int main(void) {
    start();
    const int counts[2] = {3, LARGE / 8};
    int space = 2 * (LARGE + MPI_BSEND_OVERHEAD);
    MPI_Buffer_attach(malloc(space), space);
    __typeof__(MPI_Isend) *const begin[MODES] = {MPI_Isend, MPI_Issend, MPI_Ibsend, MPI_Irsend};
    __typeof__(MPI_Send) *const send[MODES] = {MPI_Send, MPI_Ssend, MPI_Bsend, MPI_Rsend};
    EACH_CYCLE(cycle) {
        int *sent[2], *ready[2], *late[MODES];
        MPI_Request sends[2][MODES], readies[2], lates[MODES];
        for (int i = 0; i < 2; i++) {
            ready[i] = blank(counts[i]);
            MPI_Irecv(ready[i], counts[i], MPI_INT, left, READY, MPI_COMM_WORLD, &readies[i]);
        }
        for (int mode = 0; mode < MODES; mode++) {
            late[mode] = blank(counts[0]);
            MPI_Irecv(late[mode], counts[0], MPI_INT, left, MODES + mode, MPI_COMM_WORLD, &lates[mode]);
        }
        MPI_Barrier(MPI_COMM_WORLD);
        for (int i = 0; i < 2; i++) {
            sent[i] = payload(cycle, counts[i]);
            for (int mode = 0; mode < MODES; mode++) {
                begin[mode](sent[i], counts[i], MPI_INT, right, mode, MPI_COMM_WORLD, &sends[i][mode]);
            }
        }
        window();
        for (int i = 0; i < 2; i++) CHECK(!is_complete(sends[i][SYNCHRONOUS]));
        MPI_Barrier(MPI_COMM_WORLD);
        for (int i = 0; i < 2; i++) {
            for (int mode = 0; mode < READY; mode++) CHECK_RECEIVE(MPI_COMM_WORLD, mode, cycle, counts[i]);
            MPI_Wait(&readies[i], MPI_STATUS_IGNORE);
            CHECK_PAYLOAD(ready[i], left, cycle, counts[i]);
            MPI_Waitall(MODES, sends[i], MPI_STATUSES_IGNORE);
        }
        for (int mode = 0; mode < MODES; mode++) {
            send[mode](sent[0], counts[0], MPI_INT, right, MODES + mode, MPI_COMM_WORLD);
            MPI_Wait(&lates[mode], MPI_STATUS_IGNORE);
            CHECK_PAYLOAD(late[mode], left, cycle, counts[0]);
            free(late[mode]);
        }
        for (int i = 0; i < 2; i++) {
            free(sent[i]);
            free(ready[i]);
        }
    }
    return finish();
}
