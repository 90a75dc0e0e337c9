/* What the four programs share: the command line, and random numbers that match those of examples/rust. */
#ifndef WORKLOAD_H
#define WORKLOAD_H

#include <errno.h>
#include <inttypes.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define LARGEST_NUMBER 1000000000000

static int rank, size;
static int64_t seed = 1, rounds, pause_ms;

static const char *usage;
static char **arguments;

static inline void require(bool condition, const char *problem) {
    if (condition) return;
    if (rank == 0) fprintf(stderr, "%s\nusage: %s [--seed N] [--rounds N] [--pause MILLISECONDS]\n", problem, usage);
    MPI_Finalize();
    exit(2);
}

static inline void verify(bool condition, const char *claim) {
    if (condition) return;
    fprintf(stderr, "rank %d: wrong result: it is not true that %s\n", rank, claim);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static inline int64_t parse_number(const char *text) {
    bool is_digits = *text && text[strspn(text, "0123456789")] == '\0';
    long long number = strtoll(text, NULL, 10);
    require(is_digits && number <= LARGEST_NUMBER, "expected a whole number from 0 to 10^12");
    return number;
}

static inline char *take_argument(char **place) {
    char *taken = *place;
    for (; *place; place++) place[0] = place[1];
    return taken;
}

static inline char **find_argument(const char *name) {
    char **place = arguments;
    while (*place && strcmp(*place, name) != 0) place++;
    return place;
}

static inline bool take_flag(const char *name) { return take_argument(find_argument(name)) != NULL; }

static inline const char *take_text(const char *name) {
    char **place = find_argument(name);
    if (!take_argument(place)) return NULL;
    require(*place != NULL, "an option lacks its value");
    return take_argument(place);
}

static inline int64_t take_number(const char *name, int64_t otherwise) {
    const char *text = take_text(name);
    return text ? parse_number(text) : otherwise;
}

/* Call once all options are taken. */
static inline int64_t take_positional(int64_t otherwise) {
    if (!*arguments) return otherwise;
    require(strncmp(*arguments, "--", 2) != 0, "unknown option");
    return parse_number(take_argument(arguments));
}

static inline void start(int argc, char **argv, const char *synopsis, int64_t default_rounds) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    static char line[BUFSIZ];
    setvbuf(stdout, line, _IOLBF, sizeof line);
    usage = synopsis;
    arguments = argv + 1;
    seed = take_number("--seed", seed);
    rounds = take_number("--rounds", default_rounds);
    pause_ms = take_number("--pause", 0);
}

static inline void end_arguments(void) {
    require(!*arguments, "unexpected argument");
    require(rounds > 0, "there must be at least one round");
}

static inline void pause_a_while(void) {
    struct timespec time = {pause_ms / 1000, pause_ms % 1000 * 1000000};
    while (pause_ms > 0 && nanosleep(&time, &time) != 0 && errno == EINTR) {}
}

/* SplitMix64. Its state is a counter, so a stream can be entered at any draw. */
typedef struct {
    uint64_t state;
} Random;

#define RANDOM_STEP 0x9e3779b97f4a7c15u

static inline uint64_t mix(uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebu;
    return bits ^ bits >> 31;
}

static inline Random random_stream(uint64_t stream, uint64_t skipped_draws) {
    return (Random){mix(mix(seed) + stream) + skipped_draws * RANDOM_STEP};
}

static inline uint64_t draw(Random *random) { return mix(random->state += RANDOM_STEP); }

static inline int draw_below(Random *random, int bound) { return draw(random) % bound; }

/* In [0, 1). */
static inline double draw_fraction(Random *random) { return (draw(random) >> 11) * 0x1p-53; }

#endif
