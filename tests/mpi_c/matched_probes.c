/* Messages that were matched before the checkpoint are received after it, and drained ones are matched after it. */
#include "payload.h"

int main(void) {
    start();
    const int counts[4] = {2, LARGE / 4, 5, LARGE / 8};
    EACH_CYCLE(cycle) {
        Flight flights[4];
        MPI_Message messages[4], nobody;
        MPI_Status status;
        for (int i = 0; i < 4; i++) {
            flights[i] = take_off(MPI_COMM_WORLD, i, cycle + i, counts[i]);
            if (i < 2) MPI_Mprobe(left, i, MPI_COMM_WORLD, &messages[i], MPI_STATUS_IGNORE);
        }
        MPI_Mprobe(MPI_PROC_NULL, 0, MPI_COMM_WORLD, &nobody, MPI_STATUS_IGNORE);
        window();
        MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &messages[2], &status);
        CHECK_STATUS(status, left, 2, counts[2]);
        for (int found = 0; !found;) MPI_Improbe(left, MPI_ANY_TAG, MPI_COMM_WORLD, &found, &messages[3], &status);
        CHECK_STATUS(status, left, 3, counts[3]);
        CHECK(!has_message(MPI_COMM_WORLD));
        window();
        for (int i = 3; i >= 0; i--) {
            int *data = blank(counts[i]);
            MPI_Request request;
            if (i == 0 || i == 3) {
                MPI_Mrecv(data, counts[i], MPI_INT, &messages[i], &status);
            } else {
                MPI_Imrecv(data, counts[i], MPI_INT, &messages[i], &request);
                MPI_Wait(&request, &status);
            }
            CHECK(messages[i] == MPI_MESSAGE_NULL);
            CHECK_STATUS(status, left, i, counts[i]);
            CHECK_PAYLOAD(data, left, cycle + i, counts[i]);
            free(data);
        }
        for (int i = 0; i < 4; i++) land(&flights[i]);
        CHECK(nobody == MPI_MESSAGE_NO_PROC);
        MPI_Mrecv(NULL, 0, MPI_INT, &nobody, &status);
        CHECK_EQ(status.MPI_SOURCE, MPI_PROC_NULL);
    }
    return finish();
}
