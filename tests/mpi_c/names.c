/* Predefined and given names of communicators and datatypes. */
#include "communicator.h"

#define CHECK_NAME(kind, object, wanted)                                                           \
    do {                                                                                           \
        char name[MPI_MAX_OBJECT_NAME];                                                            \
        int length;                                                                                \
        MPI_##kind##_get_name(object, name, &length);                                              \
        CHECK_STR(name, wanted);                                                                   \
        CHECK_EQ(length, strlen(wanted));                                                          \
    } while (0)

int main(void) {
    start();
    CHECK_NAME(Comm, MPI_COMM_WORLD, "MPI_COMM_WORLD");
    EACH_CYCLE(cycle) {
        char given[32];
        snprintf(given, sizeof given, "rank %d: cycle %d", rank, cycle);
        MPI_Comm named = duplicate(MPI_COMM_WORLD), unnamed = split_world(0, 0);
        MPI_Datatype type;
        MPI_Type_contiguous(2, MPI_INT, &type);
        MPI_Comm_set_name(named, given);
        MPI_Comm_set_name(MPI_COMM_WORLD, given + 1);
        MPI_Type_set_name(type, given + 2);
        MPI_Type_set_name(MPI_FLOAT, given + 3);
        window();
        CHECK_NAME(Comm, named, given);
        CHECK_NAME(Comm, MPI_COMM_WORLD, given + 1);
        CHECK_NAME(Type, type, given + 2);
        CHECK_NAME(Type, MPI_FLOAT, given + 3);
        CHECK_NAME(Comm, unnamed, "");
        CHECK_NAME(Comm, MPI_COMM_SELF, "MPI_COMM_SELF");
        CHECK_NAME(Type, MPI_DOUBLE, "MPI_DOUBLE");
        MPI_Type_free(&type);
        MPI_Comm_free(&named);
        MPI_Comm_free(&unnamed);
    }
    return finish();
}
