/* A message in flight is received into a larger buffer, whose tail stays as it was. The second one ends in the
 * middle of an element of the receiver's type. */
#include "payload.h"

int main(void) {
    start();
    MPI_Datatype triple;
    MPI_Type_vector(3, 1, 2, MPI_INT, &triple);
    MPI_Type_commit(&triple);
    EACH_CYCLE(cycle) {
        Flight flights[2] = {take_off(MPI_COMM_WORLD, 1, cycle, 5), take_off(MPI_COMM_WORLD, 2, cycle, 4)};
        window();
        MPI_Status status;
        int *data = blank(64), *strided = blank(10), elements;
        MPI_Recv(data, 64, MPI_INT, left, 1, MPI_COMM_WORLD, &status);
        CHECK_STATUS(status, left, 1, 5);
        for (int i = 0; i < 64; i++) CHECK_EQ(data[i], i < 5 ? element(left, cycle, i) : UNTOUCHED);

        MPI_Recv(strided, 2, triple, left, 2, MPI_COMM_WORLD, &status);
        MPI_Get_elements(&status, triple, &elements);
        CHECK_EQ(elements, 4);
        CHECK_EQ(count_of(&status, triple), MPI_UNDEFINED);
        const int origin[10] = {0, -1, 1, -1, 2, 3, -1, -1, -1, -1};
        for (int i = 0; i < 10; i++) CHECK_EQ(strided[i], origin[i] < 0 ? UNTOUCHED : element(left, cycle, origin[i]));
        for (int i = 0; i < 2; i++) land(&flights[i]);
        free(data);
        free(strided);
    }
    return finish();
}
