/* Imports an unsupported function, for `stillpoint check`, as a program or as a library. */
#include <mpi.h>
#include <stddef.h>

int main(int count, char **arguments) {
    MPI_Comm children;
    MPI_Init(NULL, NULL);
    if (count > 1) {
        MPI_Comm_spawn(arguments[1], MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &children, MPI_ERRCODES_IGNORE);
    }
    return MPI_Finalize();
}
