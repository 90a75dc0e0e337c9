/* A Cartesian communicator, its duplicate and its rows keep their shape, with a message in flight. */
#include "communicator.h"
#include "payload.h"

static void check_grid(MPI_Comm grid) {
    int dimensions, extents[2], periodic[2], coordinates[2], found, before, after;
    CHECK_EQ(topology_of(grid), MPI_CART);
    MPI_Cartdim_get(grid, &dimensions);
    MPI_Cart_get(grid, 2, extents, periodic, coordinates);
    CHECK(dimensions == 2 && extents[0] == 2 && extents[1] == 2 && periodic[0] && !periodic[1]);
    CHECK(coordinates[0] == rank / 2 && coordinates[1] == rank % 2);
    MPI_Cart_coords(grid, 2, 2, coordinates);
    CHECK(coordinates[0] == 1 && coordinates[1] == 0);
    MPI_Cart_rank(grid, (int[]){3, 1}, &found);
    CHECK_EQ(found, 3);
    MPI_Cart_shift(grid, 0, 1, &before, &after);
    CHECK(before == (rank ^ 2) && after == (rank ^ 2));
    MPI_Cart_shift(grid, 1, 1, &before, &after);
    CHECK_EQ(before, rank % 2 ? rank - 1 : MPI_PROC_NULL);
    CHECK_EQ(after, rank % 2 ? MPI_PROC_NULL : rank + 1);
}

int main(void) {
    start();
    EACH_CYCLE(cycle) {
        int extents[2] = {0, 0};
        MPI_Comm grid, row, line;
        MPI_Dims_create(size, 2, extents);
        MPI_Cart_create(MPI_COMM_WORLD, 2, extents, (int[]){1, 0}, 0, &grid);
        MPI_Cart_sub(grid, (int[]){0, 1}, &row);
        MPI_Cart_create(MPI_COMM_WORLD, 1, (int[]){3}, (int[]){0}, 0, &line);
        MPI_Comm copy = duplicate(grid);
        Flight flight = take_off(grid, 0, cycle, 3);
        window();
        check_grid(grid);
        check_grid(copy);
        CHECK_RECEIVE(grid, 0, cycle, 3);
        land(&flight);
        CHECK_EQ(topology_of(row), MPI_CART);
        CHECK_EQ(sum_over(row, rank), rank + (rank ^ 1));
        CHECK_EQ(line == MPI_COMM_NULL, rank == 3);
        if (line != MPI_COMM_NULL) {
            CHECK_EQ(sum_over(line, 1), 3);
            MPI_Comm_free(&line);
        }
        MPI_Comm_free(&copy);
        MPI_Comm_free(&row);
        MPI_Comm_free(&grid);
    }
    return finish();
}
