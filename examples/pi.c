/* Estimates pi from random points, for about three seconds. It knows nothing of checkpoints. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { ROUNDS = 12, POINTS = 1000000 };

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    srand48(rank);

    long inside = 0, total;
    for (int round = 1; round <= ROUNDS; round++) {
        for (int point = 0; point < POINTS; point++) {
            double x = drand48(), y = drand48();
            inside += x * x + y * y < 1;
        }
        MPI_Allreduce(&inside, &total, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
        if (rank == 0) {
            printf("round %2d of %d: pi is about %.6f\n", round, ROUNDS, 4.0 * total / size / round / POINTS);
            fflush(stdout);
        }
        usleep(200000); /* slow enough to watch */
    }
    MPI_Finalize();
    return 0;
}
