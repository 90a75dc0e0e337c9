/* Many drained messages, from every rank and of every size from 0, match by source and tag in MPI's order. */
#include "payload.h"

enum { MESSAGES = 60, TAGS = 3 };

static int length_of(int message) { return message * message * 5; }

int main(void) {
    start();
    EACH_CYCLE(cycle) {
        int *sent[MESSAGES], *data = blank(length_of(MESSAGES)), next[size];
        MPI_Request requests[MESSAGES * size];
        MPI_Status status;
        for (int i = 0; i < MESSAGES; i++) {
            sent[i] = payload(i, length_of(i));
            for (int peer = 0; peer < size; peer++) {
                MPI_Isend(sent[i], length_of(i), MPI_INT, peer, i % TAGS, MPI_COMM_WORLD, &requests[i * size + peer]);
            }
        }
        window();
        /* Those with the last tag overtake the others. */
        for (int peer = 0; peer < size; peer++) {
            next[peer] = 0;
            for (int i = TAGS - 1; i < MESSAGES; i += TAGS) {
                MPI_Recv(data, length_of(MESSAGES), MPI_INT, peer, TAGS - 1, MPI_COMM_WORLD, &status);
                CHECK_STATUS(status, peer, TAGS - 1, length_of(i));
                CHECK_PAYLOAD(data, peer, i, length_of(i));
            }
        }
        for (int count = 0; count < size * (MESSAGES - MESSAGES / TAGS); count++) {
            MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
            int peer = status.MPI_SOURCE, i = next[peer];
            CHECK_STATUS(status, peer, i % TAGS, length_of(i));
            MPI_Recv(data, length_of(i), MPI_INT, peer, MPI_ANY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            CHECK_PAYLOAD(data, peer, i, length_of(i));
            next[peer] += i % TAGS == TAGS - 2 ? 2 : 1;
        }
        MPI_Waitall(MESSAGES * size, requests, MPI_STATUSES_IGNORE);
        CHECK(!has_message(MPI_COMM_WORLD));
        MPI_Barrier(MPI_COMM_WORLD);
        for (int i = 0; i < MESSAGES; i++) free(sent[i]);
        free(data);
    }
    return finish();
}
