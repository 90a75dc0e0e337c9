/* Not a program: a library that stands in for libmpi in the engine, and disturbs broadcasts of 8 bytes, which is
 * how a gid travels. Files in the working directory switch it, and it leaves a folder to show that it did. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <sys/stat.h>
#include <unistd.h>

int PMPI_Bcast(void *buffer, int count, MPI_Datatype type, int root, MPI_Comm comm) {
    __typeof__(PMPI_Bcast) *broadcast = dlsym(RTLD_NEXT, "PMPI_Bcast");
    int type_size, rank;
    PMPI_Type_size(type, &type_size);
    PMPI_Comm_rank(comm, &rank);
    int is_gid = count * type_size == 8;
    if (is_gid && access("fail-gid", F_OK) == 0) return MPI_ERR_OTHER;
    int result = broadcast(buffer, count, type, root, comm);
    if (is_gid && rank != root && access("delay-gid", F_OK) == 0) {
        usleep(2000);
        mkdir("gid-was-delayed", 0700);
    }
    return result;
}

int MPI_Bcast(void *buffer, int count, MPI_Datatype type, int root, MPI_Comm comm) {
    return PMPI_Bcast(buffer, count, type, root, comm);
}
