/* Message contents that depend on the sender, the cycle and the position, so that any mix-up shows. */
#pragma once
#include "check.h"

/* 4 MiB of ints: far past the size that any MPI sends eagerly. */
enum { LARGE = 1 << 20, UNTOUCHED = -1 };

static inline int element(int sender, int seed, int index) { return (sender * 1000 + seed) * 10007 + index; }

static inline int *payload(int seed, int count) {
    int *data = malloc(count * sizeof *data);
    for (int i = 0; i < count; i++) data[i] = element(rank, seed, i);
    return data;
}

static inline int *blank(int count) {
    int *data = malloc(count * sizeof *data);
    for (int i = 0; i < count; i++) data[i] = UNTOUCHED;
    return data;
}

#define CHECK_PAYLOAD(data, sender, seed, count)                                                   \
    for (int index = 0; index < (count); index++) CHECK_EQ((data)[index], element(sender, seed, index))

#define CHECK_STATUS(status, source, tag, ints)                                                    \
    do {                                                                                           \
        CHECK_EQ((status).MPI_SOURCE, source);                                                     \
        CHECK_EQ((status).MPI_TAG, tag);                                                           \
        CHECK_EQ(count_of(&(status), MPI_INT), ints);                                              \
    } while (0)

typedef struct {
    int *data;
    MPI_Request request;
} Flight;

/* Every rank sends to the right, and returns once the message from the left is there and not received. */
static inline Flight take_off(MPI_Comm comm, int tag, int seed, int count) {
    Flight flight = {.data = payload(seed, count)};
    MPI_Isend(flight.data, count, MPI_INT, right, tag, comm, &flight.request);
    MPI_Probe(left, tag, comm, MPI_STATUS_IGNORE);
    return flight;
}

static inline void land(Flight *flight) {
    MPI_Wait(&flight->request, MPI_STATUS_IGNORE);
    free(flight->data);
}

/* Receives and checks what take_off() sent. */
#define CHECK_RECEIVE(comm, tag, seed, count)                                                      \
    do {                                                                                           \
        int *received = blank(count);                                                              \
        MPI_Status received_status;                                                                \
        MPI_Recv(received, count, MPI_INT, left, tag, comm, &received_status);                     \
        CHECK_STATUS(received_status, left, tag, count);                                           \
        CHECK_PAYLOAD(received, left, seed, count);                                                \
        free(received);                                                                            \
    } while (0)

static inline int is_complete(MPI_Request request) {
    int flag;
    MPI_Request_get_status(request, &flag, MPI_STATUS_IGNORE);
    return flag;
}

static inline int has_message(MPI_Comm comm) {
    int flag;
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &flag, MPI_STATUS_IGNORE);
    return flag;
}
