/* Packing goes on across a checkpoint. A packed message in flight is received with absolute addresses, and a typed
 * one as MPI_PACKED. */
#include "payload.h"

int main(void) {
    start();
    EACH_CYCLE(cycle) {
        static int count;
        static double weight;
        char packed[64], halfway[64], external[8];
        int position = 0, halfway_position = 0, numbers[3];
        MPI_Aint external_position = 0, addresses[2];
        MPI_Datatype scattered;
        MPI_Request request;
        MPI_Pack(&cycle, 1, MPI_INT, packed, sizeof packed, &position, MPI_COMM_WORLD);
        MPI_Pack(&(double){left + 0.25}, 1, MPI_DOUBLE, packed, sizeof packed, &position, MPI_COMM_WORLD);
        MPI_Isend(packed, position, MPI_PACKED, left, 0, MPI_COMM_WORLD, &request);
        MPI_Pack(&rank, 1, MPI_INT, halfway, sizeof halfway, &halfway_position, MPI_COMM_WORLD);
        MPI_Pack_external("external32", &(int){0x01020304}, 1, MPI_INT, external, sizeof external, &external_position);
        MPI_Get_address(&count, &addresses[0]);
        MPI_Get_address(&weight, &addresses[1]);
        MPI_Type_create_struct(2, (int[]){1, 1}, addresses, (MPI_Datatype[]){MPI_INT, MPI_DOUBLE}, &scattered);
        MPI_Type_commit(&scattered);
        Flight flight = take_off(MPI_COMM_WORLD, 1, cycle, 3);
        window();

        MPI_Recv(MPI_BOTTOM, 1, scattered, right, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK(count == cycle && weight == rank + 0.25);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Recv(packed, sizeof packed, MPI_PACKED, left, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Unpack(packed, sizeof packed, &(int){0}, numbers, 3, MPI_INT, MPI_COMM_WORLD);
        CHECK_PAYLOAD(numbers, left, cycle, 3);
        MPI_Pack(&size, 1, MPI_INT, halfway, sizeof halfway, &halfway_position, MPI_COMM_WORLD);
        MPI_Unpack(halfway, halfway_position, &(int){0}, numbers, 2, MPI_INT, MPI_COMM_WORLD);
        CHECK(numbers[0] == rank && numbers[1] == size);
        CHECK(external_position == 4 && memcmp(external, "\1\2\3\4", 4) == 0);
        MPI_Unpack_external("external32", external, 4, &(MPI_Aint){0}, numbers, 1, MPI_INT);
        CHECK_EQ(numbers[0], 0x01020304);
        MPI_Type_free(&scattered);
        land(&flight);
    }
    return finish();
}
