/* Two-leader ring election. The best even id becomes president, and the best odd one vice-president. */
#include "workload.h"

enum { EVEN, ODD, BOTH };
enum { FEWEST_RANKS = 6, MOST_RANKS = 20, LOWEST_VALUE = 11, HIGHEST_VALUE = 99, NOBODY = 1000 };

/* Indexed by parity. */
typedef struct {
    int id[2], rank[2];
} Ballot;

static const Ballot BLANK = {{NOBODY + EVEN, NOBODY + ODD}, {0, 0}};

/* The digits 1, the rank and the value. */
static int draw_id(Random *random) {
    int value = LOWEST_VALUE + draw_below(random, HIGHEST_VALUE - LOWEST_VALUE + 1);
    return ((rank < 10 ? 10 : 100) + rank) * 100 + value;
}

static void vote(Ballot *ballot, int id, int voter) {
    if (id % 100 < ballot->id[id % 2] % 100) return;
    ballot->id[id % 2] = id;
    ballot->rank[id % 2] = voter;
}

/* Takes the slots of one parity, or both, once round the ring. Only rank 0's ballot ends up complete. */
static void circulate(Ballot *ballot, int parity, int id) {
    int predecessor = (rank + size - 1) % size;
    if (rank != 0) MPI_Recv(ballot, 4, MPI_INT, predecessor, parity, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (parity == BOTH || parity == id % 2) vote(ballot, id, rank);
    MPI_Send(ballot, 4, MPI_INT, (rank + 1) % size, parity, MPI_COMM_WORLD);
    if (rank != 0) return;
    pause_a_while();
    MPI_Recv(ballot, 4, MPI_INT, predecessor, parity, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void check(const Ballot *ballot, int id) {
    int ids[MOST_RANKS];
    MPI_Gather(&id, 1, MPI_INT, ids, 1, MPI_INT, 0, MPI_COMM_WORLD);
    if (rank != 0) return;
    Ballot expected = BLANK;
    for (int voter = 0; voter < size; voter++) vote(&expected, ids[voter], voter);
    verify(memcmp(ballot, &expected, sizeof expected) == 0, "the best id of each parity won");
}

static void announce(int64_t round, const Ballot *ballot, int parity) {
    const char *office = parity == EVEN ? "president" : "vice-president";
    int id = ballot->id[parity];
    printf("round %" PRId64 ": ", round);
    if (id == NOBODY + parity) printf("no %s, as nobody drew an %s value\n", office, parity == EVEN ? "even" : "odd");
    else printf("the %s is rank %d, with id %d and value %d\n", office, ballot->rank[parity], id, id % 100);
}

int main(int argc, char **argv) {
    start(argc, argv, "two_leaders [--separate]", 1);
    bool separate = take_flag("--separate");
    end_arguments();
    require(size >= FEWEST_RANKS && size <= MOST_RANKS, "this election is for 6 to 20 ranks");

    Random random = random_stream(rank, 0);
    for (int64_t round = 0; round < rounds; round++) {
        int id = draw_id(&random);
        Ballot ballot = BLANK;
        circulate(&ballot, separate ? EVEN : BOTH, id);
        if (separate) circulate(&ballot, ODD, id);
        check(&ballot, id);
        for (int parity = EVEN; rank == 0 && parity <= ODD; parity++) announce(round, &ballot, parity);
    }
    MPI_Finalize();
    return 0;
}
