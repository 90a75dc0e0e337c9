/* A message in flight is received into a vector type, whose gaps stay as they were. */
#include "payload.h"

int main(void) {
    start();
    EACH_CYCLE(cycle) {
        Flight flight = take_off(MPI_COMM_WORLD, 1, cycle, 8);
        window();
        MPI_Datatype pairs;
        MPI_Status status;
        int *data = blank(20);
        MPI_Type_vector(4, 2, 5, MPI_INT, &pairs);
        MPI_Type_commit(&pairs);
        MPI_Recv(data, 1, pairs, left, 1, MPI_COMM_WORLD, &status);
        CHECK_EQ(count_of(&status, pairs), 1);
        for (int i = 0; i < 20; i++) CHECK_EQ(data[i], i % 5 < 2 ? element(left, cycle, i / 5 * 2 + i % 5) : UNTOUCHED);
        MPI_Type_free(&pairs);
        land(&flight);
        free(data);
    }
    return finish();
}
