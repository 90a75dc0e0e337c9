/* Groups from every constructor keep their members and their order, and can make a communicator. */
#include "communicator.h"

enum { INCLUDED, EXCLUDED, RANGE, OUTSIDE_RANGE, UNION, INTERSECTION, DIFFERENCE, OF_FREED_COMM, EMPTY, GROUPS };

/* Each list ends with -1. */
static const int members[GROUPS][5] = {
    {3, 0, 2, -1}, {0, 2, 3, -1}, {3, 1, -1}, {1, 3, -1}, {3, 1, 0, 2, -1}, {3, -1}, {0, 2, -1}, {3, 2, 1, 0, -1}, {-1},
};

static void check_members(MPI_Group group, MPI_Group world, const int *wanted) {
    int count, mine, wanted_mine = MPI_UNDEFINED;
    MPI_Group_size(group, &count);
    CHECK_EQ(wanted[count], -1);
    for (int i = 0, in_world; i < count; i++) {
        MPI_Group_translate_ranks(group, 1, &i, world, &in_world);
        CHECK_EQ(in_world, wanted[i]);
        if (in_world == rank) wanted_mine = i;
    }
    MPI_Group_rank(group, &mine);
    CHECK_EQ(mine, wanted_mine);
}

int main(void) {
    start();
    MPI_Group world, groups[GROUPS];
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    EACH_CYCLE(cycle) {
        MPI_Comm comm = split_world(0, -rank);
        MPI_Comm_group(comm, &groups[OF_FREED_COMM]);
        MPI_Comm_free(&comm);
        MPI_Group_incl(world, 3, members[INCLUDED], &groups[INCLUDED]);
        MPI_Group_excl(world, 1, (int[]){1}, &groups[EXCLUDED]);
        MPI_Group_range_incl(world, 1, (int[][3]){{3, 1, -2}}, &groups[RANGE]);
        MPI_Group_range_excl(world, 1, (int[][3]){{0, 2, 2}}, &groups[OUTSIDE_RANGE]);
        MPI_Group_union(groups[RANGE], groups[INCLUDED], &groups[UNION]);
        MPI_Group_intersection(groups[INCLUDED], groups[RANGE], &groups[INTERSECTION]);
        MPI_Group_difference(groups[INCLUDED], groups[RANGE], &groups[DIFFERENCE]);
        MPI_Group_difference(world, world, &groups[EMPTY]);
        window();
        int result;
        MPI_Group_compare(groups[INCLUDED], groups[EXCLUDED], &result);
        CHECK_EQ(result, MPI_SIMILAR);
        MPI_Group_compare(groups[EMPTY], MPI_GROUP_EMPTY, &result);
        CHECK_EQ(result, MPI_IDENT);
        MPI_Comm_create(MPI_COMM_WORLD, groups[INCLUDED], &comm);
        CHECK_EQ(comm == MPI_COMM_NULL, rank == 1);
        if (comm != MPI_COMM_NULL) {
            CHECK_EQ(members[INCLUDED][rank_in(comm)], rank);
            MPI_Comm_free(&comm);
        }
        for (int i = 0; i < GROUPS; i++) {
            check_members(groups[i], world, members[i]);
            MPI_Group_free(&groups[i]);
            CHECK(groups[i] == MPI_GROUP_NULL);
        }
    }
    return finish();
}
