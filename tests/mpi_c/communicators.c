/* Overlapping communicators from every intracommunicator constructor keep their members and their order, though
 * their parent is freed. Their Fortran handles stay the same. */
#include "communicator.h"

int main(void) {
    start();
    EACH_CYCLE(cycle) {
        MPI_Comm parent = split_world(0, -rank), halves, host, hinted, created, most;
        MPI_Comm_split(parent, rank % 2, 0, &halves);
        MPI_Comm_split(parent, rank == 0 ? MPI_UNDEFINED : 0, rank, &most);
        MPI_Comm_split_type(parent, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &host);
        MPI_Comm_dup_with_info(parent, MPI_INFO_NULL, &hinted);
        MPI_Group group = group_of(2, (int[]){rank | 1, rank & ~1});
        MPI_Comm_create(parent, group, &created);
        MPI_Group_free(&group);
        MPI_Comm_free(&parent);
        MPI_Comm alone = duplicate(MPI_COMM_SELF);
        MPI_Fint in_fortran = MPI_Comm_c2f(halves);
        window();
        CHECK(MPI_Comm_f2c(in_fortran) == halves);
        CHECK(rank_in(halves) == (rank < 2) && sum_over(halves, rank) == rank + (rank ^ 2));
        CHECK(rank_in(created) == 1 - rank % 2 && sum_over(created, rank) == rank + (rank ^ 1));
        CHECK(rank_in(hinted) == size - 1 - rank && sum_over(hinted, 1) == size);
        CHECK(sum_over(host, 1) == size && sum_over(alone, 1) == 1);
        CHECK_EQ(compare(host, host), MPI_IDENT);
        CHECK_EQ(compare(host, MPI_COMM_WORLD), MPI_CONGRUENT);
        CHECK_EQ(compare(hinted, MPI_COMM_WORLD), MPI_SIMILAR);
        CHECK_EQ(compare(halves, created), MPI_UNEQUAL);
        CHECK_EQ(most == MPI_COMM_NULL, rank == 0);
        if (rank != 0) CHECK(rank_in(most) == rank - 1 && sum_over(most, 1) == size - 1);
        MPI_Comm all[] = {halves, host, hinted, created, alone, most};
        for (int i = 0; i < LENGTH(all); i++) {
            if (all[i] != MPI_COMM_NULL) MPI_Comm_free(&all[i]);
        }
    }
    return finish();
}
