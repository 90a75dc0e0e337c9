/* Prefix sums of an array that is spread over the ranks, by point-to-point messages over a binary tree. */
#include "workload.h"

enum { UP, DOWN };
#define LARGEST_ELEMENT 50.0

/* Where a rank's share of `count` elements begins. */
static int64_t first_index(int64_t count, int of_rank) {
    return count / size * of_rank + (of_rank < count % size ? of_rank : count % size);
}

/* The sum of all elements up to this rank's last, from the sum of its own. */
static double sum_up_to_here(double sum) {
    double right_sums[32];
    int level = 0;
    for (; 1 << level < size && !(rank >> level & 1); level++) {
        int right = rank + (1 << level);
        right_sums[level] = 0;
        if (right < size) MPI_Recv(&right_sums[level], 1, MPI_DOUBLE, right, UP, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        sum += right_sums[level];
    }
    if (rank == 0) {
        pause_a_while();
    } else {
        MPI_Send(&sum, 1, MPI_DOUBLE, rank - (1 << level), UP, MPI_COMM_WORLD);
        MPI_Recv(&sum, 1, MPI_DOUBLE, rank - (1 << level), DOWN, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    /* On each level a rank is its own left child. */
    while (level-- > 0) {
        int right = rank + (1 << level);
        if (right < size) MPI_Send(&sum, 1, MPI_DOUBLE, right, DOWN, MPI_COMM_WORLD);
        sum -= right_sums[level];
    }
    return sum;
}

static void overwrite_with_prefix_sums(double *elements, int64_t length) {
    double sum = 0;
    for (int64_t at = 0; at < length; at++) elements[at] = sum += elements[at];
    double before = sum_up_to_here(sum) - sum;
    for (int64_t at = 0; at < length; at++) elements[at] += before;
}

/* `random` draws the original elements again. */
static void check(const double *sums, int64_t length, Random random, double tolerance) {
    Random again = random;
    double own = 0, scanned, running = 0;
    for (int64_t at = 0; at < length; at++) own += LARGEST_ELEMENT * draw_fraction(&random);
    MPI_Scan(&own, &scanned, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    for (int64_t at = 0; at < length; at++) {
        running += LARGEST_ELEMENT * draw_fraction(&again);
        double error = sums[at] - (scanned - own + running);
        verify(error <= tolerance && -error <= tolerance, "the sums agree with MPI_Scan");
    }
}

int main(int argc, char **argv) {
    start(argc, argv, "prefix [N [INDEX]]", 1);
    int64_t count = take_positional(90000000), index = take_positional(5);
    end_arguments();
    require(index < count, "INDEX must be less than N");

    int64_t first = first_index(count, rank), length = first_index(count, rank + 1) - first;
    double *elements = calloc(length + 1, sizeof *elements), seconds = 0;
    verify(elements != NULL, "this rank's share of N fits in memory");
    for (int64_t round = 0; round < rounds; round++) {
        Random original = random_stream(round, first), random = original;
        for (int64_t at = 0; at < length; at++) elements[at] = LARGEST_ELEMENT * draw_fraction(&random);
        seconds -= MPI_Wtime();
        overwrite_with_prefix_sums(elements, length);
        seconds += MPI_Wtime();
        check(elements, length, original, 1e-12 * LARGEST_ELEMENT * count);

        double own = index >= first && index < first + length ? elements[index - first] : 0, wanted;
        MPI_Reduce(&own, &wanted, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
        if (rank == 0) printf("round %" PRId64 ": sum number %" PRId64 " is %.6f\n", round, index, wanted);
    }
    if (rank == 0) printf("time taken: %.6f s\n", seconds);
    free(elements);
    MPI_Finalize();
    return 0;
}
