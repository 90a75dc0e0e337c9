/* Ring election. In each round the leader either greets the ring or calls an election, which the highest token wins. */
#include "workload.h"

enum { HELLO, ELECTION, RESULT };
enum { LARGEST_TOKEN = 1000 };
#define THRESHOLD 0.5

typedef struct {
    int rank, token;
} Candidate;

static Random random_numbers;
static int successor, predecessor;
static int64_t round_number;
static FILE *output;

#define SAY(format, ...) fprintf(output, "round %" PRId64 " rank %d " format "\n", round_number, rank, ##__VA_ARGS__)

/* The token with which a rank stands, or -1 if it does not. */
static int draw_token(Random *random) {
    return draw_fraction(random) > THRESHOLD ? draw_below(random, LARGEST_TOKEN + 1) : -1;
}

static Candidate better(Candidate one, Candidate other) {
    return one.token > other.token || (one.token == other.token && one.rank > other.rank) ? one : other;
}

static void say_message(const char *verb, int tag, Candidate message) {
    if (tag == HELLO) SAY("%s HELLO", verb);
    else SAY("%s %s [%d, %d]", verb, tag == ELECTION ? "ELECTION" : "RESULT", message.rank, message.token);
}

static void pass_on(int tag, Candidate message) {
    say_message("sends", tag, message);
    MPI_Send(&message, tag == HELLO ? 1 : 2, MPI_INT, successor, tag, MPI_COMM_WORLD);
}

static int receive(int tag, Candidate *message) {
    MPI_Status status;
    MPI_Recv(message, 2, MPI_INT, predecessor, tag, MPI_COMM_WORLD, &status);
    say_message("receives", status.MPI_TAG, *message);
    return status.MPI_TAG;
}

static int lead(void) {
    Candidate own = {rank, draw_token(&random_numbers)}, winner = own;
    int tag = own.token < 0 ? HELLO : ELECTION;
    pass_on(tag, own);
    pause_a_while();
    MPI_Request request;
    MPI_Irecv(&winner, 2, MPI_INT, predecessor, tag, MPI_COMM_WORLD, &request);
    for (int returned = 0; !returned;) MPI_Test(&request, &returned, MPI_STATUS_IGNORE);
    say_message("receives", tag, winner);
    if (tag == HELLO) return rank;
    SAY("adopts leader %d", winner.rank);
    pass_on(RESULT, winner);
    receive(RESULT, &winner);
    return winner.rank;
}

static int follow(int leader) {
    Candidate message = {0, 0};
    if (receive(MPI_ANY_TAG, &message) == HELLO) {
        pass_on(HELLO, message);
        return leader;
    }
    Candidate own = {rank, draw_token(&random_numbers)};
    if (own.token < 0) SAY("does not stand");
    else SAY("stands with token %d", own.token);
    pass_on(ELECTION, better(own, message));
    receive(RESULT, &message);
    SAY("adopts leader %d", message.rank);
    pass_on(RESULT, message);
    return message.rank;
}

/* Plays a round without messages, from copies of all ranks' random numbers. */
static int predict(int leader, Random *all) {
    Candidate winner = {leader, draw_token(&all[leader])};
    if (winner.token < 0) return leader;
    for (int other = 0; other < size; other++)
        if (other != leader) winner = better(winner, (Candidate){other, draw_token(&all[other])});
    return winner.rank;
}

static FILE *open_output(const char *prefix) {
    if (!prefix) return stdout;
    char path[strlen(prefix) + 16];
    sprintf(path, "%s.%d", prefix, rank);
    FILE *file = fopen(path, "w");
    if (!file) {
        perror(path);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    return file;
}

int main(int argc, char **argv) {
    start(argc, argv, "ring_election [LEADER [ROUNDS]] [--output PREFIX]", 10);
    const char *prefix = take_text("--output");
    int64_t leader = take_positional(0);
    rounds = take_positional(rounds);
    end_arguments();
    require(size >= 2, "a ring needs at least 2 ranks");
    require(leader < size, "the leader must be one of the ranks");

    output = open_output(prefix);
    successor = (rank + 1) % size;
    predecessor = (rank + size - 1) % size;
    Random all[size];
    for (int other = 0; other < size; other++) all[other] = random_stream(other, 0);
    random_numbers = all[rank];
    for (round_number = 0; round_number < rounds; round_number++) {
        int expected = predict(leader, all);
        leader = rank == leader ? lead() : follow(leader);
        verify(leader == expected, "the rank with the best token leads");
        MPI_Barrier(MPI_COMM_WORLD);
    }
    if (rank == 0) printf("the leader after %" PRId64 " rounds is rank %" PRId64 "\n", rounds, leader);
    verify(fflush(output) == 0, "the output was written");
    MPI_Finalize();
    return 0;
}
